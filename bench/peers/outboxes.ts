import type { RowDataPacket } from 'mysql2/promise';
import { openStore } from 'spoolgc';
import type { Bed } from '../support/beds.js';
import {
  expectCount,
  handleOrders,
  mysqlShop,
  orderIn,
  publishOrders,
  shareOut,
  sqliteShop,
  verifyEmpty,
  type Shop,
} from '../support/shop.js';

/** Messages that are published and consumed one at a time, each in a transaction of the application. */
export interface Outbox {
  shop: Shop;
  publish(count: number): Promise<unknown>;
  consume(count: number): Promise<unknown>;
  /** Whatever is left to do until nothing is stored. */
  finish(): Promise<unknown>;
  /** Also fails if anything is still stored. */
  close(count: number): Promise<unknown>;
}

export async function spoolgcOutbox(bed: Bed, subscribers: string[]): Promise<Outbox> {
  const store = await openStore(bed.address, { migrate: true });
  for (const name of subscribers) await store.subscribe(name, { topic: 'bench' });
  const shop: Shop = await (bed.engine === 'SQLite' ? sqliteShop : mysqlShop)(bed.address);
  let workers = [];
  return {
    shop,
    async publish(count) {
      await publishOrders(shop, store, count);
      // A report first does any routing that was put off.
      expectCount('stored messages', (await store.report()).messages.stored, count);
    },
    consume: async (count) => (workers = await handleOrders(shop, store, subscribers, count)),
    async finish() {
      await Promise.all(workers.map((worker) => worker.stop()));
      await store.purge();
    },
    async close(count) {
      await verifyEmpty(bed);
      expectCount('purged messages', (await store.report()).purged.messages, count);
      await store.close();
    },
  };
}

/** A row and a body for each subscriber, with prepared statements and one index, which serves the consumers. */
export function plainOutbox(bed: Bed, subscribers: string[]): Promise<Outbox> {
  return (bed.engine === 'SQLite' ? sqliteOutbox : mysqlOutbox)(bed.address, [...subscribers.keys()]);
}

const CREATE = `CREATE TABLE outbox (
  subscriber INTEGER NOT NULL, id INTEGER NOT NULL, body BLOB NOT NULL, PRIMARY KEY (subscriber, id))`;
const NEXT = 'SELECT id, body FROM outbox WHERE subscriber = ? ORDER BY id LIMIT 1';
const DELETE = 'DELETE FROM outbox WHERE subscriber = ? AND id = ?';

const insertFor = (subscribers: number[]) =>
  `INSERT INTO outbox (subscriber, id, body) VALUES ${subscribers.map(() => '(?, ?, ?)')}`;

function rowsFor(subscribers: number[], body: Buffer) {
  const id = orderIn(body);
  return subscribers.flatMap((subscriber) => [subscriber, id, body]);
}

const withoutCollector = (shop: Shop) => ({
  shop,
  finish: async () => {},
  close: async () => expectCount('rows in the outbox', await shop.count('outbox'), 0),
});

async function mysqlOutbox(address: string, subscribers: number[]): Promise<Outbox> {
  const shop = await mysqlShop(address);
  await shop.connections[0].query(CREATE);
  const insert = insertFor(subscribers);
  const consumeAll = (subscriber: number, count: number) => {
    const own = shop.connections.filter((_, n) => n % subscribers.length === subscriber);
    return shareOut(own, count, async (connection) => {
      await connection.query('BEGIN');
      let row: RowDataPacket;
      // The last row may be locked for a moment by a scan that ran past the end of another subscriber's.
      for (let tries = 0; !row; tries++) {
        if (tries > 1_000) throw new Error(`Subscriber ${subscriber} lacks a message.`);
        [[row]] = await connection.execute<RowDataPacket[]>(`${NEXT} FOR UPDATE SKIP LOCKED`, [subscriber]);
      }
      await shop.handle(connection, subscriber, row.body);
      await connection.execute(DELETE, [subscriber, row.id]);
      await connection.query('COMMIT');
    });
  };
  return {
    ...withoutCollector(shop),
    publish: (count) =>
      shop.placeOrders(count, (connection, body) => connection.execute(insert, rowsFor(subscribers, body))),
    consume: (count) => Promise.all(subscribers.map((subscriber) => consumeAll(subscriber, count))),
  };
}

async function sqliteOutbox(file: string, subscribers: number[]): Promise<Outbox> {
  const shop = await sqliteShop(file);
  const [db] = shop.connections;
  db.exec(CREATE);
  const [insert, next, remove] = [insertFor(subscribers), NEXT, DELETE].map((sql) => db.prepare(sql));
  const consumeOne = db.transaction((subscriber: number) => {
    const { id, body } = next.get(subscriber) as { id: number; body: Buffer };
    shop.handle(db, subscriber, body);
    remove.run(subscriber, id);
  });
  return {
    ...withoutCollector(shop),
    publish: (count) => shop.placeOrders(count, (_, body) => insert.run(rowsFor(subscribers, body))),
    async consume(count) {
      for (let n = 0; n < count; n++) for (const subscriber of subscribers) consumeOne.immediate(subscriber);
    },
  };
}
