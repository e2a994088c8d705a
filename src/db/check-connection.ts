import { hasCode, SpoolgcError } from '../core/errors.js';
import * as column from './columns.js';
import type { Database } from './database.js';
import type { StoreIdentity } from './identity.js';
import { NODE } from './mysql-place.js';
import { byEngine, list, sql, type Sql } from './sql.js';
import { SqliteDatabase } from './sqlite.js';
import type { Transaction } from './transaction.js';
import type { Work } from './work.js';

const FACTS = byEngine({
  mysql: sql`${NODE} AS place, @@sql_select_limit < 4294967295 AS limits_rows`,
  sqlite: sql`(SELECT file FROM pragma_database_list WHERE name = 'main') AS place, 0 AS limits_rows`,
});

export function refused(problem: string, hint: string, cause?: unknown): SpoolgcError {
  return new SpoolgcError('INVALID_CONNECTION', `The connection ${problem}. Nothing was written.`, hint, {
    cause,
  });
}

export function outsideTransaction(): SpoolgcError {
  return refused('is not inside a transaction', 'Begin one first, or leave `connection` out.');
}

const USE_OWN = "Use a connection to the store's own database.";

/** For the failure of a first statement, which is how a database without the store's tables shows. */
export function asElsewhere(db: Database, error?: unknown): unknown {
  if (error !== undefined && !hasCode(error, 'DATABASE_ERROR')) return error;
  return refused(`does not lead to the store at ${db.name}`, USE_OWN, error);
}

/**
 * A condition that a statement tests by itself, at no cost in round trips: its connection is in a transaction, and
 * would pass `checkConnection`. Only MariaDB can tell the first.
 */
export function isSound(db: Database, identity: StoreIdentity): Sql | undefined {
  if (!db.isMariaDb) return undefined;
  return sql`((@@in_transaction OR NOT @@autocommit) AND @@sql_select_limit >= 4294967295
    AND ${NODE} IN (${list(identity.knownNodes)}))`;
}

/** Refuses a caller's connection unless it leads to this very store. On SQLite it takes the write lock. */
export function* checkConnection(tx: Transaction, identity: StoreIdentity, connection: object): Work<void> {
  const { db } = tx;
  let store;
  try {
    // So that what is read from here on is current.
    if (db.engine === 'sqlite') yield* tx.write(sql`DELETE FROM spoolgc_store WHERE 0`);
    store = yield* tx.row(
      { id: column.id, place: column.text, limits_rows: column.flag },
      sql`SELECT id, ${FACTS} FROM spoolgc_store LIMIT 1`,
    );
  } catch (error) {
    throw asElsewhere(db, error);
  }
  if (store?.id !== identity.storedId) throw asElsewhere(db);
  if (store.limits_rows) throw refused('has a sql_select_limit, which would hide rows', 'Set it to DEFAULT.');
  const isHere =
    db instanceof SqliteDatabase
      ? db.isLockedBy(connection, store.place)
      : yield* identity.livesAt(store.place, tx);
  if (!isHere) throw refused(`leads to a copy of the store at ${db.name}, not to the store itself`, USE_OWN);
}
