import { chunked } from '../core/collections.js';
import { idBytes, type Id } from '../core/ids.js';
import { byKeys, KEYS_PER_LIST } from '../db/key-list.js';
import type { Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';

// A deadline is written and deleted together with its reference, under that row's lock.

interface Expiring {
  readonly message_id: Id;
  readonly holder_id: number;
  readonly expires_at?: number | undefined;
}

function keysOf(references: readonly Expiring[]): [number, Id, number][] {
  return references.flatMap(({ expires_at, message_id, holder_id }) =>
    expires_at === undefined ? [] : [[expires_at, message_id, holder_id] as [number, Id, number]],
  );
}

export function addDeadlines(
  tx: Transaction,
  references: readonly Expiring[],
  onConflict?: Sql,
): Steps<void> {
  const rows = keysOf(references).map(([time, id, holderId]) => [time, idBytes(id), holderId]);
  return tx.insert('spoolgc_deadlines (expires_at, message_id, holder_id)', rows, onConflict);
}

export function* removeDeadlines(tx: Transaction, references: readonly Expiring[]): Steps<void> {
  for (const keys of chunked(keysOf(references), KEYS_PER_LIST)) {
    yield* tx.defer(
      byKeys('spoolgc_deadlines', { expires_at: 'int', message_id: 'id', holder_id: 'int' }, keys).remove,
    );
  }
}
