import Sqlite from 'better-sqlite3';
import { createConnection, type Connection } from 'mysql2/promise';
import type { Store, Worker } from 'spoolgc';
import { waitFor } from '../../test/support/wait.js';
import { using, type Bed } from './beds.js';
import { bodyOf, KB } from './fill.js';

// The application of the one-at-a-time scenarios. It places each order in a transaction, with a message.
// Each subscriber's handler then inserts a row for that order.

export const CONNECTIONS = 8;

export type ShopConnection = Connection | Sqlite.Database;

export interface Shop<C extends ShopConnection = ShopConnection> {
  connections: C[];
  /** Runs a transaction for each order, in which `publish` is called. On SQLite it must not wait. */
  placeOrders(count: number, publish: (connection: C, body: Buffer) => unknown): Promise<void>;
  /** The handler's one statement. The primary key refuses a second delivery. */
  handle(connection: C, subscriber: number, body: Buffer): unknown;
  /** The rows that are committed. */
  count(table: string): Promise<number>;
  close(): Promise<unknown>;
}

const TABLES = [
  'CREATE TABLE orders (id INTEGER PRIMARY KEY, total INTEGER NOT NULL)',
  'CREATE TABLE handled (subscriber INTEGER, order_id INTEGER, PRIMARY KEY (subscriber, order_id))',
];
const INSERT_ORDER = 'INSERT INTO orders (id, total) VALUES (?, 100)';
const INSERT_HANDLED = 'INSERT INTO handled (subscriber, order_id) VALUES (?, ?)';

const BODY = bodyOf(KB);

export function bodyFor(order: number): Buffer {
  const body = Buffer.from(BODY);
  body.writeUInt32BE(order);
  return body;
}

export function orderIn(body: Buffer): number {
  if (body.compare(BODY, 4, KB, 4) !== 0) throw new Error('A body has changed.');
  return body.readUInt32BE();
}

/** Calls `step` for 0 to `count` - 1, with each of the `lanes` taking one number at a time. */
export async function shareOut<L>(lanes: L[], count: number, step: (lane: L, n: number) => Promise<unknown>) {
  let next = 0;
  await Promise.all(
    lanes.map(async (lane) => {
      while (next < count) await step(lane, next++);
    }),
  );
}

export async function mysqlShop(address: string): Promise<Shop<Connection>> {
  const connections = await Promise.all(
    Array.from({ length: CONNECTIONS }, async () => {
      const connection = await createConnection({ uri: address, trace: false });
      await connection.query('SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED');
      return connection;
    }),
  );
  for (const table of TABLES) await connections[0].query(table);
  return {
    connections,
    placeOrders: (count, publish) =>
      shareOut(connections, count, async (connection, order) => {
        await connection.query('BEGIN');
        await connection.query(INSERT_ORDER, [order]);
        await publish(connection, bodyFor(order));
        await connection.query('COMMIT');
      }),
    handle: (connection, subscriber, body) => connection.query(INSERT_HANDLED, [subscriber, orderIn(body)]),
    count: async (table) => (await connections[0].query(`SELECT COUNT(*) AS n FROM ${table}`))[0][0].n,
    close: () => Promise.all(connections.map((connection) => connection.end())),
  };
}

export async function sqliteShop(file: string): Promise<Shop<Sqlite.Database>> {
  const db = new Sqlite(file);
  db.pragma('journal_mode = WAL');
  db.pragma('synchronous = FULL');
  for (const table of TABLES) db.exec(table);
  const insertOrder = db.prepare(INSERT_ORDER);
  const inserts = new WeakMap<Sqlite.Database, Sqlite.Statement>();
  return {
    connections: [db],
    async placeOrders(count, publish) {
      const place = db.transaction((order: number) => {
        insertOrder.run(order);
        publish(db, bodyFor(order));
      });
      for (let order = 0; order < count; order++) place.immediate(order);
    },
    handle(connection, subscriber, body) {
      if (!inserts.has(connection)) inserts.set(connection, connection.prepare(INSERT_HANDLED));
      inserts.get(connection).run(subscriber, orderIn(body));
    },
    count: async (table) => db.prepare(`SELECT COUNT(*) FROM ${table}`).pluck().get() as number,
    close: async () => db.close(),
  };
}

export function publishOrders(shop: Shop, store: Store, count: number): Promise<void> {
  return shop.placeOrders(count, (connection, body) =>
    connection instanceof Sqlite
      ? store.publishSync('bench', { body }, { connection })
      : store.publish('bench', { body }, { connection }),
  );
}

/** Starts transactional workers, with 8 handlers in all. Returns them once every handler's row is committed. */
export async function handleOrders(shop: Shop, store: Store, subscribers: string[], count: number) {
  const total = count * subscribers.length;
  const options = { transactional: true, concurrency: CONNECTIONS / subscribers.length } as const;
  let workers: Worker[];
  await new Promise<void>((resolve, reject) => {
    let left = total;
    workers = subscribers.map((name, subscriber) =>
      store
        .work<ShopConnection>(
          name,
          async (delivery, { connection }) => {
            await shop.handle(connection, subscriber, await delivery.bytes());
            if (--left === 0) resolve();
          },
          options,
        )
        .on('error', reject),
    );
  });
  await waitFor(async () => (await shop.count('handled')) === total, { interval: 1 });
  return workers;
}

export function expectCount(what: string, found: number, expected: number): void {
  if (found !== expected) throw new Error(`Expected ${expected} ${what}, but found ${found}.`);
}

/** For after a purge. */
export async function verifyEmpty(bed: Bed): Promise<void> {
  await using(bed.connect(), async (client) => {
    for (const table of ['spoolgc_spool', 'spoolgc_parts', 'spoolgc_refs']) {
      const [{ n }] = await client.query(`SELECT COUNT(*) AS n FROM ${table}`);
      expectCount(`rows in ${table}`, Number(n), 0);
    }
  });
}
