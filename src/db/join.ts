import type { Database as SqliteHandle } from 'better-sqlite3';
import { checkConnection, outsideTransaction } from './check-connection.js';
import type { Operation } from './database.js';
import type { StoreIdentity } from './identity.js';
import { sql } from './sql.js';
import { SqliteDatabase } from './sqlite.js';
import type { Transaction } from './transaction.js';
import type { Work } from './work.js';

/**
 * Runs `operation` in the open transaction of a better-sqlite3 database. It does not pause, so no statement of the
 * caller's can come between its own, and a savepoint makes it all or nothing.
 */
export function* joinWithoutPause<T>(
  tx: Transaction,
  store: StoreIdentity,
  handle: SqliteHandle,
  operation: Operation<T>,
): Work<T> {
  if (!handle.inTransaction) throw outsideTransaction();
  yield* tx.write(sql`SAVEPOINT spoolgc`);
  try {
    yield* checkConnection(tx, store, handle);
    const result = yield* operation(tx);
    if (tx.db instanceof SqliteDatabase) tx.db.file.check();
    yield* tx.write(sql`RELEASE spoolgc`);
    return result;
  } catch (error) {
    try {
      yield* tx.write(sql`ROLLBACK TO spoolgc`);
      yield* tx.write(sql`RELEASE spoolgc`);
    } catch {
      // A full disk has undone the whole transaction, and the savepoint with it.
    }
    throw error;
  }
}
