import { EventEmitter } from 'node:events';
import { setImmediate } from 'node:timers/promises';
import { Alarm } from '../core/alarm.js';
import { emitError } from '../core/emit-error.js';
import { messageOf, quoted, SpoolgcError } from '../core/errors.js';
import { formatId } from '../core/ids.js';
import { backoff, letOthersRun, SECOND, settlesWithin, sleep } from '../core/time.js';
import { counted, formatDuration } from '../core/units.js';
import { leaseLost } from './acknowledge.js';
import { Cancellation } from './cancellation.js';
import type { Delivery, Ending } from './delivery.js';
import { LeaseKeeper } from './lease-keeper.js';
import { failureOf, retryDelay } from './settle.js';
import type { Source } from './source.js';
import { LEASE_RAN_OUT } from './suspend.js';

/** @internal */
export interface WorkerPlan {
  readonly subscription: string;
  readonly source: Source;
  readonly concurrency: number;
  readonly pollInterval: number;
  readonly stopTimeout: number;
  /** False where no other consumer can take a delivery while its handler runs. */
  readonly renewsLeases: boolean;
  /** Runs the handler, and calls `begun` just before. Says whether it has acknowledged the delivery itself. */
  attempt(delivery: Delivery, cancellation: Cancellation, begun: () => void): Promise<boolean>;
  cleanUp(): Promise<void>;
}

interface Attempt {
  readonly delivery: Delivery;
  readonly cancellation: Cancellation;
  hasBegun: boolean;
}

const FIRST_POLL = 10;
const SEE_SUSPENDED = 'See `spoolgc suspended list`.';
/** How long `stop` waits for the database, once the handlers have finished. */
const SETTLE_GRACE = 4 * SECOND;

/**
 * Runs a handler for each delivery of a subscription.
 *
 * It takes only as many deliveries as it can begin at once. So the attempt that the database counts at
 * that moment is one that really ran, even if this process is killed.
 */
export class Worker extends EventEmitter<{ error: [error: unknown, delivery?: Delivery] }> {
  readonly #plan: WorkerPlan;
  readonly #leases: LeaseKeeper;
  readonly #running = new Map<Promise<void>, Attempt>();
  readonly #loop: Promise<void>;
  #ended = new Map<Delivery, Ending>();
  readonly #alarm = new Alarm();
  #wasInMemory = false;
  #state: 'working' | 'stopping' | 'stopped' = 'working';
  #failures = 0;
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
    this.#wake();
    if (!(await settlesWithin(Promise.all(this.#running.keys()), stopTimeout))) {
      const abandoned = new SpoolgcError(
        'LEASE_LOST',
        `The worker stopped, and ${counted(this.#running.size, 'handler')} had not finished after ${formatDuration(stopTimeout)}.`,
        'Their messages are delivered again once their leases run out.',
      );
      this.#report(abandoned);
      for (const { delivery, cancellation, hasBegun } of this.#running.values()) {
        cancellation.abort(abandoned);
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
    this.#alarm.ring();
  }

  #hasWork(): boolean {
    return (
      this.#state === 'working' || (this.#state === 'stopping' && this.#running.size + this.#ended.size > 0)
    );
  }

  async #work(): Promise<void> {
    for (let idlePolls = 0; ;) {
      // The pause lets the caller attach listeners, and handlers that end together share a transaction.
      await (this.#wasInMemory ? letOthersRun() : setImmediate());
      if (!this.#hasWork()) return;
      this.#alarm.reset();
      const wanted = this.#state === 'working' ? this.#plan.concurrency - this.#running.size : 0;
      const more = wanted + this.#ended.size > 0 && (await this.#exchange(wanted));
      if (this.#failures > 0) await this.#backOff();
      else if (!more && this.#hasWork()) await this.#idle(++idlePolls);
      if (more || this.#alarm.hasRung) idlePolls = 0;
    }
  }

  #idle(polls: number): Promise<void> {
    const { pollInterval, concurrency } = this.#plan;
    // Messages in memory have no lease to keep, and the next turn comes when a handler ends.
    if (this.#wasInMemory && this.#running.size >= concurrency) return this.#alarm.rung();
    return this.#alarm.sleep(Math.min(pollInterval, backoff(polls, FIRST_POLL, pollInterval)));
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
    const asked = performance.now();
    try {
      const {
        taken,
        more,
        lost,
        wornOut = [],
        wasInMemory = false,
      } = await this.#plan.source.exchange(ended, wanted);
      this.#wasInMemory = wasInMemory;
      const couldNotBegin = [...ended.values()].some(({ kind }) => kind === 'not begun');
      this.#failures = couldNotBegin && this.#state === 'working' ? this.#failures + 1 : 0;
      for (const delivery of ended.keys()) this.#leases.forget(delivery);
      for (const delivery of lost)
        this.#report(leaseLost([delivery.lease], 'Its outcome was not recorded.'), delivery);
      for (const id of wornOut)
        this.#report(
          new SpoolgcError('LEASE_LOST', this.#suspension(formatId(id), LEASE_RAN_OUT), SEE_SUSPENDED),
        );
      for (const delivery of taken) this.#begin(delivery, asked);
      return more;
    } catch (error) {
      this.#ended = new Map([...ended, ...this.#ended]);
      this.#failures++;
      this.#report(error);
      return false;
    }
  }

  #begin(delivery: Delivery, leasedAt: number): void {
    if (this.#state !== 'working') {
      this.#ended.set(delivery, { kind: 'not begun' });
      this.#wake();
      return;
    }
    const attempt = { delivery, cancellation: new Cancellation(), hasBegun: false };
    if (this.#plan.renewsLeases && !delivery.inMemory)
      this.#leases.keep(delivery, attempt.cancellation, leasedAt);
    const finished = this.#run(attempt).then((ending) => {
      const wasAbandoned = !this.#running.delete(finished);
      if (ending && !wasAbandoned) this.#ended.set(delivery, ending);
      else this.#leases.forget(delivery);
      this.#wake();
    });
    this.#running.set(finished, attempt);
  }

  /** Undefined if nothing is left to settle. */
  async #run(attempt: Attempt): Promise<Ending | undefined> {
    const { delivery, cancellation } = attempt;
    try {
      const isAcknowledged = await this.#plan.attempt(
        delivery,
        cancellation,
        () => (attempt.hasBegun = true),
      );
      if (isAcknowledged) this.#plan.source.acknowledged?.(delivery);
      return isAcknowledged ? undefined : { kind: 'done' };
    } catch (error) {
      if (!attempt.hasBegun) {
        this.#report(error);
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
