import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { openStore, type Store } from 'spoolgc';
import { withStore, type Engine } from '../support/beds.js';
import { sharedScattered, type Filled } from '../support/fill.js';
import { compare, heading, line, median, number, ratio, type Contender } from '../support/measure.js';
import { isRehearsal } from '../support/rehearsal.js';
import type { Scenario } from '../support/scenario.js';

const INSPECT_ALONE = fileURLToPath(new URL('../support/inspect-alone.mjs', import.meta.url));
const CALLS = 20;

function calling({ bed }: Filled, call: (store: Store, id: string) => Promise<unknown>): Contender {
  return async () => {
    const store = await openStore(bed.address);
    const [{ id }] = (await store.list({ limit: 1 })).messages;
    const run = async () => {
      for (let n = 0; n < CALLS; n++) await call(store, id);
    };
    return { run, after: () => store.close() };
  };
}

export const inspect =
  (engine: Engine): Scenario =>
  async ({ runs, scaled }) => {
    const small = await sharedScattered(engine, scaled(10), scaled(1_000));
    const medium = await sharedScattered(engine, scaled(10_000), scaled(100_000));
    const large = await sharedScattered(engine, scaled(10_000), scaled(1_000_000));
    for (const { bed } of [small, medium, large]) {
      await bed.restore();
      await withStore(bed, (store) => store.purge().then(() => store.runJob('sample')));
      await bed.settle();
    }

    const calls = { report: (store) => store.report(), why: (store, id) => store.why(id) };
    for (const [name, call] of Object.entries(calls)) {
      heading(`${engine}: ${name}, ${CALLS} times, with the logs folded`);
      const ms = await compare(runs, {
        [`small (${number(small.live)} messages)`]: calling(small, call),
        [`large (${number(large.live)} messages)`]: calling(large, call),
      });
      ratio('large to small', Object.values(ms)[1] / Object.values(ms)[0]);
    }

    for (const name of ['report --exact', 'check']) {
      heading(`${engine}: ${name}, each in a new process`);
      const each = [];
      for (const { bed, live } of isRehearsal ? [large] : [medium, large]) {
        const results = [];
        for (let round = 0; round < runs; round++) {
          results.push(
            JSON.parse(
              (await promisify(execFile)(process.execPath, [INSPECT_ALONE, bed.address, name])).stdout,
            ),
          );
        }
        const ms = median(results.map((result) => result.ms));
        line(
          `${number(live)} stored`,
          `${number(ms).padStart(8)} ms   peak ${number(Math.max(...results.map((result) => result.megabytes)))} MB`,
        );
        each.push(ms / live);
      }
      ratio('time per message, large to small', each.at(-1) / each[0]);
    }
  };
