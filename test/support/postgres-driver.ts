import { randomBytes } from 'node:crypto';
import pg from 'pg';
import type { Driver, Query } from './driver.js';
import { changeAddress } from './mysql-address.js';

const [BIGINT, NUMERIC] = [20, 1700];
/** Counts and sums are numbers, as on SQLite. */
const types = {
  getTypeParser: (oid: number) => ([BIGINT, NUMERIC].includes(oid) ? Number : pg.types.getTypeParser(oid)),
};

/** A new database with a random name on `server`. */
export async function createPostgresDriver(server: string): Promise<Driver<pg.Client>> {
  const name = `spoolgc_test_${randomBytes(8).toString('hex')}`;
  const address = changeAddress(server, { pathname: `/${name}` });
  await onPostgresServer(server, `CREATE DATABASE ${name}`);
  // A pool of one reconnects after a test kills it.
  const pool = new pg.Pool({ connectionString: address, max: 1 }).on('error', () => {});

  return {
    address,
    query: queryOnPostgres(pool),
    async begin(isolation = 'READ COMMITTED') {
      // The driver's defaults, as an application would have them.
      const connection = new pg.Client({ connectionString: address }).on('error', () => {});
      await connection.connect();
      await connection.query(`SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL ${isolation}`);
      await connection.query('BEGIN');
      return {
        connection,
        query: queryOnPostgres(connection),
        close: () => connection.connection.stream.destroy(),
      };
    },
    async drop() {
      await pool.end().catch(() => {});
      await onPostgresServer(server, `DROP DATABASE IF EXISTS ${name} WITH (FORCE)`);
    },
  };
}

export async function onPostgresServer(server: string, statement: string) {
  const client = new pg.Client({ connectionString: changeAddress(server, { pathname: '/postgres' }) });
  await client.connect();
  try {
    return (await client.query(statement)).rows;
  } finally {
    await client.end();
  }
}

/** It takes `?` for a value and `X'00'` for bytes, as the other engines do. */
export function queryOnPostgres(client: pg.Pool | pg.Client): Query {
  return async (portable, values = []) => {
    const sql = portable.replace(/\bX'([\da-f]*)'/gi, "'\\x$1'::bytea");
    let place = 0;
    const text = values.length > 0 ? sql.replace(/\?/g, () => `$${++place}`) : sql;
    return (await client.query({ text, values, types })).rows ?? [];
  };
}
