import { hasExpired } from '../collector/lapsed.js';
import { checkCount, checkFields, checkName, optional } from '../core/arguments.js';
import { chunked, takeWithin } from '../core/collections.js';
import { newNonce, type Id } from '../core/ids.js';
import { LIMITS, MiB } from '../core/limits.js';
import { parseDuration, type Duration } from '../core/units.js';
import { atOnce } from '../db/at-once.js';
import * as column from '../db/columns.js';
import type { WriteOptions } from '../db/connection.js';
import { NOW } from '../db/dialect.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import { awaited, type Work } from '../db/work.js';
import { readPlaces, type Place } from '../store/backlog.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import {
  HOLDER,
  HOLDER_COLUMNS,
  holdersNamed,
  subscriptionNamed,
  unknownSubscription,
  type Holder,
} from '../store/holders.js';
import { lockFreeReferences } from '../store/reference-locks.js';
import { messageIds, releaseReferences, updateReferences, type Reference } from '../store/references.js';
import { spoolOf } from '../store/spool.js';
import { Delivery } from './delivery.js';
import { DEFAULT_LEASE, retryPolicy } from './policy.js';
import { isSuspect } from './suspects.js';
import { LEASE_RAN_OUT, suspend } from './suspend.js';
import { grantTurns } from './turns.js';

export interface ReceiveOptions extends WriteOptions {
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
}

export interface Claimed {
  readonly deliveries: Delivery[];
  /** True if it stopped for the size of the transaction, not for lack of messages. */
  readonly more: boolean;
  /** Deliveries that it suspended, since the lease of their last attempt had run out. */
  readonly wornOut?: readonly Id[];
}

/** How many expired or worn-out deliveries one transaction clears out of the way. */
const CLEARED_PER_BATCH = 1_000;
/** The most bytes of properties and lists of parts in one batch. */
const ROW_BYTES_PER_BATCH = 16 * MiB;

/** The subscription, the time, and whether any ordering key needs a look, in one statement where it can be. */
function* readQueue(tx: Transaction, name: string): Work<Holder & { now: number; has_wakes: boolean }> {
  if (tx.mayBeRepeatableRead) {
    return { ...(yield* subscriptionNamed(tx, name)), now: yield* readClock(tx), has_wakes: true };
  }
  const queue = yield* tx.row(
    { ...HOLDER, now: column.int, has_wakes: column.flag },
    sql`SELECT ${HOLDER_COLUMNS}, ${NOW} AS now,
          (SELECT w.holder_id FROM spoolgc_order_wakes w WHERE w.holder_id = h.id LIMIT 1) IS NOT NULL AS has_wakes
        FROM spoolgc_holders h WHERE h.live_name = ${name} AND h.kind = 'subscription'`,
  );
  if (!queue) throw unknownSubscription(name);
  return queue;
}

/** Locks up to `limit` deliveries that are due, oldest first, skipping those that others have locked. */
function* lockDue(
  tx: Transaction,
  holderId: number,
  now: number,
  limit: number,
  after?: Reference,
): Work<Reference[]> {
  const due = { holderId, state: 'queued', only: sql`t.available_at <= ${now}` } as const;
  // Picked by a plain read, then locked by key. A locking read of the range would also lock the row beyond
  // it, which is another subscription's, and under REPEATABLE READ the gaps where publishers insert.
  let locked: Reference[] = [];
  for (let last: Place | undefined = after; locked.length < limit;) {
    const wanted = limit - locked.length;
    const candidates = yield* readPlaces(tx, { ...due, after: last, limit: wanted });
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
): Work<Reference[]> {
  yield* releaseReferences(
    tx,
    due.filter((reference) => hasExpired(reference, now)),
    { expired: true },
  );
  const alive = due.filter((reference) => !hasExpired(reference, now));
  const { attempts } = retryPolicy(queue.settings);
  const isWornOut = (reference: Reference) => reference.attempts >= attempts && reference.lease_token !== 0;
  yield* suspend(tx, queue.id, alive.filter(isWornOut), LEASE_RAN_OUT);
  for (const { message_id } of alive.filter(isWornOut)) wornOut.push(message_id);
  return alive.filter((reference) => !isWornOut(reference));
}

/** The first of them, as many as fit in memory with their properties. */
function* takeFitting(tx: Transaction, references: Reference[]): Work<Reference[]> {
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
export function* claim(store: Context, tx: Transaction, request: Request): Work<Claimed> {
  const queue = yield* readQueue(tx, request.subscription);
  // A new message must not overtake a retained one that is still to come.
  if (queue.replaying || queue.paused) return { deliveries: [], more: false };
  const { id: holderId, now, settings } = queue;
  let more = queue.has_wakes && (yield* tx.apart((own) => grantTurns(own, holderId)));

  const { admits } = request;
  const mayBegin = (reference: Reference) =>
    !admits || !isSuspect(reference, retryPolicy(settings).attempts) || admits(reference);
  const wornOut: Id[] = [];
  let taken: Reference[] = [];
  for (let after: Reference | undefined, cleared = 0; taken.length < request.max;) {
    const limit = request.max - taken.length + cleared;
    const due = yield* lockDue(tx, holderId, now, limit, after);
    const deliverable = yield* clearUndeliverable(tx, queue, due, now, wornOut);
    const before = taken.length;
    for (const reference of deliverable)
      if (taken.length < request.max && mayBegin(reference)) taken.push(reference);
    cleared += due.length - (taken.length - before);
    // A release can pass an ordering key on.
    more ||= deliverable.length < due.length;
    if (due.length < limit || cleared >= CLEARED_PER_BATCH) break;
    after = due.at(-1);
  }
  if (taken.length === 0) return { deliveries: [], more, wornOut };
  const wanted = taken.length;
  taken = yield* takeFitting(tx, taken);
  more ||= taken.length < wanted;

  const duration = request.lease ?? settings.lease ?? DEFAULT_LEASE;
  const [storeKey, token, until] = [store.key, newNonce(), now + duration];
  const ids = messageIds(taken);
  yield* updateReferences(
    tx,
    holderId,
    ids,
    sql`available_at = ${until}, lease_token = ${token}, attempts = attempts + 1`,
  );
  const messages = yield* store.cache.find(
    tx,
    ids,
    new Set(messageIds(taken.filter(({ is_local }) => !is_local))),
  );
  const missing = taken.filter(({ message_id }) => !messages.has(message_id));
  yield* suspend(tx, holderId, missing, 'Its message is missing from the spool. Run `spoolgc check`.');

  const deliveries: Delivery[] = [];
  for (const reference of taken) {
    const messageId = reference.message_id;
    const found = messages.get(messageId);
    const lease = {
      storeKey,
      messageId,
      holderId,
      reference,
      settings,
      token,
      duration,
      until,
      acknowledged: false,
      isReclaimable: admits !== undefined,
    };
    if (found) deliveries.push(new Delivery(found, queue.name, reference.attempts + 1, lease));
  }
  return { deliveries, more: more || missing.length > 0, wornOut };
}

export const receive = atOnce(function* (
  store: Context,
  subscription: string,
  options: ReceiveOptions,
): Work<Delivery[]> {
  checkFields(options, 'The options', ['max', 'lease', 'connection']);
  const request = {
    subscription: checkName(subscription, "The subscription's name"),
    max: checkCount(options.max ?? 1, 'max', LIMITS.deliveriesPerReceive),
    lease: optional(options.lease, 'lease', parseDuration),
  };
  if (options.connection !== undefined && store.db.engine === 'mysql') {
    // Done before the caller's snapshot may begin, which would not see the turns granted later.
    yield* awaited(
      store.db.transaction(function* (tx) {
        const named = yield* holdersNamed(tx, request.subscription);
        for (const { id, replaying } of named) if (!replaying) yield* grantTurns(tx, id);
      }),
    );
  }
  for (;;) {
    // Handed out only once the claim has committed: on Galera another node may have claimed the same rows.
    const { deliveries, more } = yield* awaited(store.write(options, (tx) => claim(store, tx, request)));
    if (deliveries.length > 0 || !more) return deliveries;
  }
});
