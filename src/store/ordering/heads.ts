import type { Run } from '../../batch/run.js';
import { chunked, takeWithin } from '../../core/collections.js';
import { type Id, idBytes } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { FOR_UPDATE_SKIP_LOCKED, onPrimaryKey } from '../../db/dialect.js';
import { byKeys } from '../../db/key-list.js';
import { list, sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { readTopicHolders } from '../holder-lists.js';
import { rescheduleUrgent } from '../priorities.js';
import { lockFreeReferences } from '../reference-locks.js';
import { messageIds, updateReferences } from '../references.js';
import { BLOCKED, QUEUES_PER_READ, wakeQueues, wakesOf } from './queues.js';

const WAKES_PER_BATCH = 500;
const KEYS_PER_BATCH = 750;

/** A condition on a subscription `h`: one of its queues has changed. */
export const HAS_WAKES = sql`(SELECT w.holder_id FROM spoolgc_order_wakes w WHERE w.holder_id = h.id LIMIT 1) IS NOT NULL`;

function* readFirstInQueue(
  tx: Transaction,
  holderId: number,
  keys: readonly string[],
): Steps<Map<Id, string>> {
  const firsts = new Map<Id, string>();
  for (const batch of chunked(keys, QUEUES_PER_READ)) {
    const selects = batch.map(
      (key) =>
        sql`SELECT * FROM (SELECT message_id, ordering_key FROM ${onPrimaryKey('spoolgc_order_lines')}
              WHERE holder_id = ${holderId} AND ordering_key = ${key} ORDER BY line_position, message_id LIMIT 1) head`,
    );
    const rows = yield* tx.rows(
      { message_id: column.id, ordering_key: column.text },
      list(selects, ' UNION ALL '),
    );
    for (const { message_id, ordering_key } of rows) firsts.set(message_id, ordering_key);
  }
  return firsts;
}

/**
 * Reads a batch of a subscription's wakes, and makes the first delivery the head in each of those queues that
 * has none. Whether there may be more to do. Must run in READ COMMITTED.
 */
export function* advanceHeads(tx: Transaction, holderId: number): Steps<boolean> {
  // Locked by key: a locking read of the range would also lock the next subscription's first wake.
  const listed = yield* tx.rows(
    { id: column.id },
    sql`SELECT id FROM ${onPrimaryKey('spoolgc_order_wakes')} WHERE holder_id = ${holderId}
        ORDER BY id LIMIT ${WAKES_PER_BATCH}`,
  );
  if (listed.length === 0) return false;
  const found = yield* tx.rows(
    { id: column.id, ordering_keys: column.json<string[]>() },
    sql`SELECT t.id, t.ordering_keys FROM ${wakesOf(holderId, listed).rows} ${FOR_UPDATE_SKIP_LOCKED}`,
  );
  const wakes = takeWithin(found, KEYS_PER_BATCH, (wake) => wake.ordering_keys.length);
  if (wakes.length === 0) return false;
  yield* tx.defer(wakesOf(holderId, wakes).remove);

  // A head that an open transaction is removing still counts. That transaction leaves a wake of its own.
  const free = new Set(wakes.flatMap((wake) => wake.ordering_keys));
  const heads = byKeys(
    'spoolgc_order_turns',
    { holder_id: 'int', ordering_key: 'text' },
    [...free].map((key) => [holderId, key]),
  );
  for (const taken of yield* tx.rows(
    { ordering_key: column.text },
    sql`SELECT t.ordering_key FROM ${heads.rows}`,
  )) {
    free.delete(taken.ordering_key);
  }

  const firsts = yield* readFirstInQueue(tx, holderId, [...free].sort());
  const next = (yield* lockFreeReferences(tx, holderId, [...firsts.keys()])).filter(
    ({ state }) => state === BLOCKED,
  );
  // Should a rival have set one of these heads just now, the key is a duplicate and this runs again.
  yield* tx.insert(
    'spoolgc_order_turns (holder_id, ordering_key, message_id)',
    next.map(({ ordering_key = '', message_id }) => [holderId, ordering_key, idBytes(message_id)]),
  );
  yield* updateReferences(tx, holderId, messageIds(next), sql`state = 'queued'`);
  yield* rescheduleUrgent(tx, next);

  // Whoever has the others locked may yet roll back, so those queues are looked at again.
  for (const { message_id } of next) firsts.delete(message_id);
  yield* wakeQueues(
    tx,
    [...firsts.values()].map((key) => ({ holder_id: holderId, ordering_key: key })),
  );
  return (
    (wakes.length < found.length || found.length === WAKES_PER_BATCH) &&
    (firsts.size === 0 || next.length > 0)
  );
}

/** Keeps wakes from piling up while nobody receives. */
export async function advanceAllHeads(run: Run): Promise<void> {
  const waking = await run.db.read((tx) =>
    readTopicHolders(tx, sql`h.kind = 'subscription' AND h.replaying = 0 AND ${HAS_WAKES}`),
  );
  for (const { id } of waking) while (await run.batch((tx) => advanceHeads(tx, id)));
}
