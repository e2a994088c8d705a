import { setImmediate } from 'node:timers/promises';
import { PermanentFailure } from '../core/permanent-failure.js';
import { Aborter } from './aborter.js';
import { Delivery } from './delivery.js';
import { retryPolicy } from './policy.js';
import { isSuspect } from './suspects.js';

/** One delivery's attempt, while it waits for its batch and runs in it. */
interface Entry {
  readonly delivery: Delivery;
  readonly aborter: Aborter;
  begun(): void;
  resolve(isAcknowledged: boolean): void;
  reject(error: unknown): void;
}

/** Runs the handler, and calls `begun` just before. Says whether it has acknowledged the deliveries itself. */
export type RunBatch = (deliveries: Delivery[], aborter: Aborter, begun: () => void) => Promise<boolean>;

interface Batching {
  readonly size: number;
  /** Milliseconds. */
  readonly wait: number;
  readonly concurrency: number;
  readonly renewsLeases: boolean;
}

/** When so many of a batch have failed alone and none has succeeded, the fault is hardly theirs. */
const FAILURES_OF_AN_OUTAGE = 8;

const attemptsOf = ({ delivery }: Entry) => retryPolicy(delivery.settings).attempts;
const isLastAttempt = (entry: Entry) => entry.delivery.attempt >= attemptsOf(entry);

/** It may be what killed a process, and must not take a batch with it again. */
function runsAlone(entry: Entry): boolean {
  return !entry.delivery.inMemory && isSuspect(entry.delivery.lease.reference, attemptsOf(entry));
}

/** Gathers a worker's attempts into batches. A batch that fails is halved, until each bad message has failed alone. */
export class Batcher {
  private readonly waiting: (Entry & { readonly since: number })[] = [];
  private running = 0;
  private isHurried = false;
  private isAboutToBegin = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly batching: Batching,
    private readonly runBatch: RunBatch,
  ) {}

  add(entry: Entry): void {
    this.waiting.push({ ...entry, since: performance.now() });
    if (this.waiting.length === 1 || this.waiting.length >= this.batching.size) this.schedule();
  }

  hurry(): void {
    this.isHurried = true;
    this.schedule();
  }

  /** Never at once, so that the deliveries of one claim are all there. */
  private schedule(): void {
    const { size, wait, concurrency, renewsLeases } = this.batching;
    const [first] = this.waiting;
    clearTimeout(this.timer);
    if (!first || this.isAboutToBegin || this.running >= concurrency) return;
    const isDue = this.isHurried || this.waiting.length >= size || runsAlone(first);
    // A lease that ran out here would be claimed again, and use up attempts that no handler saw.
    const longest = renewsLeases ? wait : Math.min(wait, first.delivery.lease.duration / 2);
    const left = isDue ? 0 : first.since + longest - performance.now();
    this.isAboutToBegin = left <= 0;
    // A timer would cost a millisecond a batch, and under a test's fake timers would never fire.
    if (this.isAboutToBegin) void setImmediate().then(() => this.begin());
    else this.timer = setTimeout(() => void this.begin(), left);
  }

  private async begin(): Promise<void> {
    this.isAboutToBegin = false;
    const suspect = this.waiting.findIndex(runsAlone);
    const batch = suspect >= 0 ? this.waiting.splice(suspect, 1) : this.waiting.splice(0, this.batching.size);
    this.running++;
    this.schedule();
    await this.runAll(batch);
    this.running--;
    this.schedule();
  }

  private async runAll(batch: Entry[]): Promise<void> {
    const pieces = [batch];
    let [loneFailures, hasSucceeded, error] = [0, false, undefined as unknown];
    for (let piece = pieces.pop(); piece; piece = pieces.pop()) {
      const isOutage = !hasSucceeded && loneFailures >= FAILURES_OF_AN_OUTAGE;
      // None is suspended for what others did, so a last attempt is always made.
      const isSpared = (entry: Entry) => entry.aborter.reason ?? (isOutage && !isLastAttempt(entry));
      for (const entry of piece.filter(isSpared)) entry.reject(entry.aborter.reason ?? error);
      const entries = piece.filter((entry) => !isSpared(entry));
      if (entries.length === 0) continue;
      const outcome = await this.runOnce(entries);
      if ('isAcknowledged' in outcome) {
        hasSucceeded = true;
        for (const entry of entries) entry.resolve(outcome.isAcknowledged);
      } else if (entries.length > 1 && outcome.hasBegun) {
        const half = Math.ceil(entries.length / 2);
        pieces.push(entries.slice(half), entries.slice(0, half));
      } else {
        for (const entry of entries) entry.reject(outcome.error);
        if (!(outcome.error instanceof PermanentFailure))
          [loneFailures, error] = [loneFailures + 1, outcome.error];
      }
    }
  }

  private async runOnce(
    entries: readonly Entry[],
  ): Promise<{ isAcknowledged: boolean } | { error: unknown; hasBegun: boolean }> {
    const aborter = new Aborter();
    for (const entry of entries) entry.aborter.onAbort = (reason) => aborter.abort(reason);
    let hasBegun = false;
    try {
      const isAcknowledged = await this.runBatch(
        entries.map(({ delivery }) => delivery),
        aborter,
        () => {
          hasBegun = true;
          for (const entry of entries) entry.begun();
        },
      );
      return { isAcknowledged };
    } catch (error) {
      return { error, hasBegun };
    }
  }
}
