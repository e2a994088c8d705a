import { HAS_BLOCKED_QUEUE, unblockQueues } from '../collector/acknowledged.js';
import { hasExpired } from '../collector/expiry.js';
import { RELEASE_PAGE } from '../collector/release.js';
import { checkCount, checkFields, checkName, optional } from '../core/arguments.js';
import { chunked, takeWithin } from '../core/collections.js';
import { hasCode } from '../core/errors.js';
import { type Id, LOWEST_ID, newNonce } from '../core/ids.js';
import { LIMITS, MiB } from '../core/limits.js';
import { type Duration, parseDuration } from '../core/units.js';
import { atOnce } from '../db/at-once.js';
import * as column from '../db/columns.js';
import type { WriteOptions } from '../db/connection.js';
import { FOR_UPDATE_SKIP_LOCKED, NOW } from '../db/dialect.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { anyArrival } from '../store/arrivals.js';
import { backlogQuery, type Place, readBacklog, readPlaces, type Stretch } from '../store/backlog.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import {
  HOLDER,
  type Holder,
  HOLDER_COLUMNS,
  subscriptionNamed,
  unknownSubscription,
} from '../store/holders.js';
import { advanceHeads, HAS_WAKES } from '../store/ordering/heads.js';
import { isInOrderingQueue, wakeQueues } from '../store/ordering/queues.js';
import { rescheduleUrgent } from '../store/priorities.js';
import { lockFreeReferences } from '../store/reference-locks.js';
import {
  messageIds,
  REFERENCE,
  type Reference,
  REFERENCE_COLUMNS,
  releaseReferences,
  updateReferences,
} from '../store/references.js';
import { spoolOf } from '../store/spool.js';
import { recordEvents } from '../store/tracking/events.js';
import { Delivery } from './delivery.js';
import { askPermit, refuseIfLimited } from './limits/limits.js';
import { mayWait, SHORTEST_LEASE_AHEAD } from './lookahead.js';
import { DEFAULT_LEASE, retryPolicy } from './policy.js';
import { LOOK_BACK, QueueScans } from './queue-scans.js';
import { isSuspect } from './suspects.js';
import { LEASE_RAN_OUT, suspend } from './suspend.js';
import { HAS_URGENT, lockUrgent } from './urgent.js';

export interface ClaimOptions extends WriteOptions {
  /** The most deliveries to return. 1 by default. */
  max?: number;
  /** How long they are kept from other consumers. By default the subscription's lease. */
  lease?: Duration;
}

export interface Request {
  readonly subscription: string;
  readonly max: number;
  readonly lease: number | undefined;
  /** Of a worker: whether it may take this suspect. */
  readonly admits?: (suspect: Reference) => boolean;
  /** Of a worker: how many more to lease, for when a handler is free. Their attempts are not counted yet. */
  readonly ahead?: number;
  /** True if it is to do nothing while there are arrivals. */
  readonly mustYield?: boolean;
  /** Of an activation: the most of its deliveries that may be under way. */
  readonly maxReaders?: number | undefined;
  /** True in a caller's transaction. */
  readonly isCallers?: boolean;
  /** True if it is to lease nothing. */
  readonly onlyTends?: boolean;
}

export interface Claimed {
  readonly deliveries: Delivery[];
  /** True if it stopped for the size of the transaction, not for lack of messages. */
  readonly more: boolean;
  /** Deliveries that it suspended, since the lease of their last attempt had run out. */
  readonly wornOut?: readonly Id[];
  readonly hasArrivals?: boolean | undefined;
  readonly isReplaying?: boolean;
}

/** How many expired or worn-out deliveries one transaction clears out of the way. */
const CLEARED_PER_BATCH = 1_000;
/** The most bytes of properties and lists of parts in one batch. */
const ROW_BYTES_PER_BATCH = 16 * MiB;

const NEEDS = {
  has_arrivals: column.flag,
  has_wakes: column.flag,
  is_held_up: column.flag,
  has_urgent: column.flag,
};

/** The subscription, the time, and what needs a look before a delivery is taken, in one statement where it can be. */
function* readQueue(
  tx: Transaction,
  name: string,
): Steps<Holder & { now: number } & Partial<column.Row<typeof NEEDS>>> {
  if (tx.isInterruptible) return { ...(yield* subscriptionNamed(tx, name)), now: yield* readClock(tx) };
  const queue = yield* tx.row(
    { ...HOLDER, ...NEEDS, now: column.int },
    sql`SELECT ${HOLDER_COLUMNS}, ${NOW} AS now, ${anyArrival(tx)} AS has_arrivals, ${HAS_WAKES} AS has_wakes,
          ${HAS_BLOCKED_QUEUE} AS is_held_up, ${HAS_URGENT} AS has_urgent
        FROM spoolgc_holders h WHERE h.live_name = ${name} AND h.kind = 'subscription'`,
  );
  if (!queue) throw unknownSubscription(name);
  return queue;
}

function dueOf(holderId: number, now: number): Stretch {
  return { holderId, state: 'queued', only: sql`t.available_at <= ${now}` };
}

/** Locks up to `limit` deliveries that are due, oldest first, skipping those that others have locked. */
function* lockDue(
  tx: Transaction,
  holderId: number,
  now: number,
  limit: number,
  after: Place | undefined,
  scans: QueueScans,
): Steps<Reference[]> {
  if (tx.db.engine.locksOnlyResults && !tx.hasOldSnapshot) {
    const due = backlogQuery({ ...dueOf(holderId, now), after, limit });
    const scan = tx.rows(REFERENCE, sql`SELECT ${REFERENCE_COLUMNS} ${due} ${FOR_UPDATE_SKIP_LOCKED}`);
    return yield* after ? scan : scans.timed(scan);
  }
  // Picked by a plain read, then locked by key. A locking read of the range would also lock the row beyond
  // it, which is another subscription's, and under REPEATABLE READ the gaps where publishers insert.
  let locked: Reference[] = [];
  for (let last: Place | undefined = after; locked.length < limit;) {
    const wanted = limit - locked.length;
    const range = { ...dueOf(holderId, now), after: last, limit: wanted };
    const scan = tx.fresh((own) => readPlaces(own, range));
    const candidates: Place[] = yield* last ? scan : scans.timed(scan);
    const current = yield* lockFreeReferences(tx, holderId, messageIds(candidates));
    locked = locked.concat(
      current.filter(({ state, available_at }) => state === 'queued' && available_at <= now),
    );
    if (candidates.length < wanted) break;
    last = candidates.at(-1);
  }
  return locked;
}

/** Releases the deliveries that expired, suspends those out of attempts, and returns the others. */
function* clearUndeliverable(
  tx: Transaction,
  queue: Holder,
  due: Reference[],
  now: number,
  wornOut: Id[],
): Steps<Reference[]> {
  const expired = due.filter((reference) => hasExpired(reference, now));
  if (!tx.isInterruptible) yield* releaseReferences(tx, expired, 'expired');
  const alive = due.filter((reference) => !hasExpired(reference, now));
  const { attempts } = retryPolicy(queue.settings);
  const isWornOut = (reference: Reference) => reference.attempts >= attempts && reference.lease_token !== 0;
  yield* suspend(tx, queue.id, alive.filter(isWornOut), LEASE_RAN_OUT);
  for (const { message_id } of alive.filter(isWornOut)) wornOut.push(message_id);
  return alive.filter((reference) => !isWornOut(reference));
}

/** The first of them, as many as fit in memory with their properties. */
function* takeFitting(tx: Transaction, references: Reference[]): Steps<Reference[]> {
  if (references.length * LIMITS.propertiesBytes <= ROW_BYTES_PER_BATCH) return references;
  const sizes = new Map<Id, number>();
  for (const ids of chunked(messageIds(references), IDS_PER_LIST)) {
    const statement = sql`SELECT t.id, t.row_size FROM ${spoolOf(ids).rows}`;
    for (const { id, row_size } of yield* tx.rows({ id: column.id, row_size: column.int }, statement))
      sizes.set(id, row_size);
  }
  return takeWithin(references, ROW_BYTES_PER_BATCH, ({ message_id }) => sizes.get(message_id) ?? 0);
}

/** Leases deliveries. */
export function* claim(store: Context, tx: Transaction, request: Request): Steps<Claimed> {
  const askedAt = performance.now();
  const queue = yield* readQueue(tx, request.subscription);
  const { id: holderId, now, settings, has_arrivals: hasArrivals } = queue;
  if (request.isCallers) refuseIfLimited(queue);
  // A new message must not overtake a retained one that is still to come.
  if (queue.replaying || queue.paused || (request.mustYield && hasArrivals))
    return { deliveries: [], more: false, hasArrivals, isReplaying: queue.replaying };
  const unblocked = queue.is_held_up ? yield* unblockQueues(tx, holderId) : [];
  let more = unblocked.length === RELEASE_PAGE;
  if ((queue.has_wakes === true || queue.is_held_up) && (yield* advanceHeads(tx, holderId))) more = true;
  // That has used up their wakes, while others still see these queues as taken and drop the wakes of new messages.
  yield* wakeQueues(tx, unblocked.filter(isInOrderingQueue));

  const permit = yield* askPermit(tx, queue, request.max, request.maxReaders);
  const { admits } = request;
  const max = permit?.deliveries ?? request.max;
  if (max === 0) return { deliveries: [], more: false, hasArrivals };
  const duration = request.lease ?? settings.lease ?? DEFAULT_LEASE;
  const most = max + (duration >= SHORTEST_LEASE_AHEAD && !permit ? (request.ahead ?? 0) : 0);
  const mayBegin = (reference: Reference) =>
    !admits || !isSuspect(reference, retryPolicy(settings).attempts) || admits(reference);
  const wornOut: Id[] = [];
  let taken: Reference[] = [];
  /** Returns how many it has left. */
  function* consider(due: Reference[]): Steps<number> {
    const deliverable = yield* clearUndeliverable(tx, queue, due, now, wornOut);
    const before = taken.length;
    for (const reference of deliverable)
      if (taken.length < max ? mayBegin(reference) : taken.length < most) taken.push(reference);
    // A release can pass an ordering key on.
    more ||= deliverable.length < due.length && !tx.isInterruptible;
    return due.length - (taken.length - before);
  }
  const seen = new Set<Id>();
  if (queue.has_urgent !== false) {
    let left = 0;
    const stillWanted = () =>
      taken.length < max && left < CLEARED_PER_BATCH ? most - taken.length + left : 0;
    yield* lockUrgent(tx, holderId, now, stillWanted, function* (due) {
      for (const { message_id } of due) seen.add(message_id);
      left += yield* consider(due);
    });
    // Live ones may stand behind the many that it has cleared, and the backlog must not pass them.
    if (left >= CLEARED_PER_BATCH && more && taken.length === 0)
      return { deliveries: [], more, wornOut, hasArrivals };
  }
  const firstPlain = taken.length;
  const scans = QueueScans.of(store, holderId);
  // The new head of an ordering queue has been due since it was published.
  const skipsFront = scans.maySkipFront && !queue.has_wakes && !queue.is_held_up;
  let after: Place | undefined = skipsFront
    ? { available_at: scans.lastFound - LOOK_BACK, message_id: LOWEST_ID }
    : undefined;
  for (let cleared = 0; taken.length < max;) {
    const limit = most - taken.length + cleared + seen.size;
    const due = yield* lockDue(tx, holderId, now, limit, after, scans);
    cleared += yield* consider(seen.size > 0 ? due.filter(({ message_id }) => !seen.has(message_id)) : due);
    if (due.length < limit || cleared >= CLEARED_PER_BATCH) break;
    after = due.at(-1);
  }
  scans.lastFound = taken[firstPlain]?.available_at ?? scans.lastFound;
  // A worker asks again by itself, but whoever receives nothing may conclude that nothing is due.
  if (skipsFront && taken.length === 0 && !admits) {
    scans.rewind();
    more = true;
  }
  if (taken.length === 0 || request.onlyTends) return { deliveries: [], more, wornOut, hasArrivals };
  const unfit = taken.findIndex((reference, index) => index >= max && !mayWait(reference, settings, now));
  if (unfit >= 0) taken = taken.slice(0, unfit);
  const wanted = taken.length;
  taken = yield* takeFitting(tx, taken);
  more ||= taken.length < wanted;

  const [storeKey, token, until] = [store.key, newNonce(), now + duration];
  const ids = messageIds(taken);
  const leased = sql`available_at = ${until}, lease_token = ${token}`;
  yield* updateReferences(tx, holderId, ids.slice(0, max), sql`${leased}, attempts = attempts + 1`);
  yield* updateReferences(tx, holderId, ids.slice(max), leased);
  yield* rescheduleUrgent(tx, taken, until);
  if (permit) yield* permit.use(taken, token);
  yield* recordEvents(tx, 'delivered', taken);
  const shared = new Set(messageIds(taken.filter(({ is_local }) => !is_local)));
  const messages = yield* tx.fresh((own) => store.cache.find(own, holderId, ids, shared));
  const missing = taken.filter(({ message_id }) => !messages.has(message_id));
  yield* suspend(tx, holderId, missing, 'Its message is missing from the spool. Run `spoolgc check`.');

  const deliveries: Delivery[] = [];
  for (const [index, reference] of taken.entries()) {
    const messageId = reference.message_id;
    const found = messages.get(messageId);
    const lease = {
      storeKey,
      storeId: store.id,
      messageId,
      holderId,
      reference,
      settings,
      token,
      duration,
      until,
      askedAt,
      isCounted: index < max,
      acknowledged: false,
      isReclaimable: admits !== undefined,
    };
    if (found) deliveries.push(new Delivery(found, queue.name, reference.attempts + 1, lease));
  }
  return { deliveries, more: more || missing.length > 0, wornOut, hasArrivals };
}

/** Clears the way for a claim in a caller's transaction, which can itself write nothing but the leases. */
async function tend(store: Context, request: Request): Promise<void> {
  function* look(tx: Transaction): Steps<{ replaying: boolean; needsTending: boolean }> {
    const { id, now, replaying, has_wakes, is_held_up } = yield* readQueue(tx, request.subscription);
    const first = yield* readBacklog(tx, { ...dueOf(id, now), limit: request.max });
    const hasExpiredOnes = first.some((reference) => hasExpired(reference, now));
    return { replaying, needsTending: has_wakes === true || is_held_up === true || hasExpiredOnes };
  }
  const clear = (tx: Transaction) => claim(store, tx, { ...request, onlyTends: true });
  await store.bookkeeping.catchUp();
  try {
    let queue = await store.db.read(look);
    if (queue.replaying) queue = await store.bookkeeping.awaitReplays().then(() => store.db.read(look));
    while (queue.needsTending && (await store.db.transaction(clear)).more) queue = await store.db.read(look);
  } catch (error) {
    // The caller's transaction may have made it.
    if (!hasCode(error, 'UNKNOWN_SUBSCRIPTION')) throw error;
  }
}

export function requestOf(subscription: string, options: ClaimOptions): Request {
  checkFields(options as Record<string, unknown>, 'The options', [
    'max',
    'lease',
    'wait',
    'signal',
    'connection',
  ]);
  return {
    subscription: checkName(subscription, "The subscription's name"),
    max: checkCount(options.max ?? 1, 'max', LIMITS.deliveriesPerReceive),
    lease: optional(options.lease, 'lease', parseDuration),
  };
}

export const receive = atOnce(function* (
  store: Context,
  subscription: string,
  options: ClaimOptions,
): Steps<Delivery[]> {
  const request = requestOf(subscription, options);
  const plan = { first: () => tend(store, request) };
  for (let mustYield = options.connection === undefined; ; mustYield = false) {
    // Handed out only once the claim has committed: on Galera another node may have claimed the same rows.
    const { deliveries, more, hasArrivals, isReplaying } = yield* awaited(
      store.write(
        options,
        (tx) => claim(store, tx, { ...request, mustYield, isCallers: options.connection !== undefined }),
        plan,
      ),
    );
    if (!mustYield || !hasArrivals) {
      if (deliveries.length > 0 || !more) return deliveries;
      continue;
    }
    yield* awaited(store.bookkeeping.catchUp());
    if (isReplaying) yield* awaited(store.bookkeeping.awaitReplays());
  }
});
