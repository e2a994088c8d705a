import { setImmediate } from 'node:timers/promises';
import { isPromise } from '../core/realms.js';

/**
 * An operation on the database: a generator, read like an async function with `yield*` for `await`.
 *
 * It pauses only where a driver is asynchronous. So one piece of code awaits MySQL, and on SQLite runs to
 * its end without a pause, as it must inside an application's `db.transaction(() => ...)`.
 */
export type Steps<T> = Generator<Promise<unknown>, T, unknown>;

export function* awaited<T>(value: T | Promise<T>): Steps<T> {
  return isPromise(value) ? ((yield value) as T) : value;
}

/** Runs `work`. The result is a promise only if the work had to pause. */
export function perform<T>(work: Steps<T>): T | Promise<T> {
  const step = work.next();
  return step.done ? step.value : finish(work, step.value);
}

async function finish<T>(work: Steps<T>, first: Promise<unknown>): Promise<T> {
  for (let pending = first; ;) {
    const step = await pending.then(
      (value) => work.next(value),
      (error: unknown) => work.throw(error),
    );
    if (step.done) return step.value;
    pending = step.value;
  }
}

/** Lets the event loop run, in the middle of a long read on SQLite. */
export function breathe(): Steps<void> {
  return awaited(setImmediate());
}
