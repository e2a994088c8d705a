import { randomBytes } from 'node:crypto';
import { readlinkSync } from 'node:fs';
import { rename, rm, stat, utimes } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { codeOf } from './failures.js';
import { makeFolder, namesIn, sha256 } from './files.js';
import { MARKER_DRAFT, UNFINISHED } from './layout.js';

// Each writer builds its segment in a folder of its own, where no reader looks.

const NAME = /^([\da-f]{8})-(\d+)-[\da-f]{16}(\.dead)?$/;
const TOUCH_MS = 60_000;
/** A writer on another host counts as dead when it has not touched its folder for this long. */
const SILENCE_MS = 10 * TOUCH_MS;

/** Stands for the processes that this one can see. Containers may share a host's name and not its process ids. */
function hostTag(): string {
  try {
    return sha256(hostname() + readlinkSync('/proc/self/ns/pid')).slice(0, 8);
  } catch {
    return sha256(hostname()).slice(0, 8);
  }
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) !== 'ESRCH';
  }
}

async function removeIfAbandoned(parent: string, name: string): Promise<void> {
  const [, host, pid, isDead] = NAME.exec(name) ?? [];
  const path = join(parent, name);
  if (!isDead) {
    const hasExited = host === hostTag() && !isRunning(Number(pid));
    if (!hasExited && Date.now() - (await stat(path)).mtimeMs < SILENCE_MS) return;
    // Should its writer be alive after all, it now fails. It must not publish what is half deleted.
    await rename(path, `${path}.dead`);
  }
  await rm(isDead ? path : `${path}.dead`, { recursive: true, force: true });
}

/** What cannot be removed does no harm, and is tried again next time. */
export async function removeLeftovers(root: string): Promise<void> {
  for (const name of await namesIn(root, MARKER_DRAFT)) await rm(join(root, name)).catch(() => undefined);
  const parent = join(root, UNFINISHED);
  for (const name of await namesIn(parent, NAME))
    await removeIfAbandoned(parent, name).catch(() => undefined);
}

export async function inWorkspace<T>(root: string, work: (path: string) => Promise<T>): Promise<T> {
  const path = join(root, UNFINISHED, `${hostTag()}-${process.pid}-${randomBytes(8).toString('hex')}`);
  await makeFolder(join(root, UNFINISHED));
  await makeFolder(path);
  const touch = () => void utimes(path, new Date(), new Date()).catch(() => undefined);
  const timer = setInterval(touch, TOUCH_MS).unref();
  try {
    return await work(path);
  } finally {
    clearInterval(timer);
    await rm(path, { recursive: true, force: true }).catch(() => undefined);
  }
}
