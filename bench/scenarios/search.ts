import { setTimeout } from 'node:timers/promises';
import type { ListOptions, Store } from 'spoolgc';
import { createBed, withStore, type Engine } from '../support/beds.js';
import { bodyOf, publishAll } from '../support/fill.js';
import { compare, heading, number, type Contender } from '../support/measure.js';
import type { Scenario } from '../support/scenario.js';

const REGIONS = ['eu', 'us', 'apac'];

/** The clock moves on either side of it, so that no message shares its millisecond. */
async function moment(): Promise<Date> {
  await setTimeout(2);
  const now = new Date();
  await setTimeout(2);
  return now;
}

/** Follows `next` to the end. */
async function countMatches(store: Store, options: ListOptions): Promise<number> {
  let [found, after] = [0, undefined];
  do {
    const page = await store.list({ ...options, after });
    found += page.messages.length;
    after = page.next;
  } while (after);
  return found;
}

function expecting(expected: number, call: () => Promise<number>): Contender {
  const run = async () => {
    const found = await call();
    if (found !== expected) throw new Error(`Expected ${expected}, but found ${found}.`);
  };
  return async () => ({ run });
}

export const search =
  (engine: Engine): Scenario =>
  async ({ runs, scaled }) => {
    const [total, inRange] = [scaled(1_000_000), scaled(1_000)];
    const before = Math.floor((total - inRange) / 2);
    const page = Math.min(50, total);
    const bed = await createBed(engine);
    await withStore(bed, async (store) => {
      for (const name of ['billing', 'shipping']) await store.subscribe(name, { topic: 'orders' });
      const body = bodyOf(100);
      const publish = (first: number, count: number) =>
        publishAll(store, 'orders', count, (n) => ({
          body,
          properties: { orderId: first + n, region: REGIONS[n % 3], customer: { id: `c-${n % 9_973}` } },
        }));
      await publish(0, before);
      const since = await moment();
      await publish(before, inRange);
      const until = await moment();
      await publish(before + inRange, total - before - inRange);
      await bed.settle();

      const filter = { orderId: before };
      heading(`${engine}: list among ${number(total)} messages`);
      await compare(runs, {
        'the newest page': expecting(
          page,
          async () => (await store.list({ order: 'newest' })).messages.length,
        ),
        [`a time range of ${number(inRange)}, all of it`]: expecting(inRange, () =>
          countMatches(store, { since, until, limit: 1_000 }),
        ),
        'one order by filter, in that range': expecting(1, () =>
          countMatches(store, { filter, since, until }),
        ),
        'one order by filter, in the whole store': expecting(1, () => countMatches(store, { filter })),
      });

      const rowsOf = (options) => async () => (await store.refcounts(options)).rows.length;
      const summary = expecting(total, async () => (await store.refcounts()).distribution[0].messages);
      const [{ id: after }] = (await store.list({ since, limit: 1 })).messages;
      const pageFromMiddle = Math.min(50, total - before - 1);
      heading(`${engine}: refcounts among ${number(total)} messages, with every count in a log`);
      await compare(runs, {
        'the summary': summary,
        'a page from the middle of the log': expecting(pageFromMiddle, rowsOf({ stage: 'log', after })),
      });
      await store.purge();
      await bed.settle();
      heading(`${engine}: refcounts among ${number(total)} messages, with the logs folded`);
      await compare(runs, {
        'the summary': summary,
        'a page from the middle of the totals': expecting(pageFromMiddle, rowsOf({ stage: 'totals', after })),
        'a count that no message has': expecting(0, rowsOf({ count: 3 })),
      });
    });
    await bed.drop();
  };
