import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { createBed, using, withStore } from '../support/beds.js';
import { bodyOf, KB, namesOf } from '../support/fill.js';
import { heading, line, number, percentile, ratio, timed } from '../support/measure.js';
import type { Scenario } from '../support/scenario.js';

const CLI = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url));
const PER_SECOND = 200;
const STRETCHES = 5;

const TABLES = [
  'spool',
  'parts',
  'refs',
  'refcount_log_1',
  'refcount_log_2',
  'refcount_totals',
  'zero_sum',
  'usage_log',
];
const COUNT_ROWS = `SELECT ${TABLES.map((table) => `(SELECT COUNT(*) FROM spoolgc_${table})`).join(' + ')} AS n`;

/** Single publishes at a steady rate, to two workers. Gives each publish's time, and the most rows in each fifth. */
async function traffic(ms: number, withDaemon: boolean) {
  const bed = await createBed('MariaDB');
  const body = bodyOf(KB);
  const times: number[] = [];
  const peaks = Array(STRETCHES).fill(0);
  await withStore(bed, async (store) => {
    for (const name of namesOf('reader', 2)) {
      await store.subscribe(name, { topic: 'bench' });
      store.work(name, (delivery) => delivery.bytes(), { concurrency: 8 });
    }
    const daemon =
      withDaemon && spawn(process.execPath, [CLI, 'daemon', '--store', bed.address], { stdio: 'ignore' });
    const start = performance.now();
    const elapsed = () => performance.now() - start;
    const watching = using(bed.connect(), async (client) => {
      for (let at = 0; withDaemon && at < ms; at = elapsed()) {
        const stretch = Math.floor((at / ms) * STRETCHES);
        peaks[stretch] = Math.max(peaks[stretch], Number((await client.query(COUNT_ROWS))[0].n));
        await sleep(Math.min(1_000, ms / 20));
      }
    });
    // Publishes do not wait for one another, so a stall shows in every one that it delays.
    const publishes = [];
    for (let sent = 0; elapsed() < ms; sent++) {
      await sleep(Math.max(0, (sent * 1000) / PER_SECOND - elapsed()));
      publishes.push(timed(() => store.publish('bench', { body })).then((time) => times.push(time)));
    }
    await Promise.all([...publishes, watching]);
    if (daemon && daemon.kill()) await once(daemon, 'exit');
  });
  await bed.drop();
  return { times, peaks };
}

export const steady: Scenario = async ({ scaled }) => {
  const ms = scaled(300_000);
  heading(
    `MariaDB: ${PER_SECOND} single publishes a second, fan-out 2, for ${number(ms / 1000)} s with the daemon on`,
  );
  const before = await traffic(ms / 10, false);
  const on = await traffic(ms, true);
  const off = [...before.times, ...(await traffic(ms / 10, false)).times];
  const latency = (times: number[]) =>
    `median ${number(percentile(times, 0.5))} ms, p99 ${number(percentile(times, 0.99))} ms`;
  line('publish, daemon on', latency(on.times));
  line('publish, daemon off (before and after)', latency(off));
  line('most rows stored, in each fifth', on.peaks.map(number).join('; '));
  ratio('p99, on to off', percentile(on.times, 0.99) / percentile(off, 0.99), { atMost: 2 });
  ratio('rows, last fifth to second', on.peaks[4] / on.peaks[1], { atMost: 1.2 });
};
