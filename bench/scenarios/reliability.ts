import assert from 'node:assert/strict';
import type { Reliability } from '../../src/index.js';
import { createBed, withStore } from '../support/beds.js';
import { bodyOf, KB } from '../support/fill.js';
import { heading, line, median, number, ratio, timed } from '../support/measure.js';
import type { Scenario } from '../support/scenario.js';

/** How far a publisher may run ahead of its worker, so that every message stays in memory. */
const WINDOW = 1_000;

interface Case {
  reliability: Reliability;
  count: number;
  publishers?: number;
  isHandled?: boolean;
  target?: number;
}

const CASES: Record<string, Case> = {
  'assured, 1 publisher': { reliability: 'assured', count: 3_200 },
  'assured, 64 publishers': { reliability: 'assured', count: 32_000, publishers: 64, target: 8 },
  'reliable-persistent, flushed': { reliability: 'reliable-persistent', count: 50_000, target: 10 },
  'express, handled': { reliability: 'express', count: 200_000, isHandled: true, target: 50 },
  'best-effort, handled': { reliability: 'best-effort', count: 200_000, isHandled: true, target: 50 },
};

/** Messages a second, until the last is committed or handled. */
async function rateOf({ reliability, count, publishers = 1, isHandled }: Case): Promise<number> {
  const bed = await createBed('MariaDB');
  const body = bodyOf(KB);
  const ms = await withStore(bed, async (store) => {
    await store.subscribe('reader', { topic: 'bench' });
    await store.topic('bench', { reliability });
    let [sent, handled] = [0, 0];
    let onCaughtUp = () => {};
    const caughtUp = () =>
      new Promise<void>((resolve) => (handled === sent ? resolve() : (onCaughtUp = resolve)));
    if (isHandled) {
      store.work('reader', async (delivery) => {
        await delivery.bytes();
        if (++handled === sent) onCaughtUp();
      });
    }
    async function publishAll() {
      while (sent < count) {
        sent++;
        await store.publish('bench', { body });
        if (isHandled && (sent - handled >= WINDOW || sent === count)) await caughtUp();
      }
    }
    const time = await timed(() =>
      Promise.all(Array.from({ length: publishers }, publishAll)).then(() => store.flush()),
    );
    assert.equal((await store.report()).messages.stored, isHandled ? 0 : count);
    return time;
  });
  await bed.drop();
  return (count / ms) * 1000;
}

export const reliability: Scenario = async ({ runs, scaled }) => {
  heading('MariaDB: single publishes of 1 KB, by level');
  const rates = new Map(Object.keys(CASES).map((name) => [name, [] as number[]]));
  for (let round = 0; round < runs; round++) {
    for (const [name, all] of rates)
      all.push(await rateOf({ ...CASES[name], count: scaled(CASES[name].count) }));
  }
  for (const [name, all] of rates)
    line(
      name,
      `${number(median(all)).padStart(8)} a second   (${number(Math.min(...all))} to ${number(Math.max(...all))})`,
    );
  const [[, base], ...others] = rates;
  for (const [name, all] of others)
    ratio(`${name}, times the first`, median(all) / median(base), { atLeast: CASES[name].target });
};
