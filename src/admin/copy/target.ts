import { isDeepStrictEqual } from 'node:util';
import { SpoolgcError } from '../../core/errors.js';
import { newNonce, type Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import type { Database, Operation } from '../../db/database.js';
import { FOR_UPDATE } from '../../db/dialect.js';
import { byEngine, raw, sql } from '../../db/sql.js';
import type { Transaction } from '../../db/transaction.js';
import type { Work } from '../../db/work.js';
import { UPLOADS } from '../../store/holders.js';
import { readOwner } from '../../store/lease.js';
import { readChecksums, readTables, type Table } from './tables.js';

/** What a store remembers of a copy into it. Until `checksums` is there, it is unfinished and cannot be opened. */
interface CopyRecord {
  from: Id;
  claim: number;
  checksums?: Record<string, string>;
}

const STATE = { id: column.id, settings: column.text, copy: column.nullable(column.json<CopyRecord>()) };

/** Tables that have rows even in a store that nobody has published to. */
const NEVER_EMPTY = ['active_refcount_log', 'job_runs', 'history', 'events'].map((name) => `spoolgc_${name}`);
const ROWS_PER_DELETE = 200;

export function readState(tx: Transaction, lock = sql``) {
  return tx.onlyRow(STATE, sql`SELECT id, settings, copy FROM spoolgc_store WHERE singleton = 1 ${lock}`);
}

function* holdsData(tx: Transaction): Work<boolean> {
  for (const { name } of (yield* readTables(tx)).filter((table) => !NEVER_EMPTY.includes(table.name))) {
    const own = name === 'spoolgc_holders' ? sql`id <> ${UPLOADS}` : sql`1 = 1`;
    if (yield* tx.row({}, sql`SELECT 1 FROM ${raw(name)} WHERE ${own} LIMIT 1`)) return true;
  }
  return (yield* readState(tx)).settings !== '{}';
}

/** The store that a copy writes. */
export class Target {
  private readonly claim = newNonce();

  constructor(
    readonly db: Database,
    private readonly sourceId: Id,
  ) {}

  /** It must be empty, or hold only an earlier copy of the same source that nobody has changed since. */
  async refuseIfInUse(): Promise<void> {
    const { sourceId, db } = this;
    const problem = await db.snapshot(function* (tx) {
      const { id, copy } = yield* readState(tx);
      if (id === sourceId) return 'is the source itself';
      if (copy?.from !== sourceId) return (yield* holdsData(tx)) ? 'holds other data' : undefined;
      const isUnchanged = !copy.checksums || isDeepStrictEqual(copy.checksums, yield* readChecksums(tx));
      return isUnchanged ? undefined : 'has been used since the last copy into it';
    });
    if (problem === undefined) return this.refuseIfDaemonRuns();
    throw new SpoolgcError(
      'TARGET_IN_USE',
      `The store at ${db.name} ${problem}. Nothing was changed.`,
      'Copy to an empty database, or a new file.',
    );
  }

  /** Marks it as unfinished, and empties it. */
  async begin(tables: readonly Table[]): Promise<void> {
    await this.db.transaction((tx) => this.record(tx, {}));
    for (const { name, key } of tables) {
      const [table, columns] = [raw(name), raw(key.join(', '))];
      const some = byEngine({
        mysql: sql`DELETE FROM ${table} LIMIT ${ROWS_PER_DELETE}`,
        sqlite: sql`DELETE FROM ${table} WHERE (${columns}) IN (SELECT ${columns} FROM ${table} LIMIT ${ROWS_PER_DELETE})`,
      });
      while ((await this.write((tx) => tx.change(some))) === ROWS_PER_DELETE);
    }
  }

  /** A transaction that fails if another copy has taken the target over. */
  write<T>(operation: Operation<T>): Promise<T> {
    const { claim, db } = this;
    return db.transaction(function* (tx) {
      if ((yield* readState(tx, FOR_UPDATE)).copy?.claim === claim) return yield* operation(tx);
      throw new SpoolgcError(
        'TARGET_IN_USE',
        `Another copy into ${db.name} has begun.`,
        'Let that one finish.',
      );
    });
  }

  finish(settings: string, checksums: Record<string, string>): Promise<void> {
    const record = (tx: Transaction) => this.record(tx, { checksums });
    return this.write(function* (tx) {
      yield* tx.write(sql`UPDATE spoolgc_store SET settings = ${settings} WHERE singleton = 1`);
      yield* record(tx);
    });
  }

  /** It would collect, and run activations, on half a store. */
  private async refuseIfDaemonRuns(): Promise<void> {
    const owner = await this.db.read(readOwner);
    if (!owner) return;
    throw new SpoolgcError(
      'TARGET_IN_USE',
      `The daemon ${owner.engineId} runs on the store at ${this.db.name}. Nothing was changed.`,
      'Stop the daemon until the copy is complete.',
    );
  }

  private record(tx: Transaction, result: Pick<CopyRecord, 'checksums'>): Work<void> {
    const copy: CopyRecord = { from: this.sourceId, claim: this.claim, ...result };
    return tx.write(sql`UPDATE spoolgc_store SET copy = ${JSON.stringify(copy)} WHERE singleton = 1`);
  }
}
