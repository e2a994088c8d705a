import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { createPool } from 'mysql2/promise';
import { openStore } from 'spoolgc';
import { createBed, mariaDb, type Bed } from '../support/beds.js';

/** Publish and subscribe with leases and durable commits, in batches. */
export interface Queue {
  publish(bodies: Buffer[]): Promise<unknown>;
  /** Leases up to `max` messages, reads their bodies and acknowledges them. Returns the bytes read. */
  consume(subscriber: string, max: number): Promise<number>;
  collect(): Promise<unknown>;
  bytesOnDisk?(): Promise<number>;
  /** How many messages are still stored. */
  remaining(): Promise<number>;
  close(): Promise<unknown>;
}

async function bytesOnDisk(bed: Bed): Promise<number> {
  const folder = join((await mariaDb()).dataDir, new URL(bed.address).pathname);
  return readdirSync(folder).reduce((sum, file) => sum + statSync(join(folder, file)).size, 0);
}

/** Subscribers that are `apart` each open the store themselves, as they would in processes of their own. */
export async function spoolgcQueue(subscribers: string[], apart = false): Promise<Queue> {
  const bed = await createBed('MariaDB');
  const store = await openStore(bed.address, { migrate: true });
  for (const name of subscribers) await store.subscribe(name, { topic: 'bench' });
  const stores = await Promise.all(subscribers.map(() => (apart ? openStore(bed.address) : store)));
  return {
    publish: (bodies) =>
      store.publishMany(
        'bench',
        bodies.map((body) => ({ body })),
      ),
    async consume(subscriber, max) {
      const own = stores[subscribers.indexOf(subscriber)];
      const deliveries = await own.receive(subscriber, { max });
      let bytes = 0;
      for (const delivery of deliveries) bytes += (await delivery.bytes()).length;
      await own.ack(deliveries);
      return bytes;
    },
    collect: () => store.purge(),
    bytesOnDisk: () => bytesOnDisk(bed),
    remaining: async () => (await store.report()).messages.stored,
    close: () => Promise.all([store, ...stores].map((one) => one.close())).then(() => bed.drop()),
  };
}

/** One table, with a row and a body for each subscriber. It needs no collector. */
export async function copyPerSubscriber(subscribers: string[]): Promise<Queue> {
  const bed = await createBed('MariaDB');
  const pool = createPool({ uri: bed.address, multipleStatements: true, trace: false });
  pool.on('connection', (connection) =>
    connection.query('SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED'),
  );
  await pool.query(`CREATE TABLE queue (
    id BIGINT AUTO_INCREMENT PRIMARY KEY, subscriber INT NOT NULL, available_at BIGINT NOT NULL,
    body MEDIUMBLOB NOT NULL, KEY due (subscriber, available_at))`);
  async function inTransaction(work) {
    const connection = await pool.getConnection();
    try {
      return await work(connection);
    } finally {
      connection.release();
    }
  }
  return {
    publish: (bodies) =>
      inTransaction(async (connection) => {
        await connection.beginTransaction();
        const insert = `INSERT INTO queue (subscriber, available_at, body) VALUES ${bodies.map(() => '(?, ?, ?)')}`;
        for (const subscriber of subscribers.keys()) {
          await connection.execute(
            insert,
            bodies.flatMap((body) => [subscriber, Date.now(), body]),
          );
        }
        await connection.commit();
      }),
    consume: (subscriber, max) =>
      inTransaction(async (connection) => {
        const [[, rows]] = await connection.query(
          `BEGIN; SELECT id, body FROM queue FORCE INDEX (due) WHERE subscriber = ? AND available_at <= ?
           ORDER BY available_at LIMIT ? FOR UPDATE SKIP LOCKED`,
          [subscribers.indexOf(subscriber), Date.now(), max],
        );
        const ids = [0, ...rows.map(({ id }) => id)];
        await connection.query('UPDATE queue SET available_at = ? WHERE id IN (?); COMMIT', [
          Date.now() + 30_000,
          ids,
        ]);
        // With the list driving the join, the last few deletes do not scan the table and deadlock.
        await connection.query(
          `DELETE q FROM JSON_TABLE(?, '$[*]' COLUMNS (id BIGINT PATH '$')) k STRAIGHT_JOIN queue q ON q.id = k.id`,
          [JSON.stringify(ids)],
        );
        return rows.reduce((sum, { body }) => sum + body.length, 0);
      }),
    collect: async () => {},
    bytesOnDisk: () => bytesOnDisk(bed),
    remaining: async () => (await pool.query('SELECT COUNT(*) AS n FROM queue'))[0][0].n,
    close: () => pool.end().then(() => bed.drop()),
  };
}
