import { setImmediate, setTimeout } from 'node:timers/promises';

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
/** A timer cannot wait much longer. */
export const LONGEST_TIMER = 2 ** 30;

/** Waits `ms`, or until the signal aborts. */
export async function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  await setTimeout(ms, undefined, { signal }).catch(() => undefined);
}

/** The wait before retry number `attempt` (from 1): it doubles up to `longest`, with 25% jitter either way. */
export function backoff(attempt: number, first: number, longest: number): number {
  return Math.round(Math.min(longest, first * 2 ** Math.min(attempt - 1, 40)) * (0.75 + Math.random() / 2));
}

/** Whether `promise` settled within `ms`. */
export async function settlesWithin(promise: Promise<unknown>, ms: number): Promise<boolean> {
  const timer = new AbortController();
  const settled = () => true;
  try {
    return await Promise.race([promise.then(settled, settled), sleep(ms, timer.signal).then(() => false)]);
  } finally {
    timer.abort();
  }
}

/** The longest that a chain of calls keeps the event loop to itself, in milliseconds. */
const LONGEST_TURN = 5;

let turnBegan = 0;

/** For calls that wait for no I/O: a loop of them would starve every timer, lease renewals included. */
export async function letOthersRun(): Promise<void> {
  if (performance.now() - turnBegan < LONGEST_TURN) return;
  await setImmediate();
  turnBegan = performance.now();
}

export function isoTime(ms: number): string {
  return new Date(ms).toISOString();
}
