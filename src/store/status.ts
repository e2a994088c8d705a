import * as column from '../db/columns.js';
import { NOW, onConflictUpdate, proposed } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';

/** Something that a daemon leaves for reports: the latest value under a name, with its time. */
export class StatusEntry<T> {
  constructor(private readonly name: string) {}

  write(tx: Transaction, value: T): Steps<void> {
    return tx.defer(
      sql`INSERT INTO spoolgc_notes (name, written_at, data) VALUES (${this.name}, ${NOW}, ${JSON.stringify(value)})
          ${onConflictUpdate('spoolgc_notes', sql`written_at = ${proposed('written_at')}, data = ${proposed('data')}`)}`,
    );
  }

  read(tx: Transaction): Steps<{ readonly value: T; readonly at: number; readonly age: number } | undefined> {
    return tx.row(
      { value: column.json<T>(), at: column.int, age: column.int },
      sql`SELECT data AS value, written_at AS at, ${NOW} - written_at AS age FROM spoolgc_notes WHERE name = ${this.name}`,
    );
  }
}

/** Written after each pass that succeeded, and during a long one. The next is due within `allowance` ms. */
export const HEARTBEAT = new StatusEntry<{
  allowance: number;
  paused?: string | undefined;
  /** Milliseconds until the next purge, if that has a schedule of its own. */
  untilPurge?: number | undefined;
}>('heartbeat');

/** Names the new address while the store is sealed. */
export const MOVED = new StatusEntry<{ to?: string }>('moved');

/** Undefined unless the store is sealed. */
export function* readMovedTo(tx: Transaction): Steps<string | undefined> {
  return (yield* MOVED.read(tx))?.value.to;
}
