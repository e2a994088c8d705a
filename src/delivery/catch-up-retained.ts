import type { Run } from '../batch/run.js';
import type { Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import type { Database } from '../db/database.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readBacklog, visitBacklog } from '../store/backlog.js';
import { readClock } from '../store/clock.js';
import { isCancelledFor } from '../store/delivery-terms.js';
import { matches } from '../store/filter.js';
import { readTopicHolders, retentionsFor } from '../store/holder-lists.js';
import { findHolders, updateHolder, type Holder } from '../store/holders.js';
import { readActiveLog } from '../store/ledger/logs.js';
import { BLOCKED } from '../store/ordering/queues.js';
import { lockReferenceRows } from '../store/reference-locks.js';
import {
  addReferences,
  isReleased,
  messageIds,
  type NewReference,
  type Reference,
} from '../store/references.js';
import { closeGate } from '../store/routing-gate.js';
import { readSchedule } from '../store/schedule.js';
import { spoolOf, touchMessages } from '../store/spool.js';
import type { TicketedTransaction } from '../store/ticket.js';
import { recordEvents } from '../store/tracking/events.js';

// Gives a new subscription the messages that its topics retain. It delivers nothing until that is done, so a
// replay that was cut short can start over: whatever the subscription has already, it is not given twice.

const MESSAGES_PER_BATCH = 500;

function* matching(tx: Transaction, { settings: { filter } }: Holder, page: Reference[]): Steps<Reference[]> {
  const retained = page.filter((reference) => !isReleased(reference));
  if (!filter) return retained;
  const rows = yield* tx.rows(
    { id: column.id, properties: column.json<Record<string, unknown>>() },
    sql`SELECT t.id, t.properties FROM ${spoolOf(messageIds(retained)).rows}`,
  );
  const wanted = new Set(rows.filter(({ properties }) => matches(filter, properties)).map(({ id }) => id));
  return retained.filter(({ message_id }) => wanted.has(message_id));
}

/** Of those that have not been cancelled for the subscription. */
function* readDueTimes(
  tx: Transaction,
  holderId: number,
  ids: readonly Id[],
  now: number,
): Steps<Map<Id, number>> {
  const open = (yield* readSchedule(tx, ids, now)).filter(({ terms }) => !isCancelledFor(terms, holderId));
  return new Map(open.map(({ id, dueAt }) => [id, dueAt]));
}

/** One retention after another. Their deliveries still interleave, since each keeps its time and its position. */
function* readRetained(
  tx: Transaction,
  subscription: Holder,
  last: Reference | undefined,
): Steps<Reference[]> {
  const page: Reference[] = [];
  for (const { id: holderId } of yield* retentionsFor(tx, subscription)) {
    const limit = MESSAGES_PER_BATCH - page.length;
    if (limit === 0 || holderId < (last?.holder_id ?? 0)) continue;
    const after = holderId === last?.holder_id ? last : undefined;
    page.push(...(yield* readBacklog(tx, { holderId, state: 'held', after, limit })));
  }
  return page;
}

function* replayBatch(tx: Transaction, holderId: number, after: Reference | undefined) {
  // This change makes two replays take turns, and the later one then sees whether the other has finished.
  yield* tx.defer(sql`UPDATE spoolgc_holders SET revision = revision + 1 WHERE id = ${holderId}`);
  const [subscription] = yield* findHolders(tx, sql`h.id = ${holderId}`);
  if (!subscription?.replaying) return { added: 0, last: undefined };
  const page = yield* readRetained(tx, subscription, after);

  const wanted = yield* matching(tx, subscription, page);
  const stored = yield* touchMessages(tx, messageIds(wanted));
  const present = new Set(messageIds(yield* lockReferenceRows(tx, holderId, messageIds(wanted))));
  const now = yield* readClock(tx);
  // An archive takes every message at once, also one that is delayed or cancelled.
  const isArchive = subscription.kind === 'archive';
  const due = isArchive
    ? new Map([...stored.keys()].map((id) => [id, 0]))
    : yield* readDueTimes(tx, holderId, [...stored.keys()], now);
  const added = wanted
    .filter(({ message_id }) => due.has(message_id) && !present.has(message_id))
    .map((retained): NewReference => ({
      ...retained,
      holder_id: holderId,
      state: isArchive ? 'held' : retained.ordering_key === undefined ? 'queued' : BLOCKED,
      available_at: Math.max(retained.available_at, due.get(retained.message_id) ?? 0),
      is_local: false,
    }));
  yield* addReferences(tx, added, { log: yield* readActiveLog(tx), now });

  yield* recordEvents(tx, 'replayed', added);
  const last = page[MESSAGES_PER_BATCH - 1];
  if (!last) yield* updateHolder(tx, holderId, sql`replaying = 0`);
  return { added: added.length, last };
}

/** A transaction for each batch. Returns how many messages were added. */
export async function replay(db: Database, holderId: number, run?: Run): Promise<number> {
  // A publish that went by the route before the subscription would otherwise be retained behind the replay.
  await db.transaction(closeGate);
  let replayed = 0;
  let after: Reference | undefined;
  do {
    const { added, last } = await db.transaction((tx) => replayBatch(tx, holderId, after));
    replayed += added;
    after = last;
  } while (after && !run?.isOver());
  return replayed;
}

/** Leaves it for after the commit of the caller's transaction. Returns how many messages it would add now. */
export function* replayLater(tx: TicketedTransaction, subscription: Holder): Steps<number> {
  yield* tx.putOff('replay', { holderId: subscription.id });
  return yield* tx.fresh(function* (own) {
    let count = 0;
    for (const { id: holderId } of yield* retentionsFor(own, subscription)) {
      yield* visitBacklog(own, { holderId, state: 'held' }, function* (page) {
        const wanted = messageIds(yield* matching(own, subscription, page));
        count += (yield* readDueTimes(own, subscription.id, wanted, yield* readClock(own))).size;
      });
    }
    return count;
  });
}

/** All batches in a caller's transaction that nothing can interrupt. */
export function* replayWithin(tx: Transaction, holderId: number): Steps<number> {
  let replayed = 0;
  let after: Reference | undefined;
  do {
    const batch: { added: number; last: Reference | undefined } = yield* replayBatch(tx, holderId, after);
    replayed += batch.added;
    after = batch.last;
  } while (after);
  return replayed;
}

/** Finishes the replays whose `subscribe` was cut short. */
export async function finishReplays(run: Run): Promise<number> {
  let replayed = 0;
  for (const { id } of await run.db.read((tx) => readTopicHolders(tx, sql`h.replaying = 1`))) {
    replayed += await replay(run.db, id, run);
  }
  return replayed;
}
