import type { Connection } from 'mysql2/promise';
import type { Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import type { ConnectionAdapter } from '../../db/connection.js';
import type { Executor } from '../../db/database.js';
import { asCopy, refused, type Borrowed, type Joining } from '../../db/joining.js';
import { list, sql, type Sql } from '../../db/sql.js';
import { awaited, type Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { adapterExecutor, keyFor, readOwnRow, recogniseFor } from '../callers.js';
import { mysqlFailure } from './errors.js';
import { mysqlPacket, mysqlText, sendBorrowed } from './executor.js';
import { NODE, readMysqlPlace, type MysqlPlace } from './place.js';
import type { ServerDatabase } from './server.js';

function borrowConnection(given: object, store: string): Borrowed {
  const connection = ('promise' in given ? (given as { promise(): unknown }).promise() : given) as Connection;
  const run: Executor['run'] = (statement) =>
    sendBorrowed(connection, mysqlPacket(statement)).catch((error: unknown) => {
      throw mysqlFailure(error, store);
    });
  return { identity: (connection as { connection?: object }).connection ?? given, executor: { run } };
}

function borrowAdapter(adapter: ConnectionAdapter, store: string): Borrowed {
  const render = (statement: Sql) => ({ text: mysqlText(statement), values: [] });
  return {
    identity: adapter.transaction,
    executor: adapterExecutor(adapter, render, (error) => mysqlFailure(error, store)),
  };
}

/**
 * Under innodb_snapshot_isolation a row that is newer than the caller's snapshot cannot be locked, and a renewal
 * makes a delivery's row so. The store's statements go by the newest version of a row, and need no such check.
 */
function onNewestRows(executor: Executor): Executor {
  return {
    run: (statement, returnsRows) =>
      executor.run(
        { ...statement, ...sql`SET STATEMENT innodb_snapshot_isolation = 0 FOR ${statement}` },
        returnsRows,
      ),
  };
}

export class MysqlJoining implements Joining {
  readonly key: Id;
  /** The nodes that are known to have the store. */
  private nodes: Set<string>;

  constructor(
    private readonly db: ServerDatabase,
    private readonly storedId: Id,
    private home: MysqlPlace,
  ) {
    // A store follows its address, so one opened after a failover is the one that was opened before it.
    this.key = keyFor(storedId, [home.place, db.name]);
    this.nodes = new Set([home.node]);
  }

  /** Only MariaDB can tell a statement whether it is in a transaction. */
  isSound(): Sql | undefined {
    if (!this.db.server.isMariaDb) return undefined;
    return sql`((@@in_transaction OR NOT @@autocommit) AND @@sql_select_limit >= 4294967295
      AND ${NODE} IN (${list([...this.nodes])}))`;
  }

  borrow(connection: unknown): Borrowed {
    const { engine, name, server } = this.db;
    const { kind, given } = recogniseFor(engine, connection);
    const borrowed = kind === 'adapter' ? borrowAdapter(given, name) : borrowConnection(given, name);
    return server.hasSnapshotIsolation
      ? { ...borrowed, executor: onNewestRows(borrowed.executor) }
      : borrowed;
  }

  *check(tx: Transaction): Steps<void> {
    const { node, limits_rows } = yield* readOwnRow(
      tx,
      this.storedId,
      { node: column.text, limits_rows: column.flag },
      sql`${NODE} AS node, @@sql_select_limit < 4294967295 AS limits_rows`,
    );
    if (limits_rows) throw refused('has a sql_select_limit, which would hide rows', 'Set it to DEFAULT.');
    if (!(yield* this.livesAt(node, tx))) throw asCopy(this.db);
  }

  confirm(): void {
    // The server answers for what it has taken.
  }

  /** Whether a caller's transaction, which is on `node`, is where the store lives. */
  private *livesAt(node: string, tx: Transaction): Steps<boolean> {
    if (this.nodes.has(node)) return true;
    const { place } = yield* readMysqlPlace(tx);
    if (place !== this.home.place) {
      const home = yield* awaited(
        tx.db.transaction(function* (own) {
          // A demoted server refuses this, which makes the store follow its address to the new primary.
          yield* own.defer(sql`DELETE FROM spoolgc_store WHERE 0`);
          return yield* readMysqlPlace(own);
        }),
      );
      [this.home, this.nodes] = [home, new Set([home.node])];
      if (place !== home.place) return false;
    }
    this.nodes.add(node);
    return true;
  }
}
