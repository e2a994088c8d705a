import { SECOND } from '../../core/time.js';
import { IDLE_TIMEOUT, type Database, type Operation } from '../../db/database.js';
import { sql } from '../../db/sql.js';
import { awaited, perform, type Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';

// A copy keeps a transaction open on one database while it waits for the other, for any length of time.
// The server ends an idle session, so that a frozen process keeps no lock. A live one must therefore speak.

export type Runner = <T>(operation: Operation<T>) => Promise<T>;

const PING_INTERVAL = (IDLE_TIMEOUT * SECOND) / 3;

const ping = (tx: Transaction) => tx.rows({}, sql`SELECT 1`);

function* keepAlive<T>(tx: Transaction, use: (run: Runner) => Promise<T>): Steps<T> {
  // One at a time, and none after a failure, which may have ended the transaction.
  let last: Promise<unknown> = Promise.resolve();
  const run: Runner = (operation) => {
    const result = last.then(() => perform(operation(tx)));
    last = result;
    return result;
  };
  const timer = setInterval(() => void run(ping).catch(() => undefined), PING_INTERVAL);
  const ended = use(run).finally(() => {
    clearInterval(timer);
    return last;
  });
  return yield* awaited(ended);
}

/** All that `use` runs commits together, or not at all. After a conflict, `use` is called again. */
export function inOneTransaction<T>(db: Database, use: (write: Runner) => Promise<T>): Promise<T> {
  return db.transaction((tx) => keepAlive(tx, use));
}

/** All that `use` runs sees the same instant. It is called only once, so it may write elsewhere. */
export async function inOneSnapshot<T>(db: Database, use: (read: Runner) => Promise<T>): Promise<T> {
  const outcome = await db.snapshot(function* (tx) {
    // A pooled connection that has died is replaced here.
    yield* ping(tx);
    try {
      return { result: yield* keepAlive(tx, use) };
    } catch (error) {
      return { error };
    }
  });
  if ('error' in outcome) throw outcome.error;
  return outcome.result;
}
