import { HAS_BLOCKED_QUEUE } from '../collector/acknowledged.js';
import { chunked } from '../core/collections.js';
import { backoff, SECOND } from '../core/time.js';
import { WakeSignal } from '../core/wake-signal.js';
import * as column from '../db/columns.js';
import { NOW, onIndex } from '../db/dialect.js';
import { outsideHandler } from '../db/handler-transactions.js';
import { list, NOTHING, sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { anyArrival } from '../store/arrivals.js';
import type { Context } from '../store/context.js';
import { HAS_WAKES } from '../store/ordering/heads.js';
import { LOOK_BACK, QueueScans } from './queue-scans.js';

/** MariaDB makes a table of a list of 1,000 values. */
const NAMES_PER_READ = 900;
const REST_AFTER_FAILURE = 5 * SECOND;

export const DEFAULT_POLL_INTERVAL = 40;
const LONGEST_PAUSE = 250;

/** Work that is there but cannot be taken, since another has locked it, is looked at less and less often. */
export function pauseAfter(emptyLooks: number): number {
  return emptyLooks > 1 ? backoff(emptyLooks - 1, 10, LONGEST_PAUSE) : 0;
}

interface Waiter {
  readonly subscription: string;
  /** The longest time between two looks, and the time before the first, in milliseconds. */
  readonly interval: number;
  readonly after: number;
  wake(failure?: unknown): void;
}

/** Those of the subscriptions that exist and have nothing to deliver, and whether anything has arrived. */
function* readIdle(
  tx: Transaction,
  names: readonly string[],
  lookBack?: number,
): Steps<{ idle: Set<string>; hasArrivals: boolean }> {
  const found = { idle: new Set<string>(), hasArrivals: false };
  const since = lookBack === undefined ? NOTHING : sql`AND r.available_at >= ${NOW} - ${lookBack}`;
  for (const batch of chunked(names, NAMES_PER_READ)) {
    const rows = yield* tx.rows(
      { name: column.text, is_idle: column.flag, has_arrivals: column.flag },
      sql`SELECT h.name, ${anyArrival(tx)} AS has_arrivals, h.paused = 1 OR h.replaying = 1 OR NOT (
            (SELECT r.holder_id FROM ${onIndex('spoolgc_refs', 'spoolgc_refs_by_holder', 'r')}
              WHERE r.holder_id = h.id AND r.state = 'queued' AND r.available_at <= ${NOW} ${since} LIMIT 1) IS NOT NULL
            OR ${HAS_WAKES} OR ${HAS_BLOCKED_QUEUE}) AS is_idle
          FROM ${onIndex('spoolgc_holders', 'spoolgc_holders_by_name', 'h')}
          WHERE h.live_name IN (${list(batch)}) AND h.kind = 'subscription'`,
    );
    for (const { name, is_idle } of rows) if (is_idle) found.idle.add(name);
    found.hasArrivals ||= rows[0]?.has_arrivals ?? false;
  }
  return found;
}

/** Looks for work for all the idle workers of a store, with one statement. */
export class Poller {
  private static readonly all = new WeakMap<Context, Poller>();
  /** With each, the time from which it is looked for. */
  private readonly waiters = new Map<Waiter, number>();
  private readonly wakeSignal = new WakeSignal();
  private isRunning = false;
  private lookAt = Infinity;
  private routeAt = 0;

  private readonly scans: QueueScans;

  private constructor(private readonly store: Context) {
    this.scans = new QueueScans(store);
  }

  static of(store: Context): Poller {
    const poller = Poller.all.get(store) ?? new Poller(store);
    Poller.all.set(store, poller);
    return poller;
  }

  /** Returns the function that ends the waiting. */
  awaitWork(waiter: Waiter): () => void {
    this.waiters.set(waiter, performance.now() + waiter.after);
    if (performance.now() + waiter.interval < this.lookAt) this.wakeSignal.ring();
    if (!this.isRunning) void outsideHandler(() => this.run());
    return () => {
      this.waiters.delete(waiter);
      if (this.waiters.size === 0) this.wakeSignal.ring();
    };
  }

  private async run(): Promise<void> {
    this.isRunning = true;
    for (let lookedAt = performance.now(); this.waiters.size > 0;) {
      this.wakeSignal.reset();
      this.lookAt =
        lookedAt +
        [...this.waiters.keys()].reduce((least, { interval }) => Math.min(least, interval), Infinity);
      await this.wakeSignal.sleep(this.lookAt - performance.now());
      if (this.wakeSignal.hasRung) continue;
      lookedAt = performance.now();
      await this.look([...this.waiters].flatMap(([waiter, from]) => (from <= lookedAt ? waiter : [])));
    }
    this.isRunning = false;
  }

  private async look(waiters: readonly Waiter[]): Promise<void> {
    if (waiters.length === 0) return;
    const names = [...new Set(waiters.map(({ subscription }) => subscription))];
    // After a failure, each worker meets it for itself, and reports it.
    const found = await this.store.db
      .read((tx) =>
        this.scans.maySkipFront ? readIdle(tx, names, LOOK_BACK) : this.scans.timed(readIdle(tx, names)),
      )
      .catch(() => undefined);
    for (const waiter of waiters)
      if (!found?.idle.has(waiter.subscription) && this.waiters.has(waiter)) waiter.wake();
    if (found?.hasArrivals && performance.now() >= this.routeAt) void this.route();
  }

  private async route(): Promise<void> {
    this.routeAt = Infinity;
    try {
      await this.store.bookkeeping.catchUp();
      this.routeAt = 0;
    } catch (error) {
      this.routeAt = performance.now() + REST_AFTER_FAILURE;
      const [first] = this.waiters.keys();
      first?.wake(error);
    }
  }
}
