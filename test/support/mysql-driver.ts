import { randomBytes } from 'node:crypto';
import { createConnection, createPool, type Connection } from 'mysql2/promise';
import type { Driver, Query, Row } from './driver.js';
import { changeAddress, connectionOptions } from './mysql-address.js';
import { otherSessions } from './sessions.js';

/** A new database with a random name on `server`. */
export async function createMySqlDriver(server: string): Promise<Driver<Connection>> {
  const name = `spoolgc_test_${randomBytes(8).toString('hex')}`;
  const address = changeAddress(server, { pathname: `/${name}` });
  await onServer(server, (query) => query(`CREATE DATABASE ${name}`));
  // A pool of one reconnects after a test kills it. SUM gives a number, as on SQLite.
  const pool = createPool({ ...connectionOptions(address), connectionLimit: 1, decimalNumbers: true });

  return {
    address,
    query: queryOn(pool),
    async begin(isolation = 'REPEATABLE READ') {
      // The driver's defaults, as an application would have them.
      const connection = await createConnection(connectionOptions(address));
      connection.on('error', () => {});
      await connection.query(`SET SESSION TRANSACTION ISOLATION LEVEL ${isolation}`);
      await connection.beginTransaction();
      return { connection, query: queryOn(connection), close: () => connection.destroy() };
    },
    async drop() {
      await pool.end().catch(() => {});
      await onServer(server, (query) => dropDatabase(query, name));
    },
  };
}

async function dropDatabase(query: Query, name: string) {
  // A transaction that a failed test left open would block the drop.
  for (const { id } of await otherSessions(query, name)) {
    await query('KILL ?', [id]).catch((error) => {
      if (error.code !== 'ER_NO_SUCH_THREAD') throw error;
    });
  }
  await query(`DROP DATABASE IF EXISTS ${name}`);
}

async function onServer(server: string, action: (query: Query) => Promise<unknown>) {
  const connection = await createConnection(connectionOptions(server));
  try {
    await action(queryOn(connection));
  } finally {
    await connection.end();
  }
}

function queryOn(connection: Connection): Query {
  return async (sql, params) => {
    const [result] = await connection.query(sql, params);
    return Array.isArray(result) ? (result as Row[]) : [];
  };
}
