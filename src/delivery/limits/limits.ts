import { checkCount, checkFields, optional } from '../../core/arguments.js';
import { groupBy } from '../../core/collections.js';
import { quoted, SpoolgcError } from '../../core/errors.js';
import { type Duration, parseDuration } from '../../core/units.js';
import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { type Holder, readHolders } from '../../store/holders.js';
import type { Reference } from '../../store/references.js';
import type { Limits } from '../../store/settings.js';
import type { Receipt } from '../receipt.js';
import { forgetGrants, lockAllowance, spendAllowance } from './rate.js';
import { forgetSlots, lockFreeSlots, lockOwnSlots, MOST_SLOTS, takeSlots } from './slots.js';

export interface LimitOptions {
  /** The most deliveries that are leased at once, across all processes. */
  concurrency?: number | undefined;
  /** The most deliveries, retries included, in any stretch of `per`, across all processes. */
  rate?: { deliveries: number; per: Duration } | undefined;
}

function checkRate(value: unknown, what: string): Limits['rate'] {
  const { deliveries, per } = checkFields(value as NonNullable<LimitOptions['rate']>, what, [
    'deliveries',
    'per',
  ]);
  return { deliveries: checkCount(deliveries, `${what}.deliveries`), per: parseDuration(per, `${what}.per`) };
}

export function checkLimits(value: unknown, what: string): Limits | undefined {
  const given = checkFields(value as LimitOptions, what, ['concurrency', 'rate']);
  const concurrency = optional(given.concurrency, `${what}.concurrency`, (count, name) =>
    checkCount(count, name, MOST_SLOTS),
  );
  const rate = optional(given.rate, `${what}.rate`, checkRate);
  return (concurrency ?? rate) === undefined ? undefined : { concurrency, rate };
}

/** What a subscription's limits allow one claim. */
export interface Permit {
  readonly deliveries: number;
  use(taken: readonly Reference[], token: number): Steps<void>;
}

/** Undefined if there is no limit. An activation's `maxReaders` is one more limit of concurrency. */
export function* askPermit(
  tx: Transaction,
  { id, name, settings }: Holder,
  wanted: number,
  maxReaders = Infinity,
): Steps<Permit | undefined> {
  const { concurrency = Infinity, rate } = settings.limits ?? {};
  const count = Math.min(concurrency, maxReaders);
  if (count === Infinity && !rate) return undefined;
  const allowed = rate ? Math.min(wanted, yield* lockAllowance(tx, id, rate)) : wanted;
  const slots = count < Infinity && allowed > 0 ? yield* lockFreeSlots(tx, name, count, allowed) : undefined;
  return {
    deliveries: Math.max(0, slots?.length ?? allowed),
    *use(taken, token) {
      if (slots) yield* takeSlots(tx, name, slots, taken, token);
      if (rate) yield* spendAllowance(tx, id, rate, taken.length);
    },
  };
}

/** Keeps claims from the slots of these leases. Returns those under a limit of concurrency whose slot it did not get. */
export function* lockSlotsOf(tx: Transaction, leases: readonly Receipt[]): Steps<Receipt[]> {
  let missed: Receipt[] = [];
  for (const [holderId, own] of groupBy(leases, (lease) => lease.holderId)) {
    const [holder] = yield* readHolders(tx, sql`h.id = ${holderId}`);
    if (holder?.settings.limits?.concurrency === undefined) continue;
    const kept = new Set(yield* lockOwnSlots(tx, holder.name, own));
    missed = missed.concat(own.filter((lease) => !kept.has(lease)));
  }
  return missed;
}

export function* forgetLimits(tx: Transaction, { id, name }: Holder): Steps<void> {
  yield* forgetGrants(tx, id);
  yield* forgetSlots(tx, name, id);
}

/** A rollback would undo the counting, and until the commit every other consumer would wait. */
export function refuseIfLimited({ name, settings }: Holder): void {
  if (!settings.limits) return;
  throw new SpoolgcError(
    'INVALID_CONNECTION',
    `Subscription ${quoted(name)} has limits, so it cannot be received from in your own transaction.`,
    'Receive without the connection and pass that to ack, or use a transactional worker.',
  );
}
