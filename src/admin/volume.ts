import { checkFields, invalid } from '../core/arguments.js';
import type { Database } from '../db/database.js';
import { readUsage, WHOLE_STORE } from '../store/usage.js';
import { readDisk, readVolume } from './disk.js';

export interface VolumeOptions {
  /** Any path on the disk that the database is on. */
  path: string;
  /** How full it may get, such as `'85%'`, the default. */
  fill?: string;
}

export interface Volume {
  readonly path: string;
  /** From 0 to 1. */
  readonly fill: number;
}

export function checkVolume(given: unknown, what: string): Volume {
  const { path, fill = '85%' } = checkFields(given as VolumeOptions, what, ['path', 'fill']);
  const percent = typeof fill === 'string' ? Number(/^\s*(\d+(?:\.\d+)?)\s*%\s*$/.exec(fill)?.[1]) : NaN;
  if (!(percent > 0 && percent < 100)) throw invalid('The fill level', fill, 'a percentage, such as 85%');
  readVolume(path);
  return { path, fill: percent / 100 };
}

/** The size at which the store leaves the volume at its fill level. Undefined while it is below that. */
export async function sizeMarkOf(db: Database, { path, fill }: Volume): Promise<number | undefined> {
  const { usedBytes, freeBytes } = readVolume(path);
  const excess = usedBytes - fill * (usedBytes + freeBytes);
  if (excess <= 0) return undefined;
  return db.snapshot(function* (tx) {
    const { usage } = yield* readUsage(tx);
    // Room inside the files counts as free. MySQL's never shrink, so otherwise all that is retained would go.
    const { reclaimableBytes } = yield* readDisk(tx, usage);
    return usage.of(WHOLE_STORE).bytes - (excess - reclaimableBytes);
  });
}
