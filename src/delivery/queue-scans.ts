import type { Steps } from '../db/steps.js';
import { Context } from '../store/context.js';

// Beside a long transaction, some engines keep every delivery that is done at the front of its queue's index.
// Scans then begin near the last one that was found, and only now and then at the front, for those that came late.

/** In milliseconds. */
const SLOW_SCAN = 10;
/** One slow scan may only mean a busy machine. */
const SLOW_IN_A_ROW = 3;
const REST_PER_FULL_SCAN = 50;
/** How long before the last delivery that was found a scan begins, in milliseconds. */
export const LOOK_BACK = 500;

export class QueueScans {
  private static readonly all = new WeakMap<Context, Map<number, QueueScans>>();
  /** When the first delivery that a scan last found had become due. */
  lastFound = 0;
  private slow = 0;
  private nextFullAt = 0;

  constructor(private readonly store: Context) {}

  static of(store: Context, holderId: number): QueueScans {
    const byHolder = QueueScans.all.get(store) ?? new Map<number, QueueScans>();
    const scans = byHolder.get(holderId) ?? new QueueScans(store);
    QueueScans.all.set(store, byHolder.set(holderId, scans));
    return scans;
  }

  get maySkipFront(): boolean {
    return performance.now() < this.nextFullAt;
  }

  /** The next scan begins at the front. */
  rewind(): void {
    this.nextFullAt = 0;
  }

  /** Runs a scan that begins at the front, and learns from the time that it takes. */
  *timed<T>(scan: Steps<T>): Steps<T> {
    const start = performance.now();
    const result = yield* scan;
    const took = performance.now() - start;
    this.slow = took > SLOW_SCAN && this.store.db.engine.keepsDeadRows ? this.slow + 1 : 0;
    this.nextFullAt = this.slow >= SLOW_IN_A_ROW ? performance.now() + REST_PER_FULL_SCAN * took : 0;
    return result;
  }
}
