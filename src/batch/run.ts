import { hasCode } from '../core/errors.js';
import { sleep } from '../core/time.js';
import { spellDuration } from '../core/units.js';
import type { Database, Operation } from '../db/database.js';
import { BatchSize } from './batch-size.js';
import type { Throttle } from './throttle.js';

export type StopCause = 'locked' | 'aborted' | 'budget' | 'paused';

/** Why some of the work was left for later. */
export interface Shortfall {
  stoppedBy: StopCause;
  reason: string;
}

export interface RunOptions {
  /** Ends the run after the current batch. */
  signal?: AbortSignal | undefined;
  /** Milliseconds after which no new batch begins. */
  budget?: number | undefined;
  /** The most messages deleted in a second. */
  rate?: number | undefined;
  /** Wait a little for locked rows and for a pause to pass, instead of leaving the work to the next run. */
  waitsForLocks?: boolean;
  /** How many batches may run at once, where the engine has row locks. */
  lanes?: number;
  batchSize?: BatchSize;
  throttle?: Throttle | undefined;
  /** Called after each batch that committed. */
  onBatch?: (() => void) | undefined;
}

/** How long a batch waits for SQLite's one write lock, in milliseconds. */
const FILE_PATIENCE = 5_000;
/** Long enough for a writer that waits for that lock to try again. */
const FILE_REST = 5;
/** How long a run that waits does so for one pause. */
const PAUSE_PATIENCE = 60_000;
const PAUSE_POLL = 250;
const BATCHES_PER_SECOND_AT_A_RATE = 10;

/** One go at collecting: its batches, their size, and whether it got everything done. */
export class Run {
  readonly batchSize: BatchSize;
  readonly waitsForLocks: boolean;
  readonly lanes: number;
  /** The most messages that one batch may delete, for the rate to be even. */
  readonly mostDeleted: number;
  /** What it has deleted so far. */
  readonly purged = { messages: 0, bytes: 0 };
  shortfall: Shortfall | undefined;
  private readonly deadline: number;
  private notBefore = 0;
  private sinceRest = 0;
  private halted = false;

  constructor(
    readonly db: Database,
    private readonly options: RunOptions = {},
  ) {
    this.batchSize = options.batchSize ?? new BatchSize();
    this.waitsForLocks = options.waitsForLocks ?? false;
    this.lanes = !db.engine.hasOneWriter && options.rate === undefined ? (options.lanes ?? 1) : 1;
    this.mostDeleted = Math.ceil((options.rate ?? Infinity) / BATCHES_PER_SECOND_AT_A_RATE);
    this.deadline = performance.now() + (options.budget ?? Infinity);
  }

  isOver(): boolean {
    if (this.halted) return true;
    if (this.options.signal?.aborted) this.halt('aborted', 'It was asked to stop.');
    else if (performance.now() >= this.deadline) {
      this.halt('budget', `Its time budget of ${spellDuration(this.options.budget ?? 0)} is spent.`);
    }
    return this.halted;
  }

  /** Records that some rows were left, and lets the run go on with the others. */
  leftLocked(what: string): void {
    this.shortfall ??= { stoppedBy: 'locked', reason: `Another transaction has locked ${what}.` };
  }

  /** Counts a batch's work, and puts the next off for as long as the rate asks. */
  deleted(messages: number, bytes: number): void {
    this.purged.messages += messages;
    this.purged.bytes += bytes;
    this.notBefore += (1000 * messages) / (this.options.rate ?? Infinity);
  }

  /**
   * One transaction, which sizes itself by `batchSize`. Undefined if it was not done: the run is over, or a lock
   * that it could not skip is in its way.
   */
  async batch<T>(operation: Operation<T>): Promise<T | undefined> {
    const { hasOneWriter } = this.db.engine;
    while (await this.mayGoOn()) {
      const start = (this.notBefore = performance.now());
      try {
        const result = await this.db.transaction(operation, { patience: hasOneWriter ? FILE_PATIENCE : 0 });
        const ms = performance.now() - start;
        this.batchSize.succeeded(ms);
        this.options.onBatch?.();
        if (hasOneWriter) await this.rest(ms);
        return result;
      } catch (error) {
        if (hasCode(error, 'LOCK_TIMEOUT')) {
          if (hasOneWriter) this.halt('locked', 'Another connection keeps the file locked for writing.');
          else this.batchSize.shrink();
          return undefined;
        }
        if (!hasCode(error, 'TRANSACTION_TOO_LARGE') || !this.batchSize.shrink()) throw error;
      }
    }
    return undefined;
  }

  /**
   * SQLite has no queue for its lock: other processes get in only while it is free. It is during each checkpoint,
   * and this frees it before the batches have together kept it for longer than one may.
   */
  private async rest(worked: number): Promise<void> {
    this.sinceRest += worked;
    if (this.sinceRest + worked < this.batchSize.batchTime) return;
    this.sinceRest = 0;
    await sleep(FILE_REST);
  }

  private async mayGoOn(): Promise<boolean> {
    const { signal, throttle } = this.options;
    const early = Math.min(this.notBefore, this.deadline) - performance.now();
    if (early > 0) await sleep(early, signal);
    const givesUpAt = Math.min(this.deadline, performance.now() + (this.waitsForLocks ? PAUSE_PATIENCE : 0));
    while (!this.isOver()) {
      const pause = await throttle?.pause();
      if (!pause) return true;
      if (pause.isPassing && performance.now() + 2 * PAUSE_POLL < givesUpAt) await sleep(PAUSE_POLL, signal);
      else this.halt('paused', pause.reason);
    }
    return false;
  }

  private halt(stoppedBy: StopCause, reason: string): void {
    this.halted = true;
    this.shortfall = { stoppedBy, reason };
  }
}
