import { KiB } from '../core/limits.js';
import { SECOND } from '../core/time.js';
import { Context } from '../store/context.js';
import type { Reference } from '../store/references.js';
import type { SubscriptionSettings } from '../store/settings.js';
import type { Delivery } from './delivery.js';
import { retryPolicy } from './policy.js';

/** A worker takes as many ahead as its handlers get through in this time, in milliseconds. */
const HORIZON = 100;
const MOST_AHEAD = 120;
/** Then they go back, so that a slow handler keeps none from idle workers. */
const LONGEST_WAIT = 250;
/** An attempt that has run for this long is counted in the database. */
const COUNT_AFTER = 50;
const LARGEST_AHEAD = 64 * KiB;

export const SHORTEST_LEASE_AHEAD = 2 * SECOND;

/**
 * Whether a delivery may be leased before a handler is free. If its process dies, its attempt may go uncounted. So
 * this is never one whose lease has run out before, and never the last attempt.
 */
export function mayWait(reference: Reference, settings: SubscriptionSettings, now: number): boolean {
  const { lease_token, attempts, size, expires_at = Infinity } = reference;
  const hasAttemptToSpare = attempts + 1 < retryPolicy(settings).attempts;
  return (
    lease_token === 0 && hasAttemptToSpare && size <= LARGEST_AHEAD && expires_at > now + SHORTEST_LEASE_AHEAD
  );
}

/** The deliveries that a worker has taken ahead, and how many more its handlers' speed allows. */
export class Lookahead {
  private waiting: Delivery[] = [];
  private routingVersion = 0;
  private lastTaken = 0;
  /** Of a handler, lately, in milliseconds. */
  private duration: number | undefined;
  private readonly beganAt = new Map<Delivery, number>();
  /** In the order in which they began. */
  private readonly uncounted = new Set<Delivery>();

  get size(): number {
    return this.waiting.length;
  }

  get isIdle(): boolean {
    return this.waiting.length + this.uncounted.size === 0;
  }

  /** When, by `performance.now()`, some have to be given back or counted. */
  get lookAt(): number {
    const [uncounted] = this.uncounted;
    const beganAt = (uncounted && this.beganAt.get(uncounted)) ?? Infinity;
    return Math.min(this.staleAt, beganAt + COUNT_AFTER);
  }

  private get staleAt(): number {
    return (this.waiting[0]?.lease.askedAt ?? Infinity) + LONGEST_WAIT;
  }

  /** It grows by doubling, so that a few quick messages do not decide. */
  wanted(concurrency: number): number {
    const affordable = concurrency * Math.floor(HORIZON / (this.duration ?? Infinity));
    this.routingVersion = this.size > 0 ? this.routingVersion : Context.routingVersion;
    return Math.min(MOST_AHEAD, 2 * this.lastTaken + 1, affordable);
  }

  add(deliveries: readonly Delivery[]): void {
    this.waiting.push(...deliveries);
    this.lastTaken = deliveries.length;
  }

  take(count: number): Delivery[] {
    return this.waiting.splice(0, count);
  }

  /** All, if they have waited too long, or this process has paused or changed a subscription. */
  takeBack(isStopping: boolean): Delivery[] {
    const isOutdated = this.routingVersion !== Context.routingVersion || performance.now() >= this.staleAt;
    if (!(isStopping || isOutdated) || this.size === 0) return [];
    this.lastTaken = 0;
    return this.take(Infinity);
  }

  takeUncounted(): Delivery[] {
    const due = [...this.uncounted].filter(
      (one) => (this.beganAt.get(one) ?? 0) + COUNT_AFTER <= performance.now(),
    );
    for (const delivery of due) this.uncounted.delete(delivery);
    return due;
  }

  begun(delivery: Delivery): void {
    this.beganAt.set(delivery, performance.now());
    if (!delivery.lease.isCounted) this.uncounted.add(delivery);
  }

  ended(delivery: Delivery): void {
    const duration = Math.max(0.01, performance.now() - (this.beganAt.get(delivery) ?? 0));
    this.duration = 0.7 * (this.duration ?? duration) + 0.3 * duration;
    this.beganAt.delete(delivery);
    this.uncounted.delete(delivery);
  }
}
