import { createHash, randomBytes } from 'node:crypto';
import { Readable } from 'node:stream';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Store } from 'spoolgc';
import { createBed, using, withStore, type Bed, type Engine } from '../support/beds.js';
import { KB, textOf } from '../support/fill.js';
import { compare, heading, inTurns, median, number, ratio, type Contender } from '../support/measure.js';
import type { Scenario } from '../support/scenario.js';
import { startDaemon, type Daemon } from '../support/served.js';
import { expectCount, verifyEmpty } from '../support/shop.js';
import { statementsPerSecond } from '../support/statements.js';

const BATCH = 100;
const RECEIVE = '/subscriptions/reader/receive';

/** Subscription "reader" gets the topic "bench". `use` must leave every message acknowledged. */
async function served(engine: Engine, use: (daemon: Daemon, store: Store, bed: Bed) => Promise<void>) {
  const bed = await createBed(engine);
  await withStore(bed, async (store) => {
    await store.subscribe('reader', { topic: 'bench', lease: '1h' });
    await using(startDaemon(bed), (daemon) => use(daemon, store, bed));
    await store.purge();
  });
  await verifyEmpty(bed);
  await bed.drop();
}

interface Way {
  publish(messages: { body: string }[]): Promise<unknown>;
  /** Receives and acknowledges a batch, and returns its bodies. */
  consume(): Promise<string[]>;
}

const inProcess = (store: Store): Way => ({
  publish: (messages) => store.publishMany('bench', messages),
  async consume() {
    const deliveries = await store.receive('reader', { max: BATCH });
    const bodies = await Promise.all(deliveries.map((delivery) => delivery.text()));
    await store.ack(deliveries);
    return bodies;
  },
});

const overHttp = ({ post }: Daemon): Way => ({
  publish: (messages) => post('/topics/bench/batch', { messages }),
  async consume() {
    const { deliveries } = await post(RECEIVE, { max: BATCH });
    await post('/ack', { receipts: deliveries.map(({ receipt }) => receipt) });
    return deliveries.map(({ parts }) => parts[0].text);
  },
});

export const httpBatches =
  (engine: Engine): Scenario =>
  ({ runs, scaled }) => {
    const batches = scaled(200);
    heading(
      `${engine}: ${number(batches * BATCH)} messages of 1 KB published, received and acknowledged, ${BATCH} at a time`,
    );
    const messages = Array.from({ length: BATCH }, () => ({ body: textOf(KB) }));
    const sent = new Set(messages.map(({ body }) => body));
    async function cycle(way: Way, count: number) {
      for (let n = 0; n < count; n++) await way.publish(messages);
      for (let n = 0; n < count; n++)
        expectCount('whole bodies', (await way.consume()).filter((body) => sent.has(body)).length, BATCH);
    }
    return served(engine, async (daemon, store, bed) => {
      const cycling =
        (way: Way): Contender =>
        async () => {
          await cycle(way, Math.ceil(batches / 10));
          await store.purge();
          await bed.settle();
          return { run: () => cycle(way, batches) };
        };
      const ms = await compare(runs, { library: cycling(inProcess(store)), HTTP: cycling(overHttp(daemon)) });
      ratio("rate over HTTP, times the library's", ms.library / ms.HTTP, { atLeast: 0.5 });
    });
  };

export const httpLarge =
  (engine: Engine): Scenario =>
  ({ scaled }) => {
    const megabytes = Math.max(3, scaled(500));
    heading(`${engine}: a body of ${megabytes} MB in and out over HTTP`);
    const [sent, read] = [createHash('sha1'), createHash('sha1')];
    function* body() {
      for (let n = 0; n < megabytes * 16; n++) {
        const chunk = randomBytes(62_500);
        sent.update(chunk);
        yield chunk;
      }
    }
    return served(engine, async ({ send, post, peakMegabytes }) => {
      await json(await send('/topics/bench/messages', Readable.from(body())));
      const [{ id, receipt, size }] = (await post(RECEIVE, {})).deliveries;
      expectCount('bytes', size, megabytes * 1e6);
      for await (const chunk of await send(`/messages/${id}/parts/body`)) read.update(chunk);
      if (sent.digest('hex') !== read.digest('hex')) throw new Error('The body changed.');
      await post('/ack', { receipts: [receipt] });
      ratio("the daemon's peak memory, MB", peakMegabytes(), { atMost: 200 });
    });
  };

export const httpPolls: Scenario = ({ runs, scaled }) => {
  const [few, many] = [scaled(10), Math.max(5, scaled(1_000))];
  const [settling, watched] = [Math.max(50, scaled(3_000)), Math.max(200, scaled(4_000))];
  heading(`MariaDB: statements a second while ${number(many)} long polls wait, and while ${few} do`);
  return served('MariaDB', async ({ post }, store, bed) => {
    const rates = await inTurns(runs, [String(few), String(many)], async (count) => {
      const length = Number(count);
      const polls = Promise.all(Array.from({ length }, () => post(RECEIVE, { wait: '60s' })));
      // A poll that is refused ends the scenario at once.
      await Promise.race([polls, sleep(settling)]);
      const rate = await statementsPerSecond(bed, watched);
      // That each gets a message shows that all were waiting.
      await store.publishMany(
        'bench',
        Array.from({ length }, () => ({ body: 'x' })),
      );
      const receipts = (await polls).flatMap(({ deliveries }) => deliveries.map(({ receipt }) => receipt));
      expectCount('acknowledgements', (await post('/ack', { receipts })).acknowledged, length);
      return rate;
    });
    const [withFew, withMany] = [median(rates[few]), median(rates[many])];
    ratio(`with ${few} waiting`, withFew);
    // A window can catch one look more or less.
    ratio(`with ${number(many)} waiting`, withMany, { atMost: withFew * 1.05 });
  });
};
