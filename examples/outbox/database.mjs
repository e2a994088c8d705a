// The service's own access to its database. A real one needs only the half for its engine.
import Sqlite from 'better-sqlite3';
import { setTimeout as sleep } from 'node:timers/promises';
import { createConnection } from 'mysql2/promise';

const isMysql = (address) => /^(mysql|mariadb):\/\//.test(address);

/** Runs a statement on a mysql2 connection or a better-sqlite3 database. */
export async function query(connection, text, values = []) {
  if (!(connection instanceof Sqlite)) return (await connection.query(text, values))[0];
  const statement = connection.prepare(text);
  return statement.reader ? statement.all(values) : statement.run(values);
}

/** SQLite's own wait for the write lock would block the event loop, and with it the worker that has the lock. */
async function beginWhenFree(connection) {
  for (;;) {
    try {
      return connection.exec('BEGIN IMMEDIATE');
    } catch (error) {
      if (error.code !== 'SQLITE_BUSY') throw error;
      await sleep(2);
    }
  }
}

export async function connect(address) {
  const connection = isMysql(address) ? await createConnection(address) : new Sqlite(address, { timeout: 0 });
  // In WAL mode better-sqlite3 does not sync a commit, so a power cut could undo an order and its event.
  if (!isMysql(address)) connection.pragma('synchronous = FULL');
  return {
    query: (text, values) => query(connection, text, values),
    async transaction(work) {
      await (isMysql(address) ? connection.beginTransaction() : beginWhenFree(connection));
      try {
        await work(connection);
        await query(connection, 'COMMIT');
      } catch (error) {
        await query(connection, 'ROLLBACK');
        throw error;
      }
    },
    close: () => (isMysql(address) ? connection.end() : connection.close()),
  };
}
