import { hasCode } from '../core/errors.js';
import { backoff, sleep } from '../core/time.js';
import { DEFAULT_PATIENCE, type Database, type Operation } from './database.js';
import type { Sql } from './sql.js';

/** Rows, as for FROM, and the lock that the transaction will take on them. */
export interface Needed {
  readonly rows: Sql;
  readonly mode: 'shared' | 'exclusive';
}

/**
 * A transaction that needs rows which an application may keep locked for long. It waits for them in this process:
 * waiting in the server, a few such calls would take all the store's connections.
 */
export async function whenFree<T>(
  db: Database,
  needed: readonly Needed[],
  operation: Operation<T>,
): Promise<T> {
  if (db.engine.hasOneWriter || needed.length === 0) return db.transaction(operation);
  const deadline = performance.now() + DEFAULT_PATIENCE;
  for (let waits = 1; ; waits++) {
    try {
      return await db.transaction(
        function* (tx) {
          for (const { rows, mode } of needed) yield* tx.defer(db.engine.dialect.neverWaitFor(rows, mode));
          return yield* operation(tx);
        },
        { patience: 0 },
      );
    } catch (error) {
      if (!hasCode(error, 'LOCK_TIMEOUT') || performance.now() >= deadline) throw error;
      await sleep(backoff(waits, 2, 250));
    }
  }
}
