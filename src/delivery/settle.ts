import { checkFields, optional } from '../core/arguments.js';
import { groupBy } from '../core/collections.js';
import { PermanentFailure } from '../core/permanent-failure.js';
import { backoff } from '../core/time.js';
import { parseDuration, type Duration } from '../core/units.js';
import { atOnce } from '../db/at-once.js';
import type { WriteOptions } from '../db/connection.js';
import { NOW } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import { lockFreeReferences } from '../store/reference-locks.js';
import { messageIds, releaseReferences, updateReferences, type Reference } from '../store/references.js';
import type { SubscriptionSettings } from '../store/settings.js';
import { recordEvents } from '../store/tracking/events.js';
import { leaseLost, lockLeases, type LockedLeases } from './acknowledge.js';
import { leasesOf, type Delivery, type Ending, type Failure, type Lease } from './delivery.js';
import { errorText } from './error-text.js';
import { retryPolicy } from './policy.js';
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

function* fail(
  tx: Transaction,
  { holderId, messageId, settings, reference: leased }: Lease,
  reference: Reference,
  failure: Failure,
): Steps<void> {
  const attempts = Math.max(reference.attempts, leased.attempts + 1);
  if (attempts > reference.attempts)
    yield* updateReferences(tx, holderId, [messageId], sql`attempts = ${attempts}`);
  const wait = retryDelay(settings, attempts, failure);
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
export function* settle(tx: Transaction, endings: ReadonlyMap<Lease, Ending>): Steps<LockedLeases> {
  const locked = yield* lockLeases(tx, [...endings.keys()], (lease) => endings.get(lease)?.kind === 'done');
  const [done, notBegun]: [Reference[], Reference[]] = [[], []];
  for (const [lease, reference] of locked.held) {
    const ending = endings.get(lease);
    if (ending?.kind === 'done') done.push(reference);
    else if (ending?.kind === 'failed') yield* fail(tx, lease, reference, ending);
    else notBegun.push(lease.reference);
  }
  for (const alike of groupBy(notBegun, ({ holder_id, attempts }) => `${holder_id}/${attempts}`).values()) {
    const [{ holder_id, attempts }] = alike as [Reference];
    const untouched = sql`available_at = created_at, lease_token = 0, attempts = ${attempts}`;
    yield* updateReferences(tx, holder_id, messageIds(alike), untouched);
  }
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

export const nack = atOnce(function* (
  store: Context,
  deliveries: Delivery | Iterable<Delivery>,
  options: NackOptions,
): Steps<void> {
  const { error = 'The consumer gave no reason.' } = checkFields(options, 'The options', [
    'error',
    'delay',
    'connection',
  ]);
  const delay = optional(options.delay, 'delay', (value, what) => parseDuration(value, what, 0));
  const { leases, inMemory } = leasesOf(deliveries, store.key, options);
  const ending = failureOf(error, delay);
  for (const lease of inMemory) lease.end(ending);
  if (leases.length === 0) return;
  yield* awaited(store.write(options, (tx) => settle(tx, new Map(leases.map((lease) => [lease, ending])))));
  for (const lease of leases) lease.until = 0;
});

/** Starts the leases' durations anew, and returns those that have been lost. */
function* restartLeases(
  store: Context,
  leases: readonly Lease[],
  options: WriteOptions = {},
): Steps<Lease[]> {
  const { held, now } = yield* awaited(
    store.write(options, function* (tx) {
      // One that its last consumer failed, or that is suspended, is no longer this one's to work on.
      const locked = yield* lockLeases(tx, leases, (_, { lease_token }) => lease_token !== 0);
      const time = yield* readClock(tx);
      for (const [holderId, own] of groupBy(locked.held.keys(), (lease) => lease.holderId)) {
        for (const [token, alike] of groupBy(own, (lease) => lease.token)) {
          const [{ duration }] = alike as [Lease];
          yield* updateReferences(
            tx,
            holderId,
            alike.map((lease) => lease.messageId),
            sql`available_at = ${time + duration}, lease_token = ${token}`,
          );
        }
      }
      return { held: locked.held, now: time };
    }),
  );
  // A caller's transaction may yet roll back.
  if (options.connection === undefined) for (const lease of held.keys()) lease.until = now + lease.duration;
  return leases.filter((lease) => !held.has(lease));
}

export const renewLeases = atOnce(restartLeases);

export const renew = atOnce(function* (
  store: Context,
  deliveries: Delivery | Iterable<Delivery>,
  options: WriteOptions,
): Steps<void> {
  const { leases } = leasesOf(deliveries, store.key, checkFields(options, 'The options', ['connection']));
  const lost = yield* restartLeases(store, leases, options);
  if (lost.length > 0) throw leaseLost(lost, 'Any others were renewed.');
});
