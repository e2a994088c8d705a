import type { Store } from 'spoolgc';
import { waitFor } from '../../test/support/wait.js';
import { antiJoin, ptArchiver, spoolgc } from '../peers/cleaners.js';
import { createBed, using, withStore, type Bed } from '../support/beds.js';
import { namesOf, saved, type Filled } from '../support/fill.js';
import { compare, heading, number, ratio } from '../support/measure.js';
import type { Scenario } from '../support/scenario.js';
import {
  bodyFor,
  CONNECTIONS,
  expectCount,
  handleOrders,
  mysqlShop,
  publishOrders,
  shareOut,
} from '../support/shop.js';

/** Publishes and acknowledges `count` messages, one at a time. */
type Traffic = (bed: Bed, store: Store, subscribers: string[], count: number) => Promise<unknown>;

const inTransactions: Traffic = (bed, store, subscribers, count) =>
  using(mysqlShop(bed.address), async (shop) => {
    await publishOrders(shop, store, count);
    await handleOrders(shop, store, subscribers, count);
  });

const inPlainCalls: Traffic = async (_, store, subscribers, count) => {
  await shareOut(namesOf('publisher', CONNECTIONS), count, (_, n) =>
    store.publish('bench', { body: bodyFor(n) }),
  );
  const consumeAll = (name: string) =>
    shareOut(namesOf('consumer', CONNECTIONS / subscribers.length), count, async () => {
      // A receive may come back empty while another has a row locked.
      const delivery = await waitFor(async () => (await store.receive(name, { max: 1 }))[0], { interval: 1 });
      await store.ack(delivery);
    });
  await Promise.all(subscribers.map(consumeAll));
};

/** No collector runs meanwhile. Commits are not durable while it fills, which changes only how long that takes. */
async function garbageOf(traffic: Traffic, count: number, fanOut: number): Promise<Filled> {
  const bed = await createBed('MariaDB');
  const subscribers = namesOf('reader', fanOut);
  await using(bed.connect(), async (client) => {
    await client.query('SET GLOBAL innodb_flush_log_at_trx_commit = 0');
    await withStore(bed, async (store) => {
      for (const name of subscribers) await store.subscribe(name, { topic: 'bench' });
      await traffic(bed, store, subscribers, count);
    }).finally(() => client.query('SET GLOBAL innodb_flush_log_at_trx_commit = 1'));
  });
  await bed.save();
  const filled = await saved(bed, 0);
  // The peers, and the bed's restore, know garbage only by its having no reference.
  expectCount('messages with no reference once the store was closed', filled.garbage.length, count);
  return filled;
}

const CASES = [
  { how: 'in transactions', traffic: inTransactions, messages: 20_000, target: { atLeast: 1.5 } },
  // Fewer, since filling this way takes several commits for each delivery.
  { how: 'by plain calls', traffic: inPlainCalls, messages: 5_000, target: {} },
];

export const singlePurge: Scenario = async ({ runs, scaled, outsiders }) => {
  for (const { how, traffic, messages, target } of CASES) {
    for (const fanOut of [1, 4]) {
      const count = scaled(messages);
      heading(
        `MariaDB: purge ${number(count)} messages, published and consumed one at a time ${how}, fan-out ${fanOut}`,
      );
      const filled = await garbageOf(traffic, count, fanOut);
      const ms = await compare(runs, {
        spoolgc: spoolgc(filled),
        ...(outsiders && { 'pt-archiver': ptArchiver(filled) }),
        'anti-join': antiJoin(filled),
      });
      if (outsiders) ratio('times as fast as pt-archiver', ms['pt-archiver'] / ms.spoolgc, target);
      ratio('times as fast as the anti-join', ms['anti-join'] / ms.spoolgc);
      await filled.bed.drop();
    }
  }
};
