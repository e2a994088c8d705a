import { inject, onTestFinished } from 'vitest';
import { openStore } from '../../src/index.js';
import type { Driver, Isolation, Query, RawConnection } from './driver.js';
import { createMySqlDriver } from './mysql-driver.js';
import { createPostgresDriver } from './postgres-driver.js';
import { createSqliteDriver } from './sqlite-driver.js';

type Store = Awaited<ReturnType<typeof openStore>>;
type StoreOptions = Parameters<typeof openStore>[1];

/** A caller's open transaction. Its connection stays open after it ends. */
export interface CallerTransaction<C extends RawConnection = RawConnection> {
  connection: C;
  query: Query;
  commit(): Promise<void>;
  rollback(): Promise<void>;
}

export interface TestDatabase<C extends RawConnection = RawConnection> {
  address: string;
  /** Opens a store, migrating unless told otherwise, and closes it when the test ends. */
  open(options?: StoreOptions): Promise<Store>;
  /** Raw SQL on a connection of the test's own. */
  query: Query;
  /** The number of rows in spoolgc_<table>. */
  count(table: string): Promise<number>;
  /** By default at the server's own level, which on MySQL is REPEATABLE READ. SQLite ignores the level and takes the write lock at once. */
  begin(options?: { isolation?: Isolation }): Promise<CallerTransaction<C>>;
  /** Cleans up before the test ends, for a test that creates many databases. */
  dispose(): Promise<void>;
}

export interface Engine<C extends RawConnection = RawConnection> {
  name: 'sqlite' | 'mysql' | 'postgres';
  /** An empty database that lasts until the current test ends. */
  create(): Promise<TestDatabase<C>>;
}

export const sqlite = {
  name: 'sqlite',
  create: async () => forCurrentTest(await createSqliteDriver()),
} satisfies Engine;

export const mysql = {
  name: 'mysql',
  /** Pass `server` to use one that the test started, in place of the shared one. */
  create: async (server = inject('mysqlServer')) => forCurrentTest(await createMySqlDriver(server)),
} satisfies Engine;

export const postgres = {
  name: 'postgres',
  create: async (server = inject('postgresServer')) => forCurrentTest(await createPostgresDriver(server)),
} satisfies Engine;

export const engines: Engine[] = [sqlite, mysql, postgres];

/** For a database of the engine `mysql`, which is either. */
export async function isMariaDb(db: TestDatabase) {
  const [{ version }] = await db.query('SELECT VERSION() AS version');
  return String(version).includes('MariaDB');
}

export async function freshStore<C extends RawConnection>(engine: Engine<C>, options?: StoreOptions) {
  const db = await engine.create();
  return { store: await db.open(options), db };
}

function forCurrentTest<C extends RawConnection>(driver: Driver<C>): TestDatabase<C> {
  const stores: Store[] = [];
  const callers: { close(): void }[] = [];

  async function cleanUp() {
    // Callers first, since a store may be waiting for one of their locks.
    for (const caller of callers) caller.close();
    try {
      await Promise.all(stores.map((store) => store.close()));
    } finally {
      await driver.drop();
    }
  }
  let disposed: Promise<void> | undefined;
  const dispose = () => (disposed ??= cleanUp());
  onTestFinished(dispose);

  return {
    address: driver.address,
    query: driver.query,
    dispose,
    async open(options) {
      const store = await openStore(driver.address, { migrate: true, ...options });
      stores.push(store);
      return store;
    },
    async count(table) {
      const [row] = await driver.query(`SELECT COUNT(*) AS n FROM spoolgc_${table}`);
      return Number(row?.n);
    },
    async begin({ isolation } = {}) {
      const caller = await driver.begin(isolation);
      callers.push(caller);
      const { connection, query } = caller;
      return {
        connection,
        query,
        commit: async () => void (await query('COMMIT')),
        rollback: async () => void (await query('ROLLBACK')),
      };
    },
  };
}
