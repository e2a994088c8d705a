import { chunked } from '../core/collections.js';
import { type Id, idBytes } from '../core/ids.js';
import { onConflictUpdate, onIndex, proposed } from '../db/dialect.js';
import { byKeys, type KeyList, KEYS_PER_LIST } from '../db/key-list.js';
import { sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';

// A delivery with a priority stands in its queue like any other, and also has a row here, by which a claim finds it
// first. Only whoever has locked the reference changes that row. A row that is wrong costs a priority, never a message.

export const HIGHEST_PRIORITY = 9;

export const PRIORITIES_BY_DUE = onIndex('spoolgc_priorities', 'spoolgc_priorities_by_due', 'p');

/** Of a delivery that is blocked or suspended, until whatever ends that says otherwise. */
export const NOT_DUE = Number.MAX_SAFE_INTEGER;

interface MaybeUrgent {
  readonly message_id: Id;
  readonly holder_id: number;
  readonly priority?: number | undefined;
}

type Placed = MaybeUrgent & { readonly state: string; readonly available_at: number };

export function dueTimeOf({ state, available_at }: Placed): number {
  return state === 'queued' ? available_at : NOT_DUE;
}

function urgentAmong(references: readonly MaybeUrgent[]): KeyList[] {
  const keys = references
    .filter(({ priority }) => priority)
    .map(({ message_id, holder_id }) => [message_id, holder_id]);
  return chunked(keys, KEYS_PER_LIST).map((some) =>
    byKeys('spoolgc_priorities', { message_id: 'id', holder_id: 'int' }, some),
  );
}

export function addPriorities(tx: Transaction, references: readonly Placed[]): Steps<void> {
  return tx.insert(
    'spoolgc_priorities (message_id, holder_id, priority, due_at)',
    references
      .filter(({ priority, state }) => priority && state !== 'held')
      .map((one) => [idBytes(one.message_id), one.holder_id, one.priority ?? 0, dueTimeOf(one)]),
    onConflictUpdate('spoolgc_priorities', sql`due_at = ${proposed('due_at')}`),
  );
}

/** Says when these deliveries may next be due. Too early does no harm. */
export function* rescheduleUrgent(
  tx: Transaction,
  references: readonly MaybeUrgent[],
  dueAt: Sql | number = 0,
): Steps<void> {
  for (const keys of urgentAmong(references)) yield* tx.defer(keys.update(tx.db, sql`due_at = ${dueAt}`));
}

export function* removePriorities(tx: Transaction, references: readonly MaybeUrgent[]): Steps<void> {
  for (const keys of urgentAmong(references)) yield* tx.defer(keys.remove);
}
