import { Run } from '../batch/run.js';
import { releaseAcknowledged } from '../collector/acknowledged.js';
import { foldUsage } from '../collector/fold-usage.js';
import { SECOND, settlesWithin } from '../core/time.js';
import { holdsWriteLock, outsideHandler } from '../db/handler-transactions.js';
import type { Borrowed } from '../db/joining.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { Bookkeeping } from '../store/bookkeeping.js';
import type { Context } from '../store/context.js';
import { BackgroundTask } from './background-task.js';
import { Router, routeWithin } from './router.js';

/** How long arrivals wait for company, in milliseconds. Workers that are idle look for them by themselves. */
const ARRIVALS_DELAY = 100;
const RELEASES_DELAY = 250;
/** How long a reader waits for the bookkeeping. */
const READER_PATIENCE = 5 * SECOND;
const CLOSE_PATIENCE = 3 * SECOND;
const TRANSACTIONS_PER_FOLD = 500;

/** Does the bookkeeping that this process's calls put off, and those of any other when it needs them. */
export class Bookkeeper implements Bookkeeping {
  private readonly router: Router;
  private readonly arrivals: BackgroundTask;
  private readonly releases: BackgroundTask;
  private readonly folding: BackgroundTask;
  /** The subscriptions in which this process has acknowledged lately. */
  private readonly releasing = new Set<number>();
  private logged = 0;
  private readonly hurry = () => this.arrivals.hurry();

  constructor(private readonly store: Context) {
    const { db } = store;
    this.router = new Router(store);
    this.arrivals = new BackgroundTask(
      () => ARRIVALS_DELAY,
      () => this.router.run(),
    );
    this.releases = new BackgroundTask(
      // Each look steps over all the marks that an open snapshot still keeps.
      (tookLast) =>
        Math.max(RELEASES_DELAY, db.engine.keepsDeadRows ? Math.min(10 * tookLast, 2 * SECOND) : 0),
      async () => (await releaseAcknowledged(new Run(db), [...this.releasing])) > 0,
      () => this.releasing.clear(),
    );
    this.folding = new BackgroundTask(
      () => 0,
      () => foldUsage(new Run(db), { keepsOldest: true }).then(() => false),
    );
  }

  get failure(): Error | undefined {
    return this.router.stuck[0]?.failure;
  }

  async catchUp(topic?: string): Promise<void> {
    // A handler that has SQLite's write lock would wait for itself.
    if (holdsWriteLock(this.store.db.name)) return;
    await this.arrivals.run();
    const stuck = this.router.stuck.find(({ arrival }) => arrival.topic === topic);
    if (stuck) throw stuck.failure;
  }

  async awaitReplays(): Promise<void> {
    const { replays } = this.router;
    if (replays.size > 0) await settlesWithin(Promise.all(replays.values()), READER_PATIENCE);
  }

  async tryCatchUp(): Promise<void> {
    const { db } = this.store;
    if (holdsWriteLock(db.name)) return;
    await settlesWithin(
      this.arrivals.run().then(() => this.awaitReplays()),
      READER_PATIENCE,
    );
    await settlesWithin(releaseAcknowledged(new Run(db)), SECOND);
  }

  catchUpWithin(tx: Transaction): Steps<void> {
    return routeWithin(this.store, tx);
  }

  expectArrivals(on?: Borrowed): void {
    on?.onEnd?.(this.hurry);
    outsideHandler(() => this.arrivals.expect());
  }

  expectReleases(holderId: number): void {
    this.releasing.add(holderId);
    outsideHandler(() => this.releases.expect());
  }

  noteLogged(): void {
    if (++this.logged % TRANSACTIONS_PER_FOLD === 0) outsideHandler(() => this.folding.expect());
  }

  /** What it does not get to is left for whoever needs it. */
  async close(): Promise<void> {
    this.folding.cancel();
    await settlesWithin(
      Promise.allSettled([this.arrivals.finish().then(() => this.awaitReplays()), this.releases.finish()]),
      CLOSE_PATIENCE,
    );
  }
}
