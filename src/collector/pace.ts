import { MiB } from '../core/limits.js';

const FULL_ROWS = 4_000;
const FULL_BYTES = 16 * MiB;
const SMALLEST_SCALE = 1 / 512;
/** Slow enough that a limit of the server is not hit again at once. */
const REGROWTH = 1.05;

/** How much one batch may do. It halves when the server refuses a batch, and grows back as they succeed. */
export class Pace {
  private scale = 1;

  get rows(): number {
    return Math.ceil(FULL_ROWS * this.scale);
  }

  get bytes(): number {
    return Math.ceil(FULL_BYTES * this.scale);
  }

  succeeded(): void {
    this.scale = Math.min(1, this.scale * REGROWTH);
  }

  /** False if batches are as small as they get. */
  shrink(): boolean {
    if (this.scale <= SMALLEST_SCALE) return false;
    this.scale = Math.max(SMALLEST_SCALE, this.scale / 2);
    return true;
  }
}
