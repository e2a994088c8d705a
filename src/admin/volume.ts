import { spawnSync } from 'node:child_process';
import { statfsSync, type StatsFs } from 'node:fs';
import { checkFields, invalid } from '../core/arguments.js';
import { messageOf, quoted, SpoolgcError } from '../core/errors.js';
import { SECOND } from '../core/time.js';
import type { Database } from '../db/database.js';
import { readUsage, WHOLE_STORE } from '../store/usage.js';
import { contentsOf } from './disk.js';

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

const blockSizes = new Map<string, number>();

/**
 * Linux counts blocks in units of `frsize`, which Node 20 does not give. Its `bsize` is the best size for a
 * transfer: mostly the same, but 256 times as much on a folder that a container shares with its host.
 */
function blockSize(path: string, { bsize, frsize }: StatsFs & { frsize?: number }): number {
  if (frsize !== undefined || process.platform !== 'linux') return frsize ?? bsize;
  let size = blockSizes.get(path);
  if (size === undefined) {
    const { stdout } = spawnSync('stat', ['-f', '-c', '%S', '--', path], {
      encoding: 'utf8',
      timeout: 5 * SECOND,
    });
    blockSizes.set(path, (size = Number(stdout) || bsize));
  }
  return size;
}

/** As `df` counts: what is reserved for root is neither used nor free. */
export function readVolume(path: string): { usedBytes: number; freeBytes: number } {
  try {
    const volume = statfsSync(path);
    const size = blockSize(path, volume);
    return { usedBytes: (volume.blocks - volume.bfree) * size, freeBytes: volume.bavail * size };
  } catch (cause) {
    const message = `The volume of ${quoted(path)} cannot be read: ${messageOf(cause)}.`;
    throw new SpoolgcError('INVALID_ARGUMENT', message, "Name a folder on the database's disk.", { cause });
  }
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
    // Room inside the files counts as free. A server's seldom shrink, so otherwise all that is retained would go.
    const { reusableBytes } = yield* db.maintenance.readDisk(tx, contentsOf(usage));
    return usage.of(WHOLE_STORE).bytes - (excess - reusableBytes);
  });
}
