import { execFile } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { waitFor } from '../../test/support/wait.js';
import { createBed, withStore, type Engine } from '../support/beds.js';
import { namesOf } from '../support/fill.js';
import { heading, median, percentile, ratio } from '../support/measure.js';
import type { Scenario } from '../support/scenario.js';
import { expectCount, verifyEmpty } from '../support/shop.js';
import { statementsPerSecond } from '../support/statements.js';

const PUBLISH_ALONE = fileURLToPath(new URL('../support/publish-alone.mjs', import.meta.url));

/** In ms, on a clock that all processes share. */
const now = () => Number(process.hrtime.bigint()) / 1e6;

export const idleWorkers =
  (engine: Engine): Scenario =>
  async ({ scaled }) => {
    const [workers, count, quiet] = [200, 120, 3_000].map(scaled);
    heading(
      `${engine}: ${workers} idle workers, and ms to the handler from ${count} commits in another process`,
    );
    const bed = await createBed(engine);
    const topics = namesOf('topic', workers);
    await withStore(bed, async (store) => {
      for (const topic of topics) await store.subscribe(topic, { topic });
      const starts = new Map<string, number>();
      const errors: unknown[] = [];
      let handled = 0;
      const handler = ({ id }) => {
        starts.set(id, now());
        handled++;
      };
      const running = topics.map((name) => store.work(name, handler).on('error', (e) => errors.push(e)));
      await sleep(quiet);
      if (engine === 'MariaDB')
        ratio('statements a second', await statementsPerSecond(bed, quiet), { atMost: 30 });

      const plan = { address: bed.address, engine, topics, count, longestPause: 100 };
      const { stdout } = await promisify(execFile)(process.execPath, [PUBLISH_ALONE, JSON.stringify(plan)]);
      const commits: Record<string, { id: string; at: number }[]> = JSON.parse(stdout);
      const all = Object.values(commits).flat();
      await waitFor(() => all.every(({ id }) => starts.has(id)));
      await Promise.all(running.map((worker) => worker.stop()));
      if (errors.length > 0) throw errors[0];
      expectCount('deliveries', handled, all.length);

      for (const [way, ofWay] of Object.entries(commits)) {
        // A handler can start before the publisher has heard of its commit.
        const waits = ofWay.map(({ id, at }) => Math.max(0, starts.get(id) - at));
        ratio(`${way}, median`, median(waits), engine === 'PostgreSQL' ? { atMost: 10 } : {});
        ratio(
          `${way}, 99th percentile`,
          percentile(waits, 0.99),
          engine === 'MariaDB' ? { atMost: 100 } : {},
        );
      }
      await store.purge();
    });
    await verifyEmpty(bed);
    await bed.drop();
  };
