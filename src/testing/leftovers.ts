// An `exit` listener could not wait for a server, and never runs in a worker that a test runner kills.
// So another process, the reaper, is told which stores exist, for as long as any does.

import { spawn } from 'node:child_process';
import { Socket } from 'node:net';
import type { Writable } from 'node:stream';
import { messageOf } from '../core/errors.js';
import { packageFile } from '../core/package-file.js';
import type { Throwaway } from '../engines/throwaway.js';

const existing = new Set<Throwaway>();
let reaper: Writable | undefined;

function startReaper(): Writable {
  const child = spawn(process.execPath, [packageFile('dist/src/testing/reaper.js')], {
    // Ctrl-C must not reach it, and it must not wait for a debugger.
    detached: true,
    env: { ...process.env, NODE_OPTIONS: '' },
    stdio: ['pipe', 'ignore', 'ignore'],
    windowsHide: true,
  });
  child.on('error', (error) => {
    process.emitWarning(`A test store that is not closed will not be removed: ${messageOf(error)}`);
  });
  child.unref();
  if (child.stdin instanceof Socket) child.stdin.unref();
  return child.stdin.on('error', () => undefined);
}

function tellReaper(): void {
  reaper ??= startReaper();
  reaper.write(`${JSON.stringify([...existing])}\n`);
  if (existing.size > 0) return;
  reaper.end();
  reaper = undefined;
}

/** Has it removed once this process has ended. Returns the function that calls that off. */
export function removeAtExit(throwaway: Throwaway): () => void {
  existing.add(throwaway);
  tellReaper();
  return () => {
    if (existing.delete(throwaway)) tellReaper();
  };
}
