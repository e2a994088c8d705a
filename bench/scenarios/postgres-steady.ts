import { setTimeout as sleep } from 'node:timers/promises';
import { peersOnPostgres, spoolgc, type OpenQueue, type PostgresQueue } from '../peers/postgres/queues.js';
import { KB, namesOf, textOf } from '../support/fill.js';
import { heading, line, number, ratio } from '../support/measure.js';
import { bytesIn, connectPostgres } from '../support/postgres-bed.js';
import type { Scenario } from '../support/scenario.js';

const SUBSCRIBERS = namesOf('reader', 4);
const MINUTE = 60_000;
/** The publishers wait while the consumers are this many messages behind. */
const MOST_BEHIND = 1_000;

/** Publishes one message at a time in applications' transactions, and consumes and collects meanwhile. */
async function startLoad(open: OpenQueue, perSecond = Infinity) {
  const queue: PostgresQueue = await open({ subscribers: SUBSCRIBERS, isBatched: false });
  const clients = await Promise.all(Array.from({ length: 8 }, () => connectPostgres(queue.bed.address)));
  const [texts, start] = [[textOf(KB)], performance.now()];
  let [sent, done, isOver] = [0, 0, false];
  queue.keepCollecting();
  const stopConsuming = await queue.consume(() => (done += 1 / SUBSCRIBERS.length));
  const publishers = clients.map(async (client) => {
    while (!isOver) {
      if (sent - done > MOST_BEHIND || sent > (perSecond * (performance.now() - start)) / 1000) {
        await sleep(perSecond < Infinity ? 40 : 5);
        continue;
      }
      sent++;
      await client.query('BEGIN');
      await queue.publish(texts, client);
      await client.query('COMMIT');
    }
    await client.end();
  });
  async function stop() {
    isOver = true;
    await Promise.all(publishers);
    await stopConsuming();
    await queue.close();
  }
  return { bed: queue.bed, done: () => done, stop };
}

export const besideSnapshot: Scenario = async ({ scaled, outsiders }) => {
  const stretch = Math.max(150, scaled(MINUTE));
  heading(
    `PostgreSQL: messages a second beside one open snapshot, in five stretches of ${number(stretch)} ms, fan-out 4`,
  );
  for (const [name, open] of Object.entries(peersOnPostgres(outsiders).all)) {
    const load = await startLoad(open);
    const reader = await connectPostgres(load.bed.address);
    await reader.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
    const rates: number[] = [];
    for (let before = load.done(); rates.length < 5; before = load.done()) {
      await sleep(stretch);
      rates.push((1000 * (load.done() - before)) / stretch);
    }
    await reader.end();
    await load.stop();
    line(name, rates.map(number).join('  '));
    ratio(
      'the last, times the first',
      rates[4] / (rates[0] || 1),
      name === 'spoolgc' ? { atLeast: 0.9 } : {},
    );
  }
};

export const levelSizes: Scenario = async ({ scaled }) => {
  const [looks, perSecond] = [Math.max(1, scaled(60)), 100];
  const pause = scaled(5 * MINUTE) / looks;
  heading(
    `PostgreSQL: the most MB in each sixth of ${number((6 * looks * pause) / 1000)} s at ${perSecond} messages a second, fan-out 4`,
  );
  const load = await startLoad(spoolgc, perSecond);
  const peaks = { table: Array(6).fill(0), indexes: Array(6).fill(0) };
  for (let look = 0; look < 6 * looks; look++) {
    await sleep(pause);
    const sixth = Math.floor(look / looks);
    for (const what of ['table', 'indexes'] as const)
      peaks[what][sixth] = Math.max(peaks[what][sixth], (await bytesIn(load.bed, what)) / 1e6);
  }
  line('messages', number(load.done()));
  await load.stop();
  for (const [what, sizes] of Object.entries(peaks)) {
    line(what, sizes.map(number).join('  '));
    ratio('the last, times the third', sizes[5] / sizes[2], { atMost: 1.2 });
  }
};
