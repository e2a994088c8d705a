import type { Database as SqliteHandle } from 'better-sqlite3';
import type { Connection as MysqlConnection } from 'mysql2/promise';
import { refused } from './check-connection.js';
import type { ConnectionAdapter } from './connection.js';
import type { Database, Link } from './database.js';
import { databaseFailure } from './failures.js';
import { mysqlPacket, mysqlText, sendBorrowed } from './mysql-link.js';
import { MysqlDatabase } from './mysql.js';
import { sql, withPlaceholders, type Engine } from './sql.js';
import { sqliteLink } from './sqlite-link.js';

/** A connection that a caller has brought. */
export interface Borrowed {
  readonly link: Link;
  /** The same for every wrapper of one connection. */
  readonly identity: object;
  /** Of a better-sqlite3 database, on which statements run without a pause. */
  readonly handle?: SqliteHandle;
  /** Of a query builder on SQLite that will hand over its database. */
  readonly reachHandle?: (() => Promise<unknown>) | undefined;
}

type Recognised = Borrowed & { readonly engine: Engine };

function borrowMysql(given: object, store: string): Recognised {
  const connection = (
    'promise' in given ? (given as { promise(): unknown }).promise() : given
  ) as MysqlConnection;
  const run: Link['run'] = (statement) =>
    sendBorrowed(connection, mysqlPacket(statement)).catch((error: unknown) => {
      throw databaseFailure(error, store);
    });
  return {
    engine: 'mysql',
    identity: (connection as { connection?: object }).connection ?? given,
    link: { run },
  };
}

function borrowAdapter(adapter: ConnectionAdapter, { engine, name }: Database): Recognised {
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
  const reachHandle = engine === 'sqlite' ? adapter.driver : undefined;
  return { engine, identity: adapter.transaction, link: { run }, reachHandle };
}

/** A member that tells each query builder's objects apart, and the adapter for them. */
const ADAPTER_BY_MEMBER = {
  queryBuilder: 'fromKnex',
  withoutPlugins: 'fromKysely',
  '@instanceof': 'fromTypeOrm',
  isTransactionActive: 'fromTypeOrm',
  $queryRawUnsafe: 'fromPrisma',
};

function recognise(connection: unknown, db: Database): Recognised {
  const given = Object(connection) as object;
  if ('getConnection' in given) {
    throw refused('is a pool', 'Take one connection from it, begin a transaction there, and pass that.');
  }
  if ('inTransaction' in given && 'prepare' in given) {
    const handle = given as SqliteHandle;
    return { engine: 'sqlite', identity: handle, link: sqliteLink(handle, db.name), handle };
  }
  if ('beginTransaction' in given && 'unprepare' in given) return borrowMysql(given, db.name);
  if ('transaction' in given && 'select' in given && 'change' in given) {
    return borrowAdapter(given as ConnectionAdapter, db);
  }
  const adapter = Object.entries(ADAPTER_BY_MEMBER).find(([member]) => member in given)?.[1];
  if (adapter)
    throw refused("is a query builder's own object", `Wrap the transaction: ${adapter}(transaction).`);
  throw refused('is of no known kind', 'Pass a mysql2 connection, a better-sqlite3 database or an adapter.');
}

/**
 * Under innodb_snapshot_isolation a row that is newer than the caller's snapshot cannot be locked, and a renewal
 * makes a delivery's row so. The store's statements go by the newest version of a row, and need no such check.
 */
function onNewestRows(link: Link): Link {
  return {
    run: (statement, returnsRows) =>
      link.run(
        { ...statement, ...sql`SET STATEMENT innodb_snapshot_isolation = 0 FOR ${statement}` },
        returnsRows,
      ),
  };
}

export function borrow(connection: unknown, db: Database): Borrowed {
  const borrowed = recognise(connection, db);
  if (borrowed.engine !== db.engine) {
    const problem = `is to ${borrowed.engine}, but the store is on ${db.engine}`;
    throw refused(problem, "Use one to the store's own database.");
  }
  const hasSnapshotIsolation = db instanceof MysqlDatabase && db.server.hasSnapshotIsolation;
  return hasSnapshotIsolation ? { ...borrowed, link: onNewestRows(borrowed.link) } : borrowed;
}
