import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { openStore } from 'spoolgc';
import { antiJoin, floor, ptArchiver, spoolgc } from '../peers/cleaners.js';
import { createBed, withStore, type Bed, type Engine } from '../support/beds.js';
import { allGarbage, sharedScattered, verifyCollected, type Filled } from '../support/fill.js';
import { compare, heading, median, number, ratio, line, type Contender } from '../support/measure.js';
import type { Scenario, Settings } from '../support/scenario.js';

function cleaners(filled: Filled, { outsiders }: Settings): Record<string, Contender> {
  const archiver = outsiders && filled.bed.engine === 'MariaDB' && { 'pt-archiver': ptArchiver(filled) };
  const walker = filled.bed.engine !== 'PostgreSQL' && { 'anti-join': antiJoin(filled) };
  return { spoolgc: spoolgc(filled), ...archiver, ...walker, floor: floor(filled) };
}

/** A target for the servers alone. */
const on = (engine: Engine, target: object) => (engine === 'SQLite' ? {} : target);

export const dense =
  (engine: Engine): Scenario =>
  async (settings) => {
    const count = settings.scaled(200_000);
    for (const fanOut of [1, 4]) {
      heading(`${engine}: ${number(count)} messages, all garbage, fan-out ${fanOut}`);
      const filled = await allGarbage(engine, count, fanOut);
      const ms = await compare(settings.runs, cleaners(filled, settings));
      if (ms['pt-archiver'])
        ratio('times as fast as pt-archiver', ms['pt-archiver'] / ms.spoolgc, { atLeast: 1.5 });
      if (ms['anti-join'])
        ratio('times as fast as the anti-join', ms['anti-join'] / ms.spoolgc, {
          atLeast: engine === 'MariaDB' ? 1.2 : 1,
        });
      ratio('times the floor', ms.spoolgc / ms.floor, on(engine, { atMost: 2.5 }));
      await filled.bed.drop();
    }
  };

export const scattered =
  (engine: Engine): Scenario =>
  async (settings) => {
    const [garbage, few, many] = [10_000, 100_000, 1_000_000].map(settings.scaled);
    heading(`${engine}: ${number(garbage)} garbage among ${number(many)} live, fan-out 2`);
    const among = `spoolgc, among ${number(few)} live`;
    const floorAmong = `floor, among ${number(few)} live`;
    const smaller = await sharedScattered(engine, garbage, few);
    const ms = await compare(settings.runs, {
      ...cleaners(await sharedScattered(engine, garbage, many), settings),
      [among]: spoolgc(smaller),
      [floorAmong]: floor(smaller),
    });
    if (ms['pt-archiver'])
      ratio('times as fast as pt-archiver', ms['pt-archiver'] / ms.spoolgc, { atLeast: 30 });
    if (ms['anti-join']) ratio('times as fast as the anti-join', ms['anti-join'] / ms.spoolgc);
    ratio('times the floor', ms.spoolgc / ms.floor, on(engine, { atMost: engine === 'MariaDB' ? 3 : 2.5 }));
    ratio(`times that among ${number(few)} live`, ms.spoolgc / ms[among], { atMost: 1.5 });
    ratio('the same for the floor', ms.floor / ms[floorAmong]);
  };

export const idle: Scenario = async ({ runs, scaled }) => {
  const passes = Math.max(5, scaled(200));
  heading(`MariaDB: ${passes} passes with nothing to do`);
  const { bed, live } = await sharedScattered('MariaDB', scaled(10_000), scaled(1_000_000));
  await bed.restore();
  const passesOn =
    (where: Bed): Contender =>
    async () => {
      await withStore(where, (store) => store.purge());
      await where.settle();
      const store = await openStore(where.address);
      const run = async () => {
        for (let pass = 0; pass < passes; pass++) await store.purge();
      };
      return { run, after: () => store.close() };
    };
  const full = `${number(live)} live`;
  const ms = await compare(runs, { [full]: passesOn(bed), empty: passesOn(await createBed('MariaDB')) });
  ratio('times that on an empty store', ms[full] / ms.empty, { atMost: 2 });
};

const PURGE_ALONE = fileURLToPath(new URL('../support/purge-alone.mjs', import.meta.url));

export const backlog: Scenario = async ({ runs, scaled }) => {
  const [small, large] = [200_000, 2_000_000].map(scaled);
  heading(`MariaDB: backlogs of ${number(small)} and ${number(large)}, fan-out 2, each in a new process`);
  const stores = [await allGarbage('MariaDB', small, 2), await allGarbage('MariaDB', large, 2)];
  const results = stores.map(() => []);
  for (let round = 0; round < runs; round++) {
    for (const index of round % 2 === 0 ? [0, 1] : [1, 0]) {
      await stores[index].bed.restore();
      const { stdout } = await promisify(execFile)(process.execPath, [
        PURGE_ALONE,
        stores[index].bed.address,
      ]);
      results[index].push(JSON.parse(stdout));
      await verifyCollected(stores[index]);
    }
  }
  const [smallEach, largeEach] = [small, large].map((count, index) => {
    const times = results[index].map(({ ms }) => ms);
    line(
      number(count),
      `${number(median(times)).padStart(8)} ms   (${number(Math.min(...times))} to ${number(Math.max(...times))})`,
    );
    return median(times) / count;
  });
  ratio('time per message, large to small', largeEach / smallEach, { atMost: 1.3 });
  ratio('peak memory, MB', Math.max(...results.flat().map(({ megabytes }) => megabytes)), { atMost: 250 });
  for (const { bed } of stores) await bed.drop();
};
