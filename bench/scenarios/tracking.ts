import { randomInt } from 'node:crypto';
import { openStore, type Store } from 'spoolgc';
import { createBed, withStore, type Engine } from '../support/beds.js';
import { acknowledgeAll, bodyOf, KB, namesOf, publishAll } from '../support/fill.js';
import { compare, heading, median, number, ratio, timed, type Contender } from '../support/measure.js';
import type { Scenario } from '../support/scenario.js';
import { expectCount } from '../support/shop.js';

const TRACKING = { for: '7d', properties: ['orderId'] };
const SUBSCRIBERS = namesOf('reader', 4);
const BATCH = 100;
const body = bodyOf(KB);
const order = (orderId: number) => ({ body, properties: { orderId } });

async function inBatches(store: Store, count: number) {
  for (let sent = 0; sent < count; sent += BATCH)
    await store.publishMany(
      'bench',
      Array.from({ length: Math.min(BATCH, count - sent) }, (_, n) => order(sent + n)),
    );
  const consume = async (name: string) => {
    while ((await store.ack(await store.receive(name, { max: BATCH }))).acknowledged > 0);
  };
  await Promise.all(SUBSCRIBERS.map(consume));
}

async function oneAtATime(store: Store, count: number) {
  for (let sent = 0; sent < count; sent++) await store.publish('bench', order(sent));
  const consume = (name: string) =>
    new Promise((resolve) => {
      let left = count;
      const worker = store.work(name, () => void (--left === 0 && resolve(worker.stop())));
    });
  await Promise.all(SUBSCRIBERS.map(consume));
}

function cycle(engine: Engine, count: number, send: typeof inBatches, isTracked: boolean): Contender {
  return async () => {
    const bed = await createBed(engine);
    const store = await openStore(bed.address, { migrate: true });
    await store.topic('bench', isTracked ? { tracking: TRACKING } : {});
    for (const name of SUBSCRIBERS) await store.subscribe(name, { topic: 'bench' });
    return {
      run: () => send(store, count).then(() => store.purge()),
      async after() {
        const { purged, tracking } = await store.report();
        expectCount('purged messages', purged.messages, count);
        expectCount('stories', tracking.messages, isTracked ? count : 0);
        await store.close().then(() => bed.drop());
      },
    };
  };
}

export const tracking =
  (engine: Engine): Scenario =>
  async ({ runs, scaled }) => {
    for (const [how, send, count] of [
      ['in batches of 100', inBatches, scaled(10_000)],
      ['one at a time', oneAtATime, scaled(2_000)],
    ] as const) {
      heading(
        `${engine}: the whole cycle of ${number(count)} messages ${how}, fan-out 4, with one tracked property`,
      );
      const ms = await compare(runs, {
        tracked: cycle(engine, count, send, true),
        plain: cycle(engine, count, send, false),
      });
      ratio('times the plain cycle', ms.tracked / ms.plain, { atMost: 1.25 });
    }
  };

export const trace =
  (engine: Engine): Scenario =>
  async ({ scaled }) => {
    const count = scaled(1_000_000);
    heading(
      `${engine}: ms to trace one order among ${number(count)} that were delivered and purged, of 100 tries`,
    );
    const bed = await createBed(engine);
    await withStore(bed, async (store) => {
      await store.topic('bench', { tracking: TRACKING });
      await store.subscribe('reader', { topic: 'bench' });
      await publishAll(store, 'bench', count, (orderId) => ({ properties: { orderId } }));
      await acknowledgeAll(store, ['reader']);
      await store.purge();
      const times: number[] = [];
      const find = async () => {
        const { messages } = await store.trace({ filter: { orderId: randomInt(count) } });
        expectCount('events', messages[0].events.length, 4);
      };
      while (times.length < 100) times.push(await timed(find));
      ratio('median', median(times));
      ratio('longest', Math.max(...times), { atMost: 50 });
    });
    await bed.drop();
  };
