import type { Database as SqliteHandle } from 'better-sqlite3';
import type { Connection as MysqlConnection } from 'mysql2/promise';
import { hasCode, type SpoolgcError } from '../core/errors.js';
import { checkConnection, refused } from './check-connection.js';
import type { ConnectionAdapter } from './connection.js';
import type { Database, Link, Operation } from './database.js';
import { databaseFailure } from './failures.js';
import type { StoreIdentity } from './identity.js';
import { countRollbacks, sendBorrowed, SET_MARK, SET_SAVEPOINT, transactionEnded } from './mysql-borrowed.js';
import { MysqlDatabase } from './mysql.js';
import { mysqlPacket, mysqlText } from './mysql-link.js';
import { raw, sql, withPlaceholders, type Engine, type Sql } from './sql.js';
import { SqliteDatabase } from './sqlite.js';
import { sqliteLink } from './sqlite-link.js';
import { Transaction } from './transaction.js';
import { awaited, perform, type Work } from './work.js';

const SAVEPOINT = raw(SET_SAVEPOINT);

/** The call that each connection is busy with. Savepoints of calls that overlapped would undo each other. */
const busyConnections = new WeakMap<object, Promise<unknown>>();

function outsideTransaction(cause?: unknown): SpoolgcError {
  return refused('is not inside a transaction', 'Begin one first, or leave `connection` out.', cause);
}

interface Borrowed {
  readonly engine: Engine;
  readonly link: Link;
  /** The same for every wrapper of one connection. */
  readonly identity: object;
  /** Only of a mysql2 connection. An adapter itself refuses a transaction that has ended. */
  readonly rollbacks?: () => Promise<string>;
}

function borrowSqlite(handle: SqliteHandle, store: string): Borrowed {
  const link = sqliteLink(handle, store);
  const run: Link['run'] = (statement, returnsRows) => {
    // Checked each time: the caller may have committed while a stream was awaited.
    if (!handle.inTransaction) throw outsideTransaction();
    return link.run(statement, returnsRows);
  };
  return { engine: 'sqlite', identity: handle, link: { run } };
}

function borrowMysql(given: object, store: string): Borrowed {
  const connection = (
    'promise' in given ? (given as { promise(): unknown }).promise() : given
  ) as MysqlConnection;
  const fail = (error: unknown) => {
    throw databaseFailure(error, store);
  };
  const run: Link['run'] = (statement) => sendBorrowed(connection, mysqlPacket(statement)).catch(fail);
  return {
    engine: 'mysql',
    identity: (connection as { connection?: object }).connection ?? given,
    link: { run },
    rollbacks: () => countRollbacks(connection).catch(fail),
  };
}

function borrowAdapter(adapter: ConnectionAdapter, { engine, name }: Database): Borrowed {
  const run: Link['run'] = async (statement, returnsRows) => {
    const { text, values } =
      engine === 'mysql' ? { text: mysqlText(statement), values: [] } : withPlaceholders(statement, engine);
    try {
      if (returnsRows) return { rows: await adapter.select(text, values), affected: 0 };
      return { rows: [], affected: await adapter.change(text, values) };
    } catch (error) {
      throw databaseFailure(error, name);
    }
  };
  return { engine, identity: adapter.transaction, link: { run } };
}

/** A member that tells each query builder's objects apart, and the adapter for them. */
const ADAPTER_BY_MEMBER = {
  queryBuilder: 'fromKnex',
  withoutPlugins: 'fromKysely',
  '@instanceof': 'fromTypeOrm',
  isTransactionActive: 'fromTypeOrm',
  $queryRawUnsafe: 'fromPrisma',
};

function borrow(connection: unknown, db: Database): Borrowed {
  const given = Object(connection) as object;
  if ('getConnection' in given) {
    throw refused('is a pool', 'Take one connection from it, begin a transaction there, and pass that.');
  }
  if ('inTransaction' in given && 'prepare' in given) return borrowSqlite(given as SqliteHandle, db.name);
  if ('beginTransaction' in given && 'unprepare' in given) return borrowMysql(given, db.name);
  if ('transaction' in given && 'select' in given && 'change' in given) {
    return borrowAdapter(given as ConnectionAdapter, db);
  }
  const adapter = Object.entries(ADAPTER_BY_MEMBER).find(([member]) => member in given)?.[1];
  if (adapter)
    throw refused("is a query builder's own object", `Wrap the transaction: ${adapter}(transaction).`);
  throw refused('is of no known kind', 'Pass a mysql2 connection, a better-sqlite3 database or an adapter.');
}

/** Sets the savepoint, having made sure that there is a transaction for it to be part of. */
function* enter(tx: Transaction): Work<void> {
  if (tx.db.engine === 'mysql') {
    yield* tx.write(SAVEPOINT);
    yield* tx.write(raw(SET_MARK));
    try {
      // Outside a transaction a savepoint is accepted, and forgotten at once. Rolling back to one would tell
      // as well, but would undo any statement that the caller has sent meanwhile.
      yield* tx.write(sql`SAVEPOINT spoolgc_probe`);
      yield* tx.write(sql`RELEASE SAVEPOINT spoolgc_probe`);
    } catch (error) {
      throw hasCode(error, 'DATABASE_ERROR') ? outsideTransaction(error) : error;
    }
    return;
  }
  try {
    // DEFERRED makes it a syntax error on MySQL, where it would commit the caller's transaction.
    yield* tx.write(sql`BEGIN DEFERRED`);
  } catch (error) {
    // Inside a transaction, BEGIN fails and changes nothing.
    if (!hasCode(error, 'DATABASE_ERROR')) throw error;
    yield* tx.write(SAVEPOINT);
    return;
  }
  yield* tx.write(sql`ROLLBACK`);
  throw outsideTransaction();
}

/**
 * Under innodb_snapshot_isolation a row that is newer than the caller's snapshot cannot be locked, and a renewal
 * makes a delivery's row so. The store's statements go by the newest version of a row, and need no such check.
 */
function onNewestRows(db: Database, link: Link): Link {
  if (!(db instanceof MysqlDatabase && db.server.hasSnapshotIsolation)) return link;
  const lifted = (statement: Sql) => sql`SET STATEMENT innodb_snapshot_isolation = 0 FOR ${statement}`;
  const isSavepoint = (statement: Sql) => statement.render('mysql', () => '').includes('SAVEPOINT');
  return {
    run: (statement, returnsRows) =>
      link.run(isSavepoint(statement) ? statement : lifted(statement), returnsRows),
  };
}

function* underSavepoint<T>(
  tx: Transaction,
  store: StoreIdentity,
  connection: object,
  operation: Operation<T>,
): Work<T> {
  yield* enter(tx);
  try {
    yield* checkConnection(tx, store, connection);
    const result = yield* operation(tx);
    if (tx.db instanceof SqliteDatabase) tx.db.file.check();
    yield* tx.write(sql`RELEASE ${SAVEPOINT}`);
    return result;
  } catch (error) {
    try {
      yield* tx.write(sql`ROLLBACK TO ${SAVEPOINT}`);
      yield* tx.write(sql`RELEASE ${SAVEPOINT}`);
    } catch {
      // A deadlock or a lost connection has undone the whole transaction, and the savepoint with it.
    }
    throw error;
  }
}

/** For a call that has to wait: by its turn, the caller may have rolled back and begun another transaction. */
export function unlessRolledBack<T>(
  db: Database,
  connection: unknown,
  operation: Operation<T>,
): Operation<T> {
  const { rollbacks } = borrow(connection, db);
  if (!rollbacks) return operation;
  const before = rollbacks();
  // The call may fail before it asks.
  before.catch(() => undefined);
  return function* (tx) {
    if ((yield* awaited(before)) !== (yield* awaited(rollbacks()))) throw transactionEnded();
    return yield* operation(tx);
  };
}

/** For a call that cannot wait for its turn on a better-sqlite3 database. */
export function refuseIfBusy(connection: object): void {
  if (busyConnections.has(connection))
    throw refused('is busy with an earlier call', 'Await that call first.');
}

/** Runs `operation` inside the caller's open transaction. On a better-sqlite3 database it does not pause. */
export function joinTransaction<T>(
  db: Database,
  store: StoreIdentity,
  connection: unknown,
  operation: Operation<T>,
): T | Promise<T> {
  const { engine, link, identity } = borrow(connection, db);
  if (engine !== db.engine) {
    throw refused(
      `is to ${engine}, but the store is on ${db.engine}`,
      "Use one to the store's own database.",
    );
  }
  const earlier = busyConnections.get(identity);
  const guarded = earlier ? unlessRolledBack(db, connection, operation) : operation;
  const result = perform(
    (function* () {
      if (earlier) yield* awaited(earlier);
      return yield* underSavepoint(
        new Transaction(db, onNewestRows(db, link), engine === 'mysql'),
        store,
        identity,
        guarded,
      );
    })(),
  );
  if (result instanceof Promise) {
    const free = () => busyConnections.get(identity) === turn && busyConnections.delete(identity);
    const turn: Promise<unknown> = result.then(free, free);
    busyConnections.set(identity, turn);
  }
  return result;
}
