import { hasCode } from '../core/errors.js';
import { backoff, sleep } from '../core/time.js';

/** A conflict that comes back this often is no race. */
const MOST_CONFLICTS = 50;

/** Runs `attempt` again after a conflict, and after a lock timeout until `patience` milliseconds are up. */
export async function retrying<T>(attempt: () => T | Promise<T>, patience: number): Promise<T> {
  const deadline = performance.now() + patience;
  for (let conflicts = 0, waits = 0; ;) {
    try {
      return await attempt();
    } catch (error) {
      if (hasCode(error, 'RETRY_TRANSACTION') && ++conflicts < MOST_CONFLICTS) {
        await sleep(backoff(conflicts, 2, 200));
      } else if (hasCode(error, 'LOCK_TIMEOUT') && performance.now() < deadline) {
        // Short, since SQLite has no queue for its lock: a waiter must catch the gap between two writers.
        await sleep(backoff(++waits, 1, waits < 500 ? 4 : 25));
      } else {
        throw error;
      }
    }
  }
}
