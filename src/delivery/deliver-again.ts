import { hasExpired } from '../collector/expiry.js';
import type { Id } from '../core/ids.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import { isCancelledFor, writeTerms } from '../store/delivery-terms.js';
import { findHolders, type Holder, unknownSubscription } from '../store/holders.js';
import { readActiveLog } from '../store/ledger/logs.js';
import { BLOCKED, SEQUENCE } from '../store/ordering/queues.js';
import { takeBackTurns } from '../store/ordering/turns.js';
import { lockReferenceRows } from '../store/reference-locks.js';
import {
  addReferences,
  isReleased,
  messageIds,
  type NewReference,
  REFERENCE,
  type Reference,
  REFERENCE_COLUMNS,
  referencesOf,
  releaseReferences,
} from '../store/references.js';
import { throughGate } from '../store/routing-gate.js';
import { readSchedule, type Scheduled } from '../store/schedule.js';
import { touchMessages } from '../store/spool.js';
import { recordEvents } from '../store/tracking/events.js';
import { trackedAmong } from '../store/tracking/stories.js';
import { retryPolicy } from './policy.js';

// One batch of a replay. The figures and the deed go by the same plan.

export interface Batch {
  readonly subscription: Holder;
  readonly ids: readonly Id[];
  readonly evenIfCancelled: boolean;
}

export interface Plan {
  readonly given: Scheduled[];
  readonly pending: number;
  readonly cancelled: number;
  readonly now: number;
}

/** It will not be delivered any more, although its row is still there. */
function hasEnded(reference: Reference, now: number): boolean {
  return isReleased(reference) || hasExpired(reference, now);
}

/** Without locks, so that a replay never waits for a consumer. */
function* readOwn(tx: Transaction, holderId: number, ids: readonly Id[]): Steps<Reference[]> {
  if (ids.length === 0) return [];
  return yield* tx.rows(REFERENCE, sql`SELECT ${REFERENCE_COLUMNS} FROM ${referencesOf(holderId, ids).rows}`);
}

function* notPending(tx: Transaction, holderId: number, ids: readonly Id[], now: number): Steps<Id[]> {
  const own = yield* readOwn(tx, holderId, ids);
  const pending = new Set(messageIds(own.filter((reference) => !hasEnded(reference, now))));
  return ids.filter((id) => !pending.has(id));
}

function* planFor(tx: Transaction, batch: Batch, free: readonly Id[], now: number): Steps<Plan> {
  const stored = yield* readSchedule(tx, free, now);
  const given = stored.filter(
    ({ terms }) => batch.evenIfCancelled || !isCancelledFor(terms, batch.subscription.id),
  );
  return { given, pending: batch.ids.length - free.length, cancelled: stored.length - given.length, now };
}

export function* planDeliveries(tx: Transaction, batch: Batch): Steps<Plan> {
  const now = yield* readClock(tx);
  return yield* planFor(tx, batch, yield* notPending(tx, batch.subscription.id, batch.ids, now), now);
}

/** Deletes the ended references that stand where the new ones go. Returns the messages that are pending after all. */
function* makeWay(tx: Transaction, holderId: number, ids: readonly Id[], now: number): Steps<Set<Id>> {
  const ended = (yield* readOwn(tx, holderId, ids)).filter((reference) => hasEnded(reference, now));
  const locked = yield* lockReferenceRows(tx, holderId, messageIds(ended));
  const expired = locked.filter((reference) => hasExpired(reference, now));
  yield* releaseReferences(tx, locked.filter(isReleased), 'acknowledged');
  yield* releaseReferences(tx, expired, 'expired');
  return new Set(messageIds(yield* readOwn(tx, holderId, ids)));
}

/** A new delivery has all its attempts, and no end: the time to live was that of the first. */
export function* deliverAgain(tx: Transaction, batch: Batch): Steps<Plan> {
  const { id: holderId, name } = batch.subscription;
  const wanted = yield* notPending(tx, holderId, batch.ids, yield* readClock(tx));
  // From here on no purge, cancel or other replay can act on them.
  const secured = yield* touchMessages(tx, wanted);
  // A change of its readers moves all its deliveries to other ordering queues, and must see these.
  const [subscription] = yield* throughGate(
    tx,
    () => findHolders(tx, sql`h.id = ${holderId}`),
    () => false,
  );
  if (!subscription) throw unknownSubscription(name);
  const now = yield* readClock(tx);
  const taken = yield* makeWay(tx, holderId, [...secured.keys()], now);
  const free = [...secured.keys()].filter((id) => !taken.has(id));
  const plan = yield* planFor(tx, batch, free, now);

  const tracked = free.length > 0 ? yield* trackedAmong(tx, free) : new Set();
  const added = plan.given.map(({ id, size, ordering_key: ownKey, position, dueAt, terms }): NewReference => {
    const ordering_key = subscription.in_sequence ? SEQUENCE : ownKey;
    return {
      message_id: id,
      holder_id: holderId,
      state: ordering_key === undefined ? 'queued' : BLOCKED,
      available_at: Math.max(now, dueAt),
      // Right beside a reference that is not counted, too: each release nominates in its own way, and refs decides.
      is_local: false,
      is_tracked: tracked.has(id),
      priority: terms.priority,
      size,
      ordering_key,
      line_position: position,
    };
  });
  yield* addReferences(tx, added, { log: yield* readActiveLog(tx), now });
  yield* takeBackTurns(tx, holderId, added, { now, attempts: retryPolicy(subscription.settings).attempts });
  yield* recordEvents(tx, 'replayed', added);
  for (const message of plan.given.filter(({ terms }) => terms.cancelledFor?.includes(holderId))) {
    const others = message.terms.cancelledFor?.filter((id) => id !== holderId);
    yield* writeTerms(tx, message, { ...message.terms, cancelledFor: others?.length ? others : undefined });
  }
  return { ...plan, pending: batch.ids.length - wanted.length + taken.size };
}
