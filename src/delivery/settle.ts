import { checkFields, optional } from '../core/arguments.js';
import { groupBy } from '../core/collections.js';
import { PermanentFailure } from '../core/permanent-failure.js';
import { backoff } from '../core/time.js';
import { type Duration, parseDuration } from '../core/units.js';
import { atOnce } from '../db/at-once.js';
import type { WriteOptions } from '../db/connection.js';
import { NOW } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import { readHolders } from '../store/holders.js';
import { NOT_DUE, rescheduleUrgent } from '../store/priorities.js';
import { lockFreeReferences } from '../store/reference-locks.js';
import { messageIds, type Reference, releaseReferences, updateReferences } from '../store/references.js';
import type { SubscriptionSettings } from '../store/settings.js';
import { recordEvents } from '../store/tracking/events.js';
import { leaseLost, type LockedLeases, lockLeases } from './acknowledge.js';
import { type Deliveries, type Ending, type Failure, isLease, type Lease, leasesOf } from './delivery.js';
import { errorText } from './error-text.js';
import { lockSlotsOf } from './limits/limits.js';
import { retryPolicy } from './policy.js';
import type { Receipt } from './receipt.js';
import { recordRenewals } from './renewals.js';
import { failedWith, suspend } from './suspend.js';

export function failureOf(error: unknown, delay?: number): Failure {
  return { kind: 'failed', error: errorText(error), delay, isPermanent: error instanceof PermanentFailure };
}

/** The milliseconds until the next attempt, or undefined if there is to be none. */
export function retryDelay(
  settings: SubscriptionSettings,
  attempts: number,
  { delay, isPermanent }: Failure,
): number | undefined {
  const policy = retryPolicy(settings);
  return isPermanent || attempts >= policy.attempts
    ? undefined
    : (delay ?? backoff(attempts, policy.delay, policy.maxDelay));
}

function attemptsBefore(lease: Receipt, reference: Reference): number {
  return isLease(lease) ? lease.reference.attempts : Math.max(0, reference.attempts - 1);
}

function* fail(tx: Transaction, lease: Receipt, reference: Reference, failure: Failure): Steps<void> {
  const { holderId, messageId } = lease;
  const [{ settings } = { settings: {} }] = isLease(lease)
    ? [lease]
    : yield* readHolders(tx, sql`h.id = ${holderId}`);
  const attempts = Math.max(reference.attempts, attemptsBefore(lease, reference) + 1);
  if (attempts > reference.attempts)
    yield* updateReferences(tx, holderId, [messageId], sql`attempts = ${attempts}`);
  const wait = retryDelay(settings, attempts, failure);
  yield* rescheduleUrgent(tx, [reference], wait === undefined ? NOT_DUE : sql`${NOW} + ${wait}`);
  if (wait !== undefined) yield* recordEvents(tx, 'failed', [reference], failure.error);
  yield* wait === undefined
    ? suspend(tx, holderId, [reference], failure.error)
    : updateReferences(
        tx,
        holderId,
        [messageId],
        sql`available_at = ${NOW} + ${wait}, ${failedWith(failure.error)}`,
      );
}

/** Ends those attempts whose leases still hold. */
export function* settle(tx: Transaction, endings: ReadonlyMap<Receipt, Ending>): Steps<LockedLeases> {
  const locked = yield* lockLeases(tx, [...endings.keys()], (lease) => endings.get(lease)?.kind === 'done');
  const [done, notBegun]: [Reference[], Reference[]] = [[], []];
  for (const [lease, reference] of locked.held) {
    const ending = endings.get(lease);
    if (ending?.kind === 'done') done.push(reference);
    else if (ending?.kind === 'failed') yield* fail(tx, lease, reference, ending);
    else notBegun.push({ ...reference, attempts: attemptsBefore(lease, reference) });
  }
  for (const alike of groupBy(notBegun, ({ holder_id, attempts }) => `${holder_id}/${attempts}`).values()) {
    const [{ holder_id, attempts }] = alike as [Reference];
    const untouched = sql`available_at = created_at, lease_token = 0, attempts = ${attempts}`;
    yield* updateReferences(tx, holder_id, messageIds(alike), untouched);
  }
  yield* rescheduleUrgent(tx, notBegun);
  yield* recordEvents(tx, 'returned', notBegun);
  yield* releaseReferences(tx, done, 'acknowledged');
  return locked;
}

/** Counts the attempts of deliveries that were leased ahead, unless their handlers have locked them. */
export function* countAttempts(tx: Transaction, leases: readonly Lease[]): Steps<void> {
  for (const { holderId, messageId, token, reference } of leases) {
    const [locked] = yield* lockFreeReferences(tx, holderId, [messageId]);
    if (locked?.lease_token === token)
      yield* updateReferences(tx, holderId, [messageId], sql`attempts = ${reference.attempts + 1}`);
  }
}

export interface NackOptions extends WriteOptions {
  /** Why it failed. Its text is kept with the delivery. */
  error?: unknown;
  /** When to try again, in place of the subscription's backoff. */
  delay?: Duration;
}

/** Says how many of the attempts were still under way. */
function* failAll(store: Context, deliveries: Deliveries, options: NackOptions): Steps<number> {
  const { error = 'The consumer gave no reason.' } = checkFields(options, 'The options', [
    'error',
    'delay',
    'connection',
  ]);
  const delay = optional(options.delay, 'delay', (value, what) => parseDuration(value, what, 0));
  const { leases, inMemory } = leasesOf(deliveries, store, options);
  const ending = failureOf(error, delay);
  const ended = inMemory.filter((lease) => lease.end(ending)).length;
  if (leases.length === 0) return ended;
  const { held } = yield* awaited(
    store.write(options, (tx) => settle(tx, new Map(leases.map((lease) => [lease, ending])))),
  );
  for (const lease of leases) lease.until = 0;
  return ended + held.size;
}

export const failAttempts = atOnce(failAll);

export const nack = atOnce(function* (
  store: Context,
  deliveries: Deliveries,
  options: NackOptions,
): Steps<void> {
  yield* failAll(store, deliveries, options);
});

/** Returns deliveries whose handling never began, to the front of their queue. That costs them no attempt. */
export async function giveBack(store: Context, deliveries: Deliveries): Promise<void> {
  const { leases, inMemory } = leasesOf(deliveries, store, {});
  const ending = { kind: 'not begun' } as const;
  for (const lease of inMemory) lease.end(ending);
  if (leases.length === 0) return;
  await store.db.transaction((tx) => settle(tx, new Map(leases.map((lease) => [lease, ending]))));
  for (const lease of leases) lease.until = 0;
}

export interface RenewOptions extends WriteOptions {
  /** How long from now. By default as long as the lease was at first. */
  lease?: Duration;
}

/** Starts the durations of the leases that still stand anew, and returns those. */
function* extendLeases(tx: Transaction, leases: readonly Receipt[], length: number | undefined) {
  // One that its last consumer failed, or that is suspended, is no longer this one's to work on.
  const { held } = yield* lockLeases(tx, leases, (_, { lease_token }) => lease_token !== 0);
  // Before the clock is read. A lease may end before this commits, and a claim would then take its slot.
  const withoutSlot = yield* lockSlotsOf(tx, [...held.keys()]);
  const now = yield* readClock(tx);
  // One that still lasts may be older than the limit, or its activation's call may have locked its slot.
  for (const lease of withoutSlot) if ((held.get(lease) as Reference).available_at <= now) held.delete(lease);
  for (const alike of groupBy(held.keys(), ({ holderId, token }) => `${holderId}/${token}`).values()) {
    const [{ holderId, token, duration }] = alike as [Receipt];
    const until = now + (length ?? duration);
    const ids = alike.map((lease) => lease.messageId);
    yield* updateReferences(tx, holderId, ids, sql`available_at = ${until}, lease_token = ${token}`);
    yield* recordRenewals(
      tx,
      alike.filter((lease) => !isLease(lease) || lease.hasReceipt),
      until,
    );
  }
  return { held, now };
}

/** Returns the leases that have been lost. */
function* restartLeases(
  store: Context,
  leases: readonly Receipt[],
  options: WriteOptions = {},
  length?: number,
): Steps<Receipt[]> {
  const { held, now } = yield* awaited(store.write(options, (tx) => extendLeases(tx, leases, length)));
  // A caller's transaction may yet roll back.
  if (options.connection === undefined)
    for (const lease of held.keys()) lease.until = now + (length ?? lease.duration);
  return leases.filter((lease) => !held.has(lease));
}

export const renewLeases = atOnce(restartLeases);

export const renew = atOnce(function* (
  store: Context,
  deliveries: Deliveries,
  options: RenewOptions,
): Steps<void> {
  const { leases } = leasesOf(
    deliveries,
    store,
    checkFields(options, 'The options', ['lease', 'connection']),
  );
  const lost = yield* restartLeases(store, leases, options, optional(options.lease, 'lease', parseDuration));
  if (lost.length > 0) throw leaseLost(lost, 'Any others were renewed.');
});
