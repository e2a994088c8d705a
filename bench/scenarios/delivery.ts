import { execFile } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { openStore, type Store } from 'spoolgc';
import { createBed, withStore, type Bed, type Engine } from '../support/beds.js';
import { bodyOf, KB, publishAll } from '../support/fill.js';
import { compare, heading, number, ratio, type Contender } from '../support/measure.js';
import type { Scenario } from '../support/scenario.js';

/** What is in the store besides the messages that are received. */
const OBSTACLES: Record<string, (store: Store, count: number) => Promise<unknown>> = {
  delayed: (store, count) => publishAll(store, 'bench', count, () => ({ delay: '1y' })),
  async suspended(store, count) {
    await publishAll(store, 'bench', count, () => ({}));
    // With one attempt each, a lease that runs out suspends.
    for (let taken = 0; taken < count;)
      taken += (await store.receive('reader', { max: 5_000, lease: 1 })).length;
    await sleep(5);
    await store.receive('reader', { max: 5_000 });
  },
  async blocked(store, count) {
    await publishAll(store, 'bench', count, (n) => ({ orderingKey: `key ${n % 10}` }));
    while ((await store.receive('reader', { max: 10, lease: '1y' })).length > 0);
  },
  "another subscription's": async (store, count) => {
    await store.subscribe('other', { topic: 'other' });
    await publishAll(store, 'other', count, () => ({}));
  },
};

export const receive =
  (engine: Engine): Scenario =>
  async ({ runs, scaled }) => {
    const [count, receives] = [scaled(1_000_000), Math.max(5, scaled(300))];
    heading(`${engine}: ${receives} receives of 10 messages, beside ${number(count)} other deliveries`);
    const body = bodyOf(KB);
    const receiving =
      (bed: Bed): Contender =>
      async () => {
        const store = await openStore(bed.address);
        await publishAll(store, 'bench', receives * 10, () => ({ body }));
        await bed.settle();
        const taken = [];
        const run = async () => {
          for (let n = 0; n < receives; n++)
            taken.push(...(await store.receive('reader', { max: 10, lease: '1h' })));
          if (taken.length !== receives * 10) throw new Error(`Received ${taken.length} messages.`);
        };
        return { run, after: () => store.ack(taken).then(() => store.close()) };
      };

    const beds: Record<string, Bed> = {};
    for (const [name, obstruct] of Object.entries({ none: async () => {}, ...OBSTACLES })) {
      beds[name] = await createBed(engine);
      await withStore(beds[name], async (store) => {
        await store.subscribe('reader', { topic: 'bench', retry: { attempts: 1 } });
        await obstruct(store, count);
      });
    }
    const ms = await compare(
      runs,
      Object.fromEntries(Object.entries(beds).map(([name, bed]) => [name, receiving(bed)])),
    );
    for (const name of Object.keys(OBSTACLES)) ratio(`${name}, times that with none`, ms[name] / ms.none);
    for (const bed of Object.values(beds)) await bed.drop();
  };

const STREAM_ALONE = fileURLToPath(new URL('../support/stream-alone.mjs', import.meta.url));

export const largeBody =
  (engine: Engine): Scenario =>
  async ({ scaled }) => {
    const megabytes = Math.max(3, scaled(500));
    heading(`${engine}: a part of ${megabytes} MB streamed in, streamed out and purged`);
    const bed = await createBed(engine);
    const { stdout } = await promisify(execFile)(process.execPath, [
      STREAM_ALONE,
      bed.address,
      String(megabytes),
    ]);
    ratio('peak memory, MB', Number(stdout), { atMost: 200 });
    await bed.drop();
  };
