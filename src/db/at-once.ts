import { perform, type Steps } from './steps.js';

/**
 * Makes a call that takes `{ connection }`. It differs from an async function in that it pauses only where
 * it must, and throws what fails before then. So on a better-sqlite3 database it has done all its work, or
 * thrown, by the time that `db.transaction(() => ...)` decides whether to commit.
 */
export function atOnce<Args extends unknown[], T>(
  call: (...args: Args) => Steps<T>,
): (...args: Args) => Promise<T> {
  return (...args) => Promise.resolve(perform(call(...args)));
}
