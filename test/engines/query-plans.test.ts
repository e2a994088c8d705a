import Sqlite from 'better-sqlite3';
import { expect, onTestFinished, test, vi } from 'vitest';
import { jobNamed } from '../../src/daemon/schedules.js';
import { int, text } from '../../src/db/columns.js';
import { sql } from '../../src/db/sql.js';
import { runOn } from '../support/collecting.js';
import { consumeAll } from '../support/consume.js';
import { freshStore, mysql, sqlite } from '../support/engines.js';

// Statistics are taken while the store is nearly empty, and it is filled afterwards. A planner that trusts
// them would scan, since it takes every table for tiny.

const LIVE = 12_000;
const TABLES = ['spool', 'parts', 'refs', 'refcount_totals'].map((name) => `spoolgc_${name}`);

async function withStaleStatistics(engine, analyze) {
  const { store, db } = await freshStore(engine, engine.name === 'mysql' ? { connections: 1 } : {});
  for (const name of ['idle', 'idle too']) await store.subscribe(name, { topic: 'live' });
  await store.publish('live', { body: 'x' });
  await store.purge();
  await analyze(db);
  for (const name of ['a', 'b', 'leaving']) await store.subscribe(name, { topic: 't' });
  for (let round = 0; round < 4; round++) {
    await store.publishMany('live', Array(LIVE / 4).fill({ body: 'x' }));
    await store.publishMany('t', [{ body: 'x' }, { body: 'x', orderingKey: 'k' }, { body: 'x', ttl: '1h' }]);
  }
  await store.purge();
  return { store, db };
}

/** Receiving, and the collector by keys, by range and in steps, on a schedule and by hand. */
async function receiveAndCollect(store) {
  await store.unsubscribe('leaving', { force: true });
  for (const name of ['a', 'b']) await consumeAll(store, name);
  for (const job of ['tidy', 'expire', 'retention', 'size-mark', 'rollup', 'rollup'])
    await jobNamed(job).run(runOn(store), { bookkeeping: store.context.bookkeeping });
  await store.publishMany('t', [...Array(100).fill({ body: 'x' }), { body: 'x', ttl: 1 }]);
  for (const name of ['a', 'b']) await consumeAll(store, name);
  expect(await store.purge({ dryRun: true })).toMatchObject({ messages: 113 });
  expect(await store.purge()).toMatchObject({ messages: 113, complete: true });
  await store.publish('t', { body: Buffer.alloc(20_000_000) });
  for (const name of ['a', 'b']) await store.ack(await store.receive(name));
  expect(await store.purge()).toMatchObject({ messages: 1 });
}

test('on MySQL, receiving and collecting read far fewer rows than one scan would', async () => {
  const { store } = await withStaleStatistics(mysql, async (db) => {
    for (const table of TABLES) await db.query(`ALTER TABLE ${table} STATS_AUTO_RECALC = 0`);
    await db.query(`ANALYZE TABLE ${TABLES}`);
  });
  // The store has one connection, so its counters see every statement.
  const rowsRead = async () => {
    const counters = await store.context.db.read((tx) =>
      tx.rows({ Variable_name: text, Value: int }, sql`SHOW SESSION STATUS LIKE 'Handler_read%'`),
    );
    return counters.reduce((sum, { Value }) => sum + Value, 0);
  };
  const before = await rowsRead();
  await receiveAndCollect(store);
  const read = (await rowsRead()) - before;
  expect(read).toBeGreaterThan(500);
  expect(read).toBeLessThan(LIVE);
});

test('on SQLite, no plan of receiving or collecting scans a large table', async () => {
  const { store: filling, db } = await withStaleStatistics(sqlite, (raw) => raw.query('ANALYZE'));
  await filling.close();
  const prepare = vi.spyOn(Sqlite.prototype, 'prepare');
  onTestFinished(() => prepare.mockRestore());
  await receiveAndCollect(await db.open());
  const statements = new Set(prepare.mock.calls.map(([statement]) => statement));

  const scans = [];
  const planned = [...statements].filter((one) => /\b(SELECT|UPDATE|DELETE)\b/.test(one));
  for (const statement of planned) {
    const names = TABLES.flatMap((table) => [
      table,
      ...Array.from(statement.matchAll(new RegExp(`${table} (?:AS )?([a-z])\\b`, 'g')), ([, alias]) => alias),
    ]);
    const plan = await db.query(
      `EXPLAIN QUERY PLAN ${statement}`,
      Array(statement.split('?').length - 1).fill(1),
    );
    const scan = plan.find(({ detail }) => names.includes(/^SCAN (\w+)/.exec(detail)?.[1]));
    if (scan) scans.push(`${scan.detail}: ${statement}`);
  }
  expect(planned.length).toBeGreaterThan(40);
  expect(scans).toEqual([]);
});
