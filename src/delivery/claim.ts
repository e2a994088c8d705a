import { unblockQueues } from '../collector/acknowledged.js';
import { RELEASE_PAGE } from '../collector/release.js';
import { type Id, newNonce } from '../core/ids.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { Context } from '../store/context.js';
import { advanceHeads } from '../store/ordering/heads.js';
import { isInOrderingQueue, wakeQueues } from '../store/ordering/queues.js';
import { rescheduleUrgent } from '../store/priorities.js';
import { messageIds, type Reference, updateReferences } from '../store/references.js';
import { recordEvents } from '../store/tracking/events.js';
import { Choice } from './choice.js';
import { Delivery } from './delivery.js';
import { askPermit, type Permit, refuseIfLimited } from './limits/limits.js';
import { SHORTEST_LEASE_AHEAD } from './lookahead.js';
import { DEFAULT_LEASE } from './policy.js';
import { QueueScans } from './queue-scans.js';
import { type Queue, readQueue } from './queue.js';
import { suspend } from './suspend.js';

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

interface Terms {
  /** How many have their attempt counted. The rest are leased ahead. */
  readonly counted: number;
  readonly duration: number;
  readonly askedAt: number;
  readonly isReclaimable: boolean;
  readonly permit: Permit | undefined;
}

/** Makes the next message of each ordering key due, where the one before has gone. Returns true if more are left. */
function* advanceOrderingQueues(tx: Transaction, queue: Queue): Steps<boolean> {
  const unblocked = queue.is_held_up ? yield* unblockQueues(tx, queue.id) : [];
  const hasMoreWakes =
    (queue.has_wakes === true || queue.is_held_up === true) && (yield* advanceHeads(tx, queue.id));
  // That has used up their wakes, while others still see these queues as taken and drop the wakes of new messages.
  yield* wakeQueues(tx, unblocked.filter(isInOrderingQueue));
  return hasMoreWakes || unblocked.length === RELEASE_PAGE;
}

/** Leases the locked references, and reads their messages. One whose message is missing is suspended instead. */
function* lease(
  store: Context,
  tx: Transaction,
  { id: holderId, name, settings, now }: Queue,
  taken: Reference[],
  { counted, duration, askedAt, isReclaimable, permit }: Terms,
): Steps<Delivery[]> {
  const [storeKey, token, until] = [store.key, newNonce(), now + duration];
  const ids = messageIds(taken);
  const leased = sql`available_at = ${until}, lease_token = ${token}`;
  yield* updateReferences(tx, holderId, ids.slice(0, counted), sql`${leased}, attempts = attempts + 1`);
  yield* updateReferences(tx, holderId, ids.slice(counted), leased);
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
    const held = {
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
      isCounted: index < counted,
      acknowledged: false,
      isReclaimable,
    };
    if (found) deliveries.push(new Delivery(found, name, reference.attempts + 1, held));
  }
  return deliveries;
}

/** Chooses deliveries of a subscription, and leases them. */
export function* claim(store: Context, tx: Transaction, request: Request): Steps<Claimed> {
  const askedAt = performance.now();
  const queue = yield* readQueue(tx, request.subscription);
  const hasArrivals = queue.has_arrivals;
  if (request.isCallers) refuseIfLimited(queue);
  // A new message must not overtake a retained one that is still to come.
  if (queue.replaying || queue.paused || (request.mustYield && hasArrivals))
    return { deliveries: [], more: false, hasArrivals, isReplaying: queue.replaying };
  const hasMoreHeads = yield* advanceOrderingQueues(tx, queue);

  const permit = yield* askPermit(tx, queue, request.max, request.maxReaders);
  const max = permit?.deliveries ?? request.max;
  if (max === 0) return { deliveries: [], more: false, hasArrivals };
  const duration = request.lease ?? queue.settings.lease ?? DEFAULT_LEASE;
  const most = max + (duration >= SHORTEST_LEASE_AHEAD && !permit ? (request.ahead ?? 0) : 0);

  const { admits } = request;
  const choice = new Choice(tx, queue, { max, most, admits });
  const { wornOut } = choice;
  const hasMore = () => hasMoreHeads || choice.mayFindMore;
  const gaveUp = queue.has_urgent !== false && (yield* choice.takeUrgent());
  // Live ones may stand behind the many that it has cleared, and the backlog must not pass them.
  if (!(gaveUp && hasMore() && choice.taken.length === 0))
    yield* choice.takeOldest(QueueScans.of(store, queue.id));
  if (choice.taken.length === 0 || request.onlyTends)
    return { deliveries: [], more: hasMore(), wornOut, hasArrivals };

  yield* choice.trim();
  const terms = { counted: max, duration, askedAt, isReclaimable: admits !== undefined, permit };
  const deliveries = yield* lease(store, tx, queue, choice.taken, terms);
  return { deliveries, more: hasMore() || deliveries.length < choice.taken.length, wornOut, hasArrivals };
}
