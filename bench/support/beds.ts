import { closeSync, copyFileSync, fsyncSync, mkdtempSync, openSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import { createConnection } from 'mysql2/promise';
import { openStore, type Store } from 'spoolgc';
import { NOT_DURABLE, startMariaDb, type MariaDb } from '../../test/support/mariadb.js';
import { postgresBed } from './postgres-bed.js';
import { dataFolder, isRehearsal } from './rehearsal.js';

/** Memory for the data, as on a production server. Commits are durable, which is the default. */
const SERVER_SETTINGS = [
  '--innodb-buffer-pool-size=6G',
  '--innodb-log-file-size=2G',
  '--innodb-flush-log-at-trx-commit=1',
];

export interface Client {
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- raw rows
  query(sql: string): Promise<any[]>;
  close(): Promise<void>;
}

/** A database that every contender finds in the same state. */
export interface Bed {
  engine: Engine;
  address: string;
  connect(): Promise<Client>;
  /** Remembers the state. Contenders may then change only unreferenced messages and the bookkeeping. */
  save(): Promise<void>;
  restore(): Promise<void>;
  /** Waits for what the server still has to do in the background. */
  settle(): Promise<void>;
  drop(): Promise<void>;
}

export type Engine = 'MariaDB' | 'PostgreSQL' | 'SQLite';

export async function using<R extends { close(): Promise<unknown> }, T>(
  opening: Promise<R>,
  use: (resource: R) => Promise<T>,
) {
  const resource = await opening;
  try {
    return await use(resource);
  } finally {
    await resource.close();
  }
}

export const withStore = <T>(bed: Bed, use: (store: Store) => Promise<T>) =>
  using(openStore(bed.address, { migrate: true }), use);

let server: Promise<MariaDb> | undefined;
let databases = 0;

export const mariaDb = () =>
  (server ??= startMariaDb({ args: isRehearsal ? NOT_DURABLE : SERVER_SETTINGS, parent: dataFolder }));

export async function stopMariaDb(): Promise<void> {
  await (await server)?.stop();
}

export async function connectMysql(address: string): Promise<Client> {
  const connection = await createConnection({ uri: address, multipleStatements: true });
  await connection.query('SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED');
  return { query: async (sql) => (await connection.query(sql))[0] as [], close: () => connection.end() };
}

const BOOKKEEPING = [
  'refcount_log_1',
  'refcount_log_2',
  'refcount_totals',
  'zero_sum',
  'usage_log',
  'usage_totals',
];
/** The tables with a row for each message, and their column for its id. */
const BY_MESSAGE = { spool: 'id', parts: 'message_id', refcount_totals: 'message_id' };

export function mysqlBed(address: string): Bed {
  const connect = () => connectMysql(address);
  const run = (statements: string[]) => using(connect(), (client) => client.query(statements.join(';\n')));
  const tables = [...new Set([...Object.keys(BY_MESSAGE), ...BOOKKEEPING])];
  const unreferenced = (table: string) =>
    table in BY_MESSAGE
      ? `WHERE NOT EXISTS (SELECT 1 FROM spoolgc_refs r WHERE r.message_id = t.${BY_MESSAGE[table]})`
      : '';
  const bed: Bed = {
    engine: 'MariaDB',
    address,
    connect,
    async save() {
      await run(
        tables.map(
          (table) => `CREATE TABLE saved_${table} SELECT * FROM spoolgc_${table} t ${unreferenced(table)}`,
        ),
      );
    },
    async restore() {
      await bed.settle();
      const [{ live }] = await run(['SELECT EXISTS (SELECT 1 FROM spoolgc_refs) AS live']);
      const emptied = tables.filter((table) => !live || !(table in BY_MESSAGE));
      await run([
        ...emptied.map((table) => `TRUNCATE spoolgc_${table}`),
        ...tables.map((table) => `INSERT IGNORE INTO spoolgc_${table} SELECT * FROM saved_${table}`),
        ...tables.map((table) => `ANALYZE TABLE spoolgc_${table}`),
      ]);
      await bed.settle();
    },
    async settle() {
      if (isRehearsal) return;
      await using(connect(), async (client) => {
        await client.query('SET GLOBAL innodb_max_purge_lag_wait = 0');
        const names = (await client.query('SHOW TABLES')).map((row) => Object.values(row)[0]);
        // This writes out the tables' dirty pages.
        await client.query(`FLUSH TABLES ${names.join(', ')} FOR EXPORT; UNLOCK TABLES`);
      });
    },
    drop: async () => void (await run([`DROP DATABASE ${new URL(address).pathname.slice(1)}`])),
  };
  return bed;
}

export function sqliteBed(dir: string): Bed {
  const [file, saved] = [join(dir, 'store.db'), join(dir, 'saved.db')];
  const copy = (from: string, to: string) => {
    copyFileSync(from, to);
    const descriptor = openSync(to, 'r+');
    fsyncSync(descriptor);
    closeSync(descriptor);
  };
  return {
    engine: 'SQLite',
    address: file,
    async connect() {
      const db = new Sqlite(file);
      db.pragma('synchronous = FULL');
      const query = async (sql: string) =>
        /^\s*SELECT/.test(sql) ? db.prepare(sql).all() : (db.exec(sql), []);
      return { query, close: async () => void db.close() };
    },
    save: async () => copy(file, saved),
    restore: async () => copy(saved, file),
    settle: async () => {},
    drop: async () => rmSync(dir, { recursive: true, force: true }),
  };
}

/** It is removed when the process ends, if not before. */
export function newFolder(): string {
  const dir = mkdtempSync(join(dataFolder, 'spoolgc-bench-'));
  process.once('exit', () => rmSync(dir, { recursive: true, force: true }));
  return dir;
}

export async function createBed(engine: Engine): Promise<Bed> {
  if (engine === 'PostgreSQL') return postgresBed();
  if (engine === 'SQLite') return sqliteBed(newFolder());
  const { address } = await mariaDb();
  const name = `bench_${++databases}`;
  await using(connectMysql(address), (client) => client.query(`CREATE DATABASE ${name}`));
  return mysqlBed(`${address}/${name}`);
}
