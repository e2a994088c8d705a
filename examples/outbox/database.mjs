// The service's own access to its database. A real one needs only the part for its engine.
import Sqlite from 'better-sqlite3';
import { setTimeout as sleep } from 'node:timers/promises';
import { createConnection } from 'mysql2/promise';
import pg from 'pg';

/** Runs a statement on a pg client, a mysql2 connection or a better-sqlite3 database. */
export async function query(connection, text, values = []) {
  if (connection instanceof pg.Client) {
    let place = 0;
    return (
      await connection.query(
        text.replaceAll('?', () => `$${++place}`),
        values,
      )
    ).rows;
  }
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

async function open(address) {
  if (/^(mysql|mariadb):\/\//.test(address)) return createConnection(address);
  if (/^postgres(ql)?:\/\//.test(address)) {
    const client = new pg.Client(address);
    await client.connect();
    return client;
  }
  const file = new Sqlite(address, { timeout: 0 });
  // In WAL mode better-sqlite3 does not sync a commit, so a power cut could undo an order and its event.
  file.pragma('synchronous = FULL');
  return file;
}

export async function connect(address) {
  const connection = await open(address);
  const isSqlite = connection instanceof Sqlite;
  return {
    query: (text, values) => query(connection, text, values),
    async transaction(work) {
      await (isSqlite ? beginWhenFree(connection) : query(connection, 'BEGIN'));
      try {
        await work(connection);
        await query(connection, 'COMMIT');
      } catch (error) {
        await query(connection, 'ROLLBACK');
        throw error;
      }
    },
    close: () => (isSqlite ? connection.close() : connection.end()),
  };
}
