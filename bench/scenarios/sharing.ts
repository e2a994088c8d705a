import Sqlite from 'better-sqlite3';
import { createConnection } from 'mysql2/promise';
import type { Message, Store, WriteOptions } from 'spoolgc';
import { createBed, using, withStore, type Bed, type Engine } from '../support/beds.js';
import { bodyOf, KB } from '../support/fill.js';
import { heading, inTurns, printTimes, ratio, timed } from '../support/measure.js';
import { connectPostgres } from '../support/postgres-bed.js';
import type { Scenario } from '../support/scenario.js';
import { expectCount, verifyEmpty } from '../support/shop.js';

/** Large enough to be shared, whatever the scale. */
const LEAST_BYTES = 100_000;
const ENVELOPE = bodyOf(KB);

async function connectAsCaller({ engine, address }: Bed) {
  if (engine === 'SQLite') {
    const connection = new Sqlite(address);
    connection.pragma('synchronous = FULL');
    return {
      connection,
      run: async (sql: string) => connection.exec(sql),
      close: async () => connection.close(),
    };
  }
  const connection = await (engine === 'MariaDB' ? createConnection(address) : connectPostgres(address));
  return { connection, run: async (sql: string) => connection.query(sql), close: () => connection.end() };
}

async function publishScan(store: Store, bytes: number): Promise<Message> {
  const chunk = bodyOf(LEAST_BYTES);
  async function* data() {
    for (let sent = 0; sent < bytes; sent += LEAST_BYTES) yield chunk;
  }
  const { id } = await store.publish('bench', { body: ENVELOPE, parts: [{ name: 'scan', data: data() }] });
  return store.get(id);
}

/** By the store's own figure, and by what is really in its table of parts. */
async function sizeOf(bed: Bed, store: Store) {
  const { stored } = (await store.report()).bytes;
  const [{ bytes }] = await using(bed.connect(), (client) =>
    client.query('SELECT SUM(LENGTH(data)) AS bytes FROM spoolgc_parts'),
  );
  expectCount('stored bytes in the report', stored, Number(bytes));
  return stored;
}

export const sharing =
  (engine: Engine): Scenario =>
  async ({ runs, scaled }) => {
    const bed = await createBed(engine);
    const forwards = runs * Math.max(2, scaled(30));
    await withStore(bed, async (store) => {
      await store.subscribe('reader', { topic: 'bench' });
      const sources: Record<string, Message> = {};
      for (const bytes of [scaled(20), 1 + scaled(1_999)].map((chunks) => chunks * LEAST_BYTES))
        sources[`with ${bytes / 1e6} MB`] = await publishScan(store, bytes);
      await bed.settle();
      const before = await sizeOf(bed, store);

      const forward = (name: string, options?: WriteOptions) =>
        store.publish(
          'bench',
          { body: ENVELOPE, parts: [{ name: 'scan', data: sources[name].part('scan') }] },
          options,
        );
      await using(connectAsCaller(bed), async ({ connection, run }) => {
        const ways = {
          'by itself': forward,
          "in a caller's transaction": async (name: string) => {
            await run(engine === 'SQLite' ? 'BEGIN IMMEDIATE' : 'BEGIN');
            await forward(name, { connection });
            await run('COMMIT');
          },
        };
        for (const [how, send] of Object.entries(ways)) {
          heading(
            `${engine}: a forward of an attachment with a new envelope of 1 KB, ${how}, of ${forwards} tries`,
          );
          const times = await inTurns(forwards, Object.keys(sources), (name) => timed(() => send(name)));
          const [small, large] = Object.entries(times).map(([name, all]) => printTimes(name, all));
          ratio('large to small', large / small, { atMost: 1.5 });
        }
      });
      const growth = (await sizeOf(bed, store)) - before;
      ratio('stored bytes that each forward added', growth / (4 * forwards), { atMost: KB });
      await store.drop('reader', { all: true, force: true });
      expectCount('purged bytes', (await store.purge()).bytes, before + growth);
    });
    await verifyEmpty(bed);
    await bed.drop();
  };
