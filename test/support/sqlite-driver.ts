import { mkdtemp, rm } from 'node:fs/promises';
import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import type { Driver, Row } from './driver.js';
import { scratchFolder } from './scratch.js';
import { waitFor } from './wait.js';

/** A path in a folder of its own. The file exists only once something opens it. */
export async function createSqliteDriver(): Promise<Driver<Sqlite.Database>> {
  const dir = await mkdtemp(join(scratchFolder(), 'spoolgc-sqlite-'));
  const address = join(dir, 'store.db');
  const connect = () => new Sqlite(address, { timeout: 0 });

  return {
    address,
    async query(sql, params) {
      // A handle left open would keep the store from checkpointing its WAL on close.
      const connection = connect();
      try {
        return await run(connection, sql, params);
      } finally {
        connection.close();
      }
    },
    async begin() {
      const connection = connect();
      await run(connection, 'BEGIN IMMEDIATE');
      return {
        connection,
        query: (sql, params) => run(connection, sql, params),
        close: () => connection.close(),
      };
    },
    drop: () => rm(dir, { recursive: true, force: true }),
  };
}

// SQLite's own busy wait blocks the event loop, and with it a writer in this process.
function run(connection: Sqlite.Database, sql: string, params: unknown[] = []): Promise<Row[]> {
  return waitFor(() => {
    try {
      const statement = connection.prepare<unknown[], Row>(sql);
      if (statement.reader) return statement.all(...params);
      statement.run(...params);
      return [];
    } catch (error) {
      if (error instanceof Sqlite.SqliteError && error.code.startsWith('SQLITE_BUSY')) return false;
      throw error;
    }
  });
}
