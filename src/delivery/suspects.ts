import type { Reference } from '../store/references.js';

// A message that kills its process takes the attempts of all that ran beside it, again and again, since their
// leases run out together. So a process runs only one suspect at a time, whichever of its workers has it.

let watcher: object | undefined;

/** One lost lease is any restart. It takes a second to make a suspect, unless there is no attempt to spare. */
export function isSuspect({ attempts, lease_token }: Reference, mostAttempts: number): boolean {
  return lease_token !== 0 && attempts >= Math.min(2, mostAttempts - 1);
}

/** Whether `worker` may take a suspect now. If so, `endWatch` must follow once that is settled. */
export function beginWatch(worker: object): boolean {
  if (watcher) return false;
  watcher = worker;
  return true;
}

export function endWatch(worker: object): void {
  if (watcher === worker) watcher = undefined;
}
