import { hasCode } from '../core/errors.js';
import { sleep } from '../core/time.js';
import type { Database, Operation } from '../db/database.js';
import { Pace } from './pace.js';

export type StopCause = 'locked' | 'aborted';

/** Why some of the work was left for later. */
export interface Shortfall {
  stoppedBy: StopCause;
  reason: string;
}

export interface RunOptions {
  /** Ends the run after the current batch. */
  signal?: AbortSignal | undefined;
  /** Wait a little for rows that others have locked, instead of leaving them to the next run. */
  waitsForLocks?: boolean;
  /** How many batches may run at once on MySQL. */
  lanes?: number;
  pace?: Pace;
  /** Called after each batch that committed. */
  onBatch?: (() => void) | undefined;
}

/** How long a batch waits for SQLite's one write lock, in milliseconds. */
const FILE_PATIENCE = 5_000;

/** One go at collecting: its batches, its pace, and whether it got everything done. */
export class Run {
  readonly pace: Pace;
  readonly waitsForLocks: boolean;
  readonly lanes: number;
  shortfall: Shortfall | undefined;
  private halted = false;

  constructor(
    readonly db: Database,
    private readonly options: RunOptions = {},
  ) {
    this.pace = options.pace ?? new Pace();
    this.waitsForLocks = options.waitsForLocks ?? false;
    this.lanes = db.engine === 'mysql' ? (options.lanes ?? 1) : 1;
  }

  isOver(): boolean {
    if (!this.halted && this.options.signal?.aborted) this.halt('aborted', 'It was asked to stop.');
    return this.halted;
  }

  /** Records that some rows were left, and lets the run go on with the others. */
  leftLocked(what: string): void {
    this.shortfall ??= { stoppedBy: 'locked', reason: `Another transaction has locked ${what}.` };
  }

  /**
   * One transaction, which sizes itself by `pace`. Undefined if it was not done: the run is over, or a lock
   * that it could not skip is in its way.
   */
  async batch<T>(operation: Operation<T>): Promise<T | undefined> {
    const isFile = this.db.engine === 'sqlite';
    while (!this.isOver()) {
      const start = performance.now();
      try {
        const result = await this.db.transaction(operation, { patience: isFile ? FILE_PATIENCE : 0 });
        this.pace.succeeded();
        this.options.onBatch?.();
        // SQLite has no queue for its lock: other writers get in only while it is free.
        if (isFile) await sleep(Math.min(5, (performance.now() - start) / 10));
        return result;
      } catch (error) {
        if (hasCode(error, 'LOCK_TIMEOUT')) {
          if (isFile) this.halt('locked', 'Another connection keeps the file locked for writing.');
          else this.pace.shrink();
          return undefined;
        }
        if (!hasCode(error, 'TRANSACTION_TOO_LARGE') || !this.pace.shrink()) throw error;
      }
    }
    return undefined;
  }

  private halt(stoppedBy: StopCause, reason: string): void {
    this.halted = true;
    this.shortfall = { stoppedBy, reason };
  }
}
