import { checkCount, checkFields, checkName, checkOneOrAll, optional } from '../core/arguments.js';
import { sumOf } from '../core/collections.js';
import { formatId, type Id, idBytes, parseId } from '../core/ids.js';
import { isoTime } from '../core/time.js';
import { atOnce } from '../db/at-once.js';
import * as column from '../db/columns.js';
import type { WriteOptions } from '../db/connection.js';
import { NOW } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import { awaited, breathe, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { backlogQuery, type Stretch } from '../store/backlog.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import { HAS_SUSPENDED, readSubscriptions } from '../store/holder-lists.js';
import { findHolders, type Holder, subscriptionNamed } from '../store/holders.js';
import { BLOCKED } from '../store/ordering/queues.js';
import { changeQueues } from '../store/ordering/requeue.js';
import { rescheduleUrgent } from '../store/priorities.js';
import { lockReferences } from '../store/reference-locks.js';
import {
  bookLater,
  messageIds,
  REFERENCE,
  type Reference,
  REFERENCE_COLUMNS,
  type ReferenceState,
  releaseReferences,
  updateReferences,
} from '../store/references.js';
import { isTicketed } from '../store/ticket.js';
import { recordEvents } from '../store/tracking/events.js';
import { inBatches } from './in-batches.js';

export interface SuspendedDelivery {
  id: string;
  subscription: string;
  size: number;
  attempts: number;
  suspendedAt: string;
  /** Later messages with this key wait for it. */
  orderingKey?: string | undefined;
  error: string;
}

export interface SuspendedQuery {
  /** Left out, it means every subscription. */
  subscription?: string;
  id?: string;
  /** 100 by default. */
  limit?: number;
}

/** Names one message, or says `all`. */
export interface SuspendedSelection extends WriteOptions {
  subscription?: string;
  id?: string;
  all?: boolean;
}

/** The named subscription, or all that may have a suspended delivery. */
function* subscriptions(tx: Transaction, name: string | undefined): Steps<Holder[]> {
  if (name !== undefined) return [yield* subscriptionNamed(tx, name)];
  // An old snapshot misses deliveries that were suspended since.
  return yield* tx.hasOldSnapshot
    ? findHolders(tx, sql`h.kind = 'subscription'`)
    : readSubscriptions(tx, HAS_SUSPENDED);
}

function checkTarget({ subscription, id }: SuspendedQuery) {
  return { name: optional(subscription, 'subscription', checkName), id: optional(id, 'id', parseId) };
}

const SUSPENDED = { ...REFERENCE, last_error: column.optionalText };

/** Oldest first. */
export async function listSuspended(store: Context, query: SuspendedQuery): Promise<SuspendedDelivery[]> {
  const { name, id } = checkTarget(checkFields(query, 'The options', ['subscription', 'id', 'limit']));
  const limit = checkCount(query.limit ?? 100, 'limit', 100_000);
  const found = await store.db.read(function* (tx) {
    let oldest: (column.Row<typeof SUSPENDED> & { subscription: string })[] = [];
    let only: Sql | undefined;
    const keepOldest = () =>
      (oldest = oldest.sort((a, b) => a.available_at - b.available_at).slice(0, limit));
    for (const holder of yield* subscriptions(tx, name)) {
      const from = id
        ? sql`FROM spoolgc_refs t WHERE message_id = ${idBytes(id)} AND holder_id = ${holder.id} AND state = 'suspended'`
        : backlogQuery({ holderId: holder.id, state: 'suspended', only, limit });
      for (const row of yield* tx.rows(SUSPENDED, sql`SELECT ${REFERENCE_COLUMNS}, t.last_error ${from}`))
        oldest.push({ ...row, subscription: holder.name });
      if (oldest.length >= 2 * limit) only = sql`t.available_at < ${keepOldest().at(-1)?.available_at ?? 0}`;
      yield* breathe();
    }
    return keepOldest();
  });
  return found.map((row) => ({
    id: formatId(row.message_id),
    subscription: row.subscription,
    size: row.size,
    attempts: row.attempts,
    suspendedAt: isoTime(row.available_at),
    orderingKey: row.ordering_key,
    error: row.last_error ?? '',
  }));
}

type Action = (tx: Transaction, references: Reference[], holderId: number) => Steps<void>;

/** Returns how many suspended deliveries there were. */
function* withSuspended(store: Context, selection: SuspendedSelection, action: Action): Steps<number> {
  const { name, id } = checkTarget(
    checkFields(selection, 'The options', ['subscription', 'id', 'all', 'connection']),
  );
  checkOneOrAll(id, selection.all, 'message');
  function* act(tx: Transaction, locked: Reference[], holderId: number): Steps<number> {
    const suspended = locked.filter(({ state }) => state === 'suspended');
    yield* action(tx, suspended, holderId);
    return suspended.length;
  }
  function* actOnOne(tx: Transaction, messageId: Id): Steps<number> {
    let count = 0;
    for (const holder of yield* subscriptions(tx, name))
      count += yield* act(tx, yield* lockReferences(tx, holder.id, [messageId]), holder.id);
    return count;
  }
  if (id !== undefined) return yield* awaited(store.write(selection, (tx) => actOnOne(tx, id)));

  function* choose(tx: Transaction): Steps<Stretch[]> {
    // One that is resumed and fails again meanwhile is not met twice.
    const only = sql`t.available_at <= ${yield* readClock(tx)}`;
    return (yield* subscriptions(tx, name)).map((holder) => ({
      holderId: holder.id,
      state: 'suspended',
      only,
    }));
  }
  return sumOf(yield* awaited(inBatches(store, selection, choose, act)), (count) => count);
}

const isInNoQueue = ({ ordering_key }: Reference) => ordering_key === undefined;

/** For resumed deliveries. Those that a sequence went on without have left their ordering queue, and would run beside it. */
export function* returnToQueues(
  tx: Transaction,
  holderId: number,
  resumed: readonly Reference[],
): Steps<void> {
  const inNoQueue = resumed.filter(isInNoQueue);
  if (inNoQueue.length === 0) return;
  const blocked = inNoQueue.filter(({ state }) => state === BLOCKED);
  yield* updateReferences(tx, holderId, messageIds(blocked), sql`state = 'queued'`);
  const [holder] = yield* findHolders(tx, sql`h.id = ${holderId}`);
  const queued = inNoQueue.map((reference) => ({ ...reference, state: 'queued' as const }));
  if (holder) yield* changeQueues(tx, holderId, queued, holder.in_sequence);
}

function* requeue(tx: Transaction, suspended: Reference[], holderId: number): Steps<void> {
  const restart = (references: Reference[], state: ReferenceState) =>
    updateReferences(
      tx,
      holderId,
      messageIds(references),
      sql`state = ${state}, available_at = ${NOW}, attempts = 0`,
    );
  yield* recordEvents(tx, 'resumed', suspended);
  yield* rescheduleUrgent(tx, suspended);
  if (!isTicketed(tx)) {
    yield* restart(suspended, 'queued');
    yield* returnToQueues(tx, holderId, suspended);
    return;
  }
  if (suspended.length === 0) return;
  yield* bookLater(tx, suspended.filter(isInNoQueue));
  const [holder] = yield* findHolders(tx, sql`h.id = ${holderId}`);
  const mustWait = (reference: Reference) => holder?.in_sequence && isInNoQueue(reference);
  yield* restart(suspended.filter(mustWait), BLOCKED);
  yield* restart(
    suspended.filter((reference) => !mustWait(reference)),
    'queued',
  );
}

/** Makes them due at once, with all their attempts again. */
export const resume = atOnce(function* (
  store: Context,
  selection: SuspendedSelection,
): Steps<{ resumed: number }> {
  return { resumed: yield* withSuspended(store, selection, requeue) };
});

export const discard = atOnce(function* (
  store: Context,
  selection: SuspendedSelection,
): Steps<{ discarded: number }> {
  return {
    discarded: yield* withSuspended(store, selection, (tx, suspended) =>
      releaseReferences(tx, suspended, 'discarded'),
    ),
  };
});
