import Sqlite from 'better-sqlite3';
import { createConnection } from 'mysql2/promise';
import type { NewMessage, Store, SubscribeOptions } from 'spoolgc';
import { createBed, using, withStore, type Bed, type Engine } from '../support/beds.js';
import { bodyOf, KB } from '../support/fill.js';
import { heading, inTurns, median, printTimes, ratio, timed } from '../support/measure.js';
import { connectPostgres } from '../support/postgres-bed.js';
import type { Scenario } from '../support/scenario.js';
import { expectCount } from '../support/shop.js';

const FEW = 4;
const BATCH = 500;

/** Subscription `n`, and the topic of a message that only it wants. */
const SHAPES: Record<string, (n: number) => [SubscribeOptions, string]> = {
  'filters on one topic': (n) => [{ topic: 'orders', filter: { kind: 'order', 'customer.id': n } }, 'orders'],
  'a topic each': (n) => [{ topic: `orders.${n}` }, `orders.${n}`],
  'patterns such as tenant.7.*': (n) => [{ topic: `tenant.${n}.*` }, `tenant.${n}.orders`],
  'patterns such as *.7': (n) => [{ topic: `*.${n}` }, `orders.${n}`],
};

/** An application's own connection. */
async function connectCaller({ engine, address }: Bed) {
  if (engine === 'SQLite') {
    const connection = new Sqlite(address);
    return {
      connection,
      query: (sql: string) => connection.exec(sql),
      close: async () => connection.close(),
    };
  }
  if (engine === 'PostgreSQL') {
    const connection = await connectPostgres(address);
    return { connection, query: (sql: string) => connection.query(sql), close: () => connection.end() };
  }
  const connection = await createConnection(address);
  return { connection, query: (sql: string) => connection.query(sql), close: () => connection.end() };
}

export const routing =
  (engine: Engine): Scenario =>
  async ({ runs, scaled }) => {
    const [many, singles, batches] = [1_000, 2_000, 20].map(scaled);
    const perBatch = Math.min(BATCH, singles);
    const body = bodyOf(KB);
    const messageFor = (id: number): NewMessage => ({
      body,
      properties: { kind: 'order', customer: { id } },
    });

    for (const [shape, subscriptionOf] of Object.entries(SHAPES)) {
      heading(`${engine}: routing by ${shape}, each message to one of ${FEW} or of ${many} subscriptions`);
      const topicOf = (n: number) => subscriptionOf(n)[1];

      const measure = async (count: number) => {
        const bed = await createBed(engine);
        const times = await withStore(bed, async (store: Store) => {
          for (let n = 0; n < count; n++) await store.subscribe(`s${n}`, subscriptionOf(n)[0]);
          const single = await timed(async () => {
            for (let n = 0; n < singles; n++) await store.publish(topicOf(n % count), messageFor(n % count));
          });
          const batch = await timed(async () => {
            for (let n = 0; n < batches; n++) {
              const messages = Array.from({ length: perBatch }, (_, m) =>
                messageFor((n * perBatch + m) % count),
              );
              await store.publishMany(topicOf(n % count), messages);
            }
          });
          const arrival = await using(connectCaller(bed), (client) =>
            timed(async () => {
              for (let n = 0; n < singles; n++) {
                await client.query('BEGIN');
                await store.publish(topicOf(n % count), messageFor(n % count), {
                  connection: client.connection,
                });
                await client.query('COMMIT');
              }
              // It routes whatever has arrived.
              await store.receive('s0');
            }),
          );
          return { single, batch, arrival };
        });
        const [{ n }] = await using(bed.connect(), (client) =>
          client.query('SELECT COUNT(*) AS n FROM spoolgc_refs'),
        );
        expectCount('references', Number(n), 2 * singles + batches * perBatch);
        await bed.drop();
        return times;
      };

      const results = await inTurns(runs, ['few', 'many'], (name) => measure(name === 'few' ? FEW : many));
      for (const [way, label] of [
        ['single', `${singles} single publishes`],
        ['batch', `${batches} batches of ${perBatch}`],
        ['arrival', `${singles} in callers' transactions`],
      ] as const) {
        const crowded = printTimes(
          `${label}, among ${many}`,
          results.many.map((times) => times[way]),
        );
        ratio(`  times as long as among ${FEW}`, crowded / median(results.few.map((times) => times[way])));
      }
    }
  };
