import { describe, expect, test } from 'vitest';
import { linesOf, storeWithCli } from '../cli/support.js';
import { consumeAll, doBookkeeping } from '../support/consume.js';
import { contentsOf } from '../support/contents.js';
import { engines, freshStore } from '../support/engines.js';

const bodies = (count, size) => Array.from({ length: count }, () => ({ body: Buffer.alloc(size) }));
const idsOf = (items) => items.map(({ id }) => id);

async function allRows(store, options) {
  const rows = [];
  let after;
  do {
    const page = await store.refcounts({ ...options, after });
    rows.push(...page.rows);
    after = page.next;
  } while (after);
  return rows;
}

describe.each(engines)('on $name', (engine) => {
  test('the summary and the rows follow messages through every stage, and change nothing', async () => {
    const { store, db } = await freshStore(engine);
    for (const [name, topic] of Object.entries({ a: 'two', b: 'two', only: 'one' }))
      await store.subscribe(name, { topic });
    const folded = idsOf(await store.publishMany('two', bodies(3, 100)));
    await store.purge();
    await consumeAll(store, 'a');
    const fresh = idsOf(await store.publishMany('two', bodies(2, 10)));
    const garbage = idsOf(await store.publishMany('one', bodies(4, 1)));
    await consumeAll(store, 'only');
    const single = idsOf(await store.publishMany('one', bodies(1, 1_000)));
    await doBookkeeping(store);
    const before = await contentsOf(db);

    const all = await store.refcounts();
    expect(all.distribution).toEqual([
      { count: 0, messages: 4, bytes: 4 },
      { count: 1, messages: 4, bytes: 1_300 },
      { count: 2, messages: 2, bytes: 20 },
    ]);
    const log = `log${all.activeLog}`;
    expect(all[log]).toMatchObject({ changes: 5, added: 4, released: 3, oldest: all.totals.oldest });
    expect(all[`log${3 - all.activeLog}`]).toMatchObject({ changes: 0, oldest: undefined });
    expect(all).toMatchObject({ totals: { messages: 3, zero: 0 }, zeroSum: { messages: 4 } });
    expect(all.zeroSum.oldest > all.totals.oldest).toBe(true);

    const rowOf = (id) => all.rows.find((row) => row.id === id);
    expect(rowOf(folded[0])).toMatchObject({
      total: 2,
      pending: -1,
      [log]: { released: 1 },
      references: 1,
      holders: ['b'],
    });
    expect(rowOf(fresh[0])).toMatchObject({ total: undefined, pending: 2, holders: ['a', 'b'], size: 10 });
    expect(rowOf(garbage[0])).toMatchObject({ references: 0, nominated: true });
    expect(rowOf(single[0])).toMatchObject({ references: 1, uncounted: 1, pending: 0, nominated: false });
    expect(all.rows.every(({ agrees }) => agrees)).toBe(true);

    for (const [options, expected] of [
      [{}, [...folded, ...fresh, ...garbage, ...single]],
      [{ stage: 'log' }, [...folded, ...fresh]],
      [{ stage: `log-${3 - all.activeLog}` }, []],
      [{ stage: 'totals' }, folded],
      [{ stage: 'zero-sum' }, garbage],
      [{ count: 0 }, garbage],
      [{ count: 1, scanLimit: 2 }, [...folded, ...single]],
      [{ stage: 'log', count: 2, scanLimit: 2 }, fresh],
    ])
      expect(await allRows(store, { ...options, limit: 2 }), JSON.stringify(options)).toEqual(
        expected.map(rowOf),
      );
    expect(await store.refcounts({ count: 2, scanLimit: 2 })).toMatchObject({
      rows: [],
      stoppedBy: 'scanLimit',
    });
    expect(await contentsOf(db)).toEqual(before);
  });

  test('paging merges packed rows that overlap, and names only the first holders', async () => {
    const { store } = await freshStore(engine);
    const names = Array.from({ length: 12 }, (_, n) => `s${n}`);
    for (const [n, name] of names.entries())
      await store.subscribe(name, { topic: 't', filter: { n: { gte: n } } });
    const ids = idsOf(
      await store.publishMany(
        't',
        bodies(1_200, 1).map((one, n) => ({ ...one, properties: { n: n % 12 } })),
      ),
    );
    const rows = await allRows(store, { stage: 'log', limit: 250 });
    expect(idsOf(rows)).toEqual(ids.filter((_, n) => n % 12 > 0));
    expect(rows.filter(({ pending, references }) => pending !== references)).toEqual([]);
    expect(rows.at(-1)).toMatchObject({ references: 12, holders: names.slice(0, 10) });
  });
});

test('the command shows the summary, and points out a wrong count', async () => {
  const { store, db, cli } = await storeWithCli(['a', 'b']);
  const [{ id }] = await store.publishMany('t', bodies(2, 500));
  await store.purge();
  await consumeAll(store, 'a');
  await doBookkeeping(store);
  const summary = linesOf(await cli(['refcounts'])).join('\n');
  expect(summary).toMatch(/^The store has 2 messages \(1 kB\) and 2 references\. Every message is held\./);
  expect(summary).toMatch(/\(active\) +2 changes .* 0 references added and 2 released[^]*totals +2 counts/);

  await db.query('UPDATE spoolgc_refcount_totals SET total = 5');
  expect(linesOf(await cli(['refcounts', '--stage', 'totals', '--limit', '1'])).slice(1)).toEqual([
    'Next: spoolgc check --repair',
    expect.stringMatching(/total +pending +references/),
    expect.stringMatching(new RegExp(`${id} .* 500 B +5 +-1 +1 +b +WRONG COUNT`)),
    `Next: spoolgc refcounts --stage totals --limit 1 --after ${id}`,
  ]);
  await expect(store.refcounts({ count: -1 })).rejects.toThrow(
    'count must be a whole number from 0, not -1.',
  );
});
