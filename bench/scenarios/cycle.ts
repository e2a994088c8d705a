import { copyPerSubscriber, spoolgcQueue, type Queue } from '../peers/queues.js';
import { bodyOf, KB, namesOf } from '../support/fill.js';
import { compare, heading, number, ratio, type Contender } from '../support/measure.js';
import type { Scenario } from '../support/scenario.js';

const BATCH = 100;
const APART = 'spoolgc, no cache shared by subscribers';
const COPY = 'a copy per subscriber';

interface Work {
  count: number;
  size: number;
  subscribers: string[];
}

/** One publisher publishes everything; then all subscribers consume at once; then the garbage is collected. */
function cycle(
  { count, size, subscribers }: Work,
  open: (subscribers: string[]) => Promise<Queue>,
  onFull?: (bytes: number) => void,
): Contender {
  const bodies = Array.from({ length: BATCH }, () => bodyOf(size));
  return async () => {
    const queue = await open(subscribers);
    const consumeAll = async (subscriber: string) => {
      // A receive may come back empty while another subscriber's has a row locked.
      for (let left = count * size, empty = 0; left > 0;) {
        const read = await queue.consume(subscriber, BATCH);
        if (read === 0 && ++empty > 1_000) throw new Error(`${subscriber} lacks ${left} bytes.`);
        left -= read;
      }
    };
    return {
      async run() {
        for (let sent = 0; sent < count; sent += BATCH) await queue.publish(bodies.slice(0, count - sent));
        onFull?.(await queue.bytesOnDisk());
        await Promise.all(subscribers.map(consumeAll));
        await queue.collect();
      },
      async after() {
        if ((await queue.remaining()) !== 0) throw new Error('Messages are left.');
        await queue.close();
      },
    };
  };
}

const describe = ({ count, size, subscribers }: Work) =>
  `MariaDB: publish, deliver, acknowledge and collect ${number(count)} messages of ${size / KB} KB, fan-out ${subscribers.length}`;

export const wideCycle: Scenario = async ({ runs, scaled }) => {
  const work = { count: scaled(5_000), size: 32 * KB, subscribers: namesOf('reader', 8) };
  heading(describe(work));
  const disk = { ours: 0, copies: 0 };
  const ms = await compare(runs, {
    spoolgc: cycle(work, spoolgcQueue, (bytes) => (disk.ours = bytes)),
    [APART]: cycle(work, (names) => spoolgcQueue(names, true)),
    [COPY]: cycle(work, copyPerSubscriber, (bytes) => (disk.copies = bytes)),
  });
  ratio(`times as fast as ${COPY}`, ms[COPY] / ms.spoolgc, { atLeast: 3 });
  ratio('the same, with no shared cache', ms[COPY] / ms[APART], { atLeast: 2 });
  ratio(
    `times less disk (${number(disk.ours / 1e6)} MB, ${number(disk.copies / 1e6)} MB)`,
    disk.copies / disk.ours,
    { atLeast: 6 },
  );
};

export const smallCycle: Scenario = async ({ runs, scaled }) => {
  const work = { count: scaled(20_000), size: KB, subscribers: namesOf('reader', 4) };
  heading(describe(work));
  const ms = await compare(runs, {
    spoolgc: cycle(work, spoolgcQueue),
    [APART]: cycle(work, (names) => spoolgcQueue(names, true)),
    [COPY]: cycle(work, copyPerSubscriber),
  });
  ratio(`times as fast as ${COPY}`, ms[COPY] / ms.spoolgc, { atLeast: 1 });
  ratio('the same, with no shared cache', ms[COPY] / ms[APART]);
};
