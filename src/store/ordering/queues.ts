import { chunked, groupBy } from '../../core/collections.js';
import { idBytes, newId, type Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { byIds, byKeys, KEYS_PER_LIST, type KeyList } from '../../db/key-list.js';
import { list, sql, type Sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';

// The deliveries of one subscription that share an ordering key form an ordering queue (spoolgc_order_lines). All are
// blocked but its head (spoolgc_order_turns). Whoever changes a queue only leaves a wake, which is read after the commit.
// So no writer locks another's rows, and no change can go unnoticed.

/** The stored state of a delivery that is behind the head of its queue. */
export const BLOCKED = 'parked';

const KEYS_PER_WAKE = 250;

/** The key of every message of a subscription that is `in_sequence`. */
export const SEQUENCE = 'spoolgc:sequence';

/** The `lease_token` of a reference that its holder has let go of. Its state is held, but it keeps its place in its queue. */
export const RELEASED = -2;

interface MaybeOrdered {
  readonly message_id: Id;
  readonly holder_id: number;
  readonly state: string;
  readonly lease_token?: number;
  readonly ordering_key?: string | undefined;
  readonly line_position?: number | undefined;
}

type Ordered = MaybeOrdered & { readonly ordering_key: string; readonly line_position: number };

/** A topic's retention remembers key and position for a replay, but is in no queue. */
export function isInOrderingQueue<T extends MaybeOrdered>(reference: T): reference is T & Ordered {
  return (
    reference.ordering_key !== undefined && (reference.state !== 'held' || reference.lease_token === RELEASED)
  );
}

export function wakesOf(holderId: number, wakes: readonly { id: Id }[]): KeyList {
  return byIds(
    'spoolgc_order_wakes',
    'id',
    wakes.map(({ id }) => id),
    { holder_id: holderId },
  );
}

export function* wakeQueues(
  tx: Transaction,
  queues: readonly { holder_id: number; ordering_key: string }[],
): Steps<void> {
  const rows = [...groupBy(queues, (queue) => queue.holder_id)].flatMap(([holderId, own]) =>
    chunked([...new Set(own.map((queue) => queue.ordering_key))], KEYS_PER_WAKE).map((keys) => [
      holderId,
      idBytes(newId()),
      JSON.stringify(keys),
    ]),
  );
  yield* tx.insert('spoolgc_order_wakes (holder_id, id, ordering_keys)', rows);
}

export function* joinQueues(
  tx: Transaction,
  references: readonly MaybeOrdered[],
  onConflict?: Sql,
): Steps<void> {
  const ordered = references.filter(isInOrderingQueue);
  yield* tx.insert(
    'spoolgc_order_lines (holder_id, ordering_key, line_position, message_id)',
    ordered.map((added) => [
      added.holder_id,
      added.ordering_key,
      added.line_position,
      idBytes(added.message_id),
    ]),
    onConflict,
  );
  yield* wakeQueues(tx, ordered);
}

export function* leaveQueues(tx: Transaction, references: readonly MaybeOrdered[]): Steps<void> {
  const queue = { holder_id: 'int', ordering_key: 'text' } as const;
  for (const ordered of chunked(references.filter(isInOrderingQueue), KEYS_PER_LIST)) {
    const places = ordered.map((left) => [
      left.holder_id,
      left.ordering_key,
      left.line_position,
      left.message_id,
    ]);
    yield* tx.defer(
      byKeys('spoolgc_order_lines', { ...queue, line_position: 'int', message_id: 'id' }, places).remove,
    );
    const heads = ordered
      .filter(({ state }) => state !== BLOCKED)
      .map((left) => [left.holder_id, left.ordering_key, left.message_id]);
    if (heads.length > 0)
      yield* tx.defer(byKeys('spoolgc_order_turns', { ...queue, message_id: 'id' }, heads).remove);
    yield* wakeQueues(tx, ordered);
  }
}

/** Each queue is a SELECT of a UNION, so that its last position is one step in the index. */
export const QUEUES_PER_READ = 100;

/** The highest position taken in any of these queues, or 0. */
export function* readLastPosition(
  tx: Transaction,
  queues: readonly (readonly [holderId: number, key: string])[],
): Steps<number> {
  let last = 0;
  for (const batch of chunked(queues, QUEUES_PER_READ)) {
    const selects = batch.map(
      ([holderId, key]) =>
        sql`SELECT MAX(line_position) AS last FROM spoolgc_order_lines WHERE holder_id = ${holderId} AND ordering_key = ${key}`,
    );
    for (const row of yield* tx.rows({ last: column.int }, list(selects, ' UNION ALL ')))
      last = Math.max(last, row.last);
  }
  return last;
}
