import { EventEmitter } from 'node:events';
import { setImmediate } from 'node:timers/promises';
import { emitError } from '../core/emit-error.js';
import { messageOf, quoted, SpoolgcError } from '../core/errors.js';
import { formatId } from '../core/ids.js';
import { backoff, letOthersRun, LONGEST_TIMER, SECOND, settlesWithin, sleep } from '../core/time.js';
import { counted, formatDuration } from '../core/units.js';
import { WakeSignal } from '../core/wake-signal.js';
import { Aborter } from './aborter.js';
import { leaseLost } from './acknowledge.js';
import type { Delivery, Ending } from './delivery.js';
import { LeaseKeeper } from './lease-keeper.js';
import { Lookahead } from './lookahead.js';
import { pauseAfter } from './poller.js';
import { failureOf, retryDelay } from './settle.js';
import type { Source } from './source.js';
import { LEASE_RAN_OUT } from './suspend.js';

/** @internal */
export interface WorkerPlan {
  readonly subscription: string;
  readonly source: Source;
  readonly concurrency: number;
  /** Whether it may take deliveries before a handler is free. */
  readonly looksAhead: boolean;
  /** Calls `wake` once the database may have work, but not for `after` ms. Returns the function that ends this. */
  awaitWork(after: number, wake: (failure?: unknown) => void): () => void;
  readonly stopTimeout: number;
  /** False where no other consumer can take a delivery while its handler runs. */
  readonly renewsLeases: boolean;
  /** Runs the handler, and calls `begun` just before. Says whether it has acknowledged the delivery itself. */
  attempt(delivery: Delivery, aborter: Aborter, begun: () => void): Promise<boolean>;
  /** Set if attempts wait for one another to make a batch. It is called when no more will come. */
  readonly hurry?: () => void;
  cleanUp(): Promise<void>;
}

interface Attempt {
  readonly delivery: Delivery;
  readonly aborter: Aborter;
  hasBegun: boolean;
}

/** How long an acknowledgement waits for others, in milliseconds. */
const SETTLE_DELAY = 5;
const SEE_SUSPENDED = 'See `spoolgc suspended list`.';
/** How long `stop` waits for the database, once the handlers have finished. */
const SETTLE_GRACE = 4 * SECOND;

/** Runs a handler for each delivery of a subscription. */
export class Worker extends EventEmitter<{ error: [error: unknown, delivery?: Delivery] }> {
  readonly #plan: WorkerPlan;
  readonly #leases: LeaseKeeper;
  readonly #running = new Map<Promise<void>, Attempt>();
  readonly #loop: Promise<void>;
  #ended = new Map<Delivery, Ending>();
  #firstEndedAt = 0;
  readonly #ahead = new Lookahead();
  readonly #wakeSignal = new WakeSignal();
  #wasInMemory = false;
  #state: 'working' | 'stopping' | 'stopped' = 'working';
  #failures = 0;
  #couldNotBegin = false;
  #stopped: Promise<void> | undefined;

  /** @internal */
  constructor(plan: WorkerPlan) {
    super();
    this.#plan = plan;
    this.#leases = new LeaseKeeper(plan.source, (error) => {
      this.#report(error);
    });
    const unwatch = plan.source.watch(() => {
      this.#wake();
    });
    this.#loop = this.#work().finally(unwatch);
  }

  /** Takes no more deliveries, waits up to `stopTimeout` for the running handlers, and settles their messages. */
  stop(): Promise<void> {
    return (this.#stopped ??= this.#windDown());
  }

  async #windDown(): Promise<void> {
    const { stopTimeout } = this.#plan;
    this.#state = 'stopping';
    this.#plan.hurry?.();
    this.#wake();
    if (!(await settlesWithin(Promise.all(this.#running.keys()), stopTimeout))) {
      const abandoned = new SpoolgcError(
        'LEASE_LOST',
        `The worker stopped, and ${counted(this.#running.size, 'handler')} had not finished after ${formatDuration(stopTimeout)}.`,
        'Their messages are delivered again once their leases run out.',
      );
      this.#report(abandoned);
      for (const { delivery, aborter, hasBegun } of this.#running.values()) {
        aborter.abort(abandoned);
        if (!hasBegun) this.#ended.set(delivery, { kind: 'not begun' });
      }
      this.#running.clear();
      this.#wake();
    }
    if (!(await settlesWithin(this.#loop, SETTLE_GRACE))) {
      const hint = 'Messages that were not acknowledged are delivered again.';
      this.#report(
        new SpoolgcError('UNREACHABLE', 'The worker stopped without an answer from the database.', hint),
      );
    }
    this.#state = 'stopped';
    this.#wake();
    this.#leases.stop();
    await this.#plan.source.close?.();
    await this.#plan.cleanUp();
  }

  #wake(): void {
    this.#wakeSignal.ring();
  }

  #hasWork(): boolean {
    const unsettled = this.#running.size + this.#ended.size + this.#ahead.size;
    return this.#state === 'working' || (this.#state === 'stopping' && unsettled > 0);
  }

  get #freeHandlers(): number {
    return this.#state === 'working' ? this.#plan.concurrency - this.#running.size : 0;
  }

  async #work(): Promise<void> {
    for (let emptyLooks = 0; ;) {
      // The pause lets the caller attach listeners, and handlers that end together share a transaction.
      await (this.#wasInMemory ? letOthersRun() : setImmediate());
      if (!this.#hasWork()) return;
      this.#wakeSignal.reset();
      if (!this.#ahead.isIdle) this.#beginAhead();
      const wanted = this.#freeHandlers;
      const more = (wanted > 0 || performance.now() >= this.#settleAt) && (await this.#exchange(wanted));
      if (this.#running.size > 0) emptyLooks = 0;
      if (this.#failures > 0) await this.#backOff();
      else if (!more && this.#hasWork()) await this.#idle(emptyLooks++);
    }
  }

  /** Begins what was taken ahead, or gives it back if it has waited too long. */
  #beginAhead(): void {
    for (const delivery of this.#ahead.takeBack(this.#state !== 'working'))
      this.#end(delivery, { kind: 'not begun' });
    for (const delivery of this.#ahead.take(this.#freeHandlers)) this.#begin(delivery);
    const uncounted = this.#ahead.takeUncounted();
    // If this fails, the attempt is counted when it fails in turn, or not at all.
    if (uncounted.length > 0 && this.#plan.renewsLeases)
      this.#plan.source.count(uncounted).catch(() => undefined);
  }

  /** When the endings must go to the source. They wait for company only while there is more to begin. */
  get #settleAt(): number {
    if (this.#ended.size === 0) return Infinity;
    return this.#ahead.size > 0 ? this.#firstEndedAt + SETTLE_DELAY : 0;
  }

  #end(delivery: Delivery, ending: Ending): void {
    if (this.#ended.size === 0) this.#firstEndedAt = performance.now();
    this.#ended.set(delivery, ending);
  }

  async #idle(emptyLooks: number): Promise<void> {
    if (this.#wakeSignal.hasRung) return;
    const wake = (failure?: unknown) => {
      if (failure) this.#report(failure);
      this.#wake();
    };
    const cancel = this.#freeHandlers > 0 ? this.#plan.awaitWork(pauseAfter(emptyLooks), wake) : undefined;
    const wait = Math.min(this.#settleAt, this.#ahead.lookAt) - performance.now();
    // The timer keeps the process alive. Between messages in memory it would cost too much.
    await (this.#wasInMemory && wait === Infinity
      ? this.#wakeSignal.rung()
      : this.#wakeSignal.sleep(Math.min(wait, LONGEST_TIMER)));
    cancel?.();
  }

  /** Publishes do not cut this short, but stopping does. */
  async #backOff(): Promise<void> {
    const end = performance.now() + backoff(this.#failures, 100, 5 * SECOND);
    do await sleep(50);
    while (this.#state === 'working' && performance.now() < end);
  }

  /** Whether asking again at once may bring more. */
  async #exchange(wanted: number): Promise<boolean> {
    const ended = this.#ended;
    this.#ended = new Map();
    const { source, looksAhead, concurrency } = this.#plan;
    try {
      const {
        taken,
        more,
        lost,
        wornOut = [],
        wasInMemory = false,
      } = await source.exchange(ended, wanted, looksAhead ? this.#ahead.wanted(concurrency) : 0);
      this.#wasInMemory = wasInMemory;
      this.#failures = this.#couldNotBegin && this.#state === 'working' ? this.#failures + 1 : 0;
      this.#couldNotBegin = false;
      for (const delivery of ended.keys()) this.#leases.forget(delivery);
      for (const delivery of lost.filter(
        (one) => one.lease.isCounted || ended.get(one)?.kind !== 'not begun',
      ))
        this.#report(leaseLost([delivery.lease], 'Its outcome was not recorded.'), delivery);
      for (const id of wornOut)
        this.#report(
          new SpoolgcError('LEASE_LOST', this.#suspension(formatId(id), LEASE_RAN_OUT), SEE_SUSPENDED),
        );
      if (wanted > 0) this.#ahead.add(taken.slice(wanted));
      for (const delivery of taken.slice(0, wanted)) this.#begin(delivery);
      return more;
    } catch (error) {
      this.#ended = new Map([...ended, ...this.#ended]);
      this.#failures++;
      this.#report(error);
      return false;
    }
  }

  #begin(delivery: Delivery): void {
    if (this.#state !== 'working') {
      this.#end(delivery, { kind: 'not begun' });
      this.#wake();
      return;
    }
    const attempt = { delivery, aborter: new Aborter(), hasBegun: false };
    if (this.#plan.renewsLeases && !delivery.inMemory)
      this.#leases.keep(delivery, attempt.aborter, delivery.lease.askedAt);
    if (!delivery.inMemory) this.#ahead.begun(delivery);
    const finished = this.#run(attempt).then((ending) => {
      const wasAbandoned = !this.#running.delete(finished);
      if (!delivery.inMemory) this.#ahead.ended(delivery);
      if (ending && !wasAbandoned) this.#end(delivery, ending);
      else this.#leases.forget(delivery);
      this.#wake();
    });
    this.#running.set(finished, attempt);
  }

  /** Undefined if nothing is left to settle. */
  async #run(attempt: Attempt): Promise<Ending | undefined> {
    const { delivery, aborter } = attempt;
    try {
      const isAcknowledged = await this.#plan.attempt(delivery, aborter, () => (attempt.hasBegun = true));
      if (isAcknowledged) this.#plan.source.acknowledged?.(delivery);
      return isAcknowledged ? undefined : { kind: 'done' };
    } catch (error) {
      if (!attempt.hasBegun) {
        this.#report(error);
        this.#couldNotBegin = true;
        return { kind: 'not begun' };
      }
      const failure = failureOf(error);
      const isLast = retryDelay(delivery.settings, delivery.attempt, failure) === undefined;
      const warning = isLast ? `${this.#suspension(delivery.id, failure.error)} ${SEE_SUSPENDED}` : undefined;
      if (this.#state !== 'stopped') emitError(this, [error, delivery], warning);
      return failure;
    }
  }

  #suspension(id: string, why: string): string {
    return `Message ${id} is suspended for ${quoted(this.#plan.subscription)}: ${JSON.stringify(why)}`;
  }

  #report(error: unknown, delivery?: Delivery): void {
    if (this.#state === 'stopped') return;
    const deservesWarning = !delivery && this.#failures <= 1;
    const warning = `The worker of ${quoted(this.#plan.subscription)}: ${messageOf(error)}`;
    emitError(this, [error, delivery], deservesWarning ? warning : undefined);
  }
}
