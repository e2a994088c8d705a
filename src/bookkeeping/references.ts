import { chunked, groupBy } from '../core/collections.js';
import type { Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { onConflictKeep } from '../db/dialect.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { leaveSequence } from '../delivery/suspend.js';
import { returnToQueues } from '../delivery/suspended.js';
import { type Headers, isArrival } from '../store/arrivals.js';
import { addDeadlines, removeDeadlines } from '../store/deadlines.js';
import { BLOCKED } from '../store/ordering/queues.js';
import { lockFreeReferences } from '../store/reference-locks.js';
import {
  isReleased,
  messageIds,
  type Reference,
  referencesOf,
  releaseReferences,
  UNBOOKED,
  updateReferences,
} from '../store/references.js';
import { PARTS, spoolOf, wholeSize } from '../store/spool.js';
import { recordUsage, UsageSums } from '../store/usage.js';

// The bookkeeping of references that a caller's transaction has changed. It goes by what each row is now, so it is
// right however much of the call was committed, and whatever has happened to the row since.

/** Enters new holds in the usage figures. Returns those whose message has no row. */
function* bookHolds(tx: Transaction, holderId: number, added: readonly Reference[]): Steps<Reference[]> {
  const sizes = new Map<Id, number>();
  for (const ids of chunked(messageIds(added), IDS_PER_LIST)) {
    const statement = sql`SELECT t.id, t.parts FROM ${spoolOf(ids).rows} WHERE t.state = 'stored'`;
    for (const { id, parts } of yield* tx.rows({ id: column.id, parts: PARTS }, statement))
      sizes.set(id, wholeSize(parts));
  }
  const usage = new UsageSums();
  for (const [size, alike] of groupBy(sizes.keys(), (id) => sizes.get(id) ?? 0)) {
    yield* updateReferences(tx, holderId, alike, sql`size = ${size}`);
    usage.add(holderId, alike.length, size * alike.length);
  }
  yield* recordUsage(tx, usage);
  return added.filter(({ message_id }) => !sizes.has(message_id));
}

/** Returns the messages whose references have to wait. */
function* bookHolder(
  tx: Transaction,
  holderId: number,
  changed: Headers['references']['changed'],
): Steps<Set<Id>> {
  const ids = [...new Set(changed.map(([id]) => id))].sort();
  const locked = yield* lockFreeReferences(tx, holderId, ids);
  const mine = new Set(messageIds(locked));
  const waiting = new Set<Id>();
  for (const missed of chunked(
    ids.filter((id) => !mine.has(id)),
    IDS_PER_LIST,
  )) {
    const statement = sql`SELECT t.message_id FROM ${referencesOf(holderId, missed).rows}`;
    for (const { message_id } of yield* tx.rows({ message_id: column.id }, statement))
      waiting.add(message_id);
  }

  const earlier = changed.filter(([id]) => !waiting.has(id));
  yield* removeDeadlines(
    tx,
    earlier.map(([message_id, end]) => ({ message_id, holder_id: holderId, expires_at: end ?? undefined })),
  );
  const kept = locked.filter((reference) => !isReleased(reference));
  yield* addDeadlines(tx, kept, onConflictKeep('spoolgc_deadlines', 'holder_id'));
  const released = locked.filter(isReleased);
  for (const hold of yield* bookHolds(
    tx,
    holderId,
    kept.filter(({ size }) => size === UNBOOKED),
  )) {
    if (yield* isArrival(tx, hold.message_id)) waiting.add(hold.message_id);
    // Its message's own call was cut short.
    else released.push(hold);
  }
  yield* releaseReferences(tx, released, 'released');
  yield* leaveSequence(
    tx,
    holderId,
    kept.filter(({ state }) => state === 'suspended'),
  );
  yield* returnToQueues(
    tx,
    holderId,
    kept.filter(({ state }) => state === 'queued' || state === BLOCKED),
  );
  return waiting;
}

/** Returns the arrivals that are done with. */
export function* bookReferences(
  tx: Transaction,
  arrivals: readonly { id: Id; header: Headers['references'] }[],
): Steps<Set<Id>> {
  const booked = new Set<Id>();
  for (const [holderId, own] of groupBy(arrivals, ({ header }) => header.holderId)) {
    const waiting = yield* bookHolder(
      tx,
      holderId,
      own.flatMap(({ header }) => header.changed),
    );
    for (const { id, header } of own)
      if (!header.changed.some(([changed]) => waiting.has(changed))) booked.add(id);
  }
  return booked;
}
