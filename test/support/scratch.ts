// The benchmarks use this file too, so it imports nothing from vitest.
import { existsSync, statfsSync } from 'node:fs';
import { freemem, tmpdir } from 'node:os';

const IN_MEMORY = '/dev/shm';
/** Some tests store hundreds of megabytes, and the servers log as much again. */
const ROOM_NEEDED = 6 * 2 ** 30;

/** Where to keep data whose durability no test looks at: in memory if there is room, where writes cost least. */
export function scratchFolder(): string {
  if (!existsSync(IN_MEMORY)) return tmpdir();
  const { bavail, bsize } = statfsSync(IN_MEMORY);
  return Math.min(bavail * bsize, freemem()) >= ROOM_NEEDED ? IN_MEMORY : tmpdir();
}
