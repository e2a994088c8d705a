import { MiB } from '../core/limits.js';

const FULL_ROWS = 4_000;
const FULL_BYTES = 16 * MiB;
const SMALLEST_SCALE = 1 / 512;
/** Slowness alone shrinks no further: it may be the commit's, and then smaller batches only add commits. */
const SMALLEST_FOR_SLOWNESS = 1 / 32;
/** Slow enough that a limit of the server is not hit again at once. */
const REGROWTH = 1.05;

const DEFAULT_BATCH_TIME = 250;

/** How much one batch may do. It shrinks when batches are slow or refused, and grows back when they are quick. */
export class BatchSize {
  private scale = 1;

  /** `batchTime` is how long a batch should take, in milliseconds. */
  constructor(readonly batchTime = DEFAULT_BATCH_TIME) {}

  get rows(): number {
    return Math.ceil(FULL_ROWS * this.scale);
  }

  get bytes(): number {
    return Math.ceil(FULL_BYTES * this.scale);
  }

  succeeded(ms: number): void {
    const fitting = Math.max(SMALLEST_FOR_SLOWNESS, this.scale * Math.max(1 / 2, this.batchTime / ms));
    this.scale = Math.min(1, this.scale * REGROWTH, fitting);
  }

  /** False if batches are as small as they get. */
  shrink(): boolean {
    if (this.scale <= SMALLEST_SCALE) return false;
    this.scale = Math.max(SMALLEST_SCALE, this.scale / 2);
    return true;
  }
}
