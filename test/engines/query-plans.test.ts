import Sqlite from 'better-sqlite3';
import pg from 'pg';
import { expect, onTestFinished, test, vi } from 'vitest';
import { jobNamed } from '../../src/daemon/schedules.js';
import { int, text } from '../../src/db/columns.js';
import { sql } from '../../src/db/sql.js';
import { runOn } from '../support/collecting.js';
import { consumeAll } from '../support/consume.js';
import { freshStore, mysql, postgres, sqlite } from '../support/engines.js';
import { tempDir } from '../support/temp-dir.js';

// Statistics are taken while the store is nearly empty, and it is filled afterwards. A planner that trusts
// them would scan, since it takes every table for tiny.

const LIVE = 12_000;
const TABLES = ['spool', 'parts', 'refs', 'refcount_totals'].map((name) => `spoolgc_${name}`);

async function withStaleStatistics(engine, analyze) {
  const { store, db } = await freshStore(engine, engine.name === 'sqlite' ? {} : { connections: 1 });
  for (const name of ['idle', 'idle too']) await store.subscribe(name, { topic: 'live' });
  await store.publish('live', { body: 'x' });
  await store.purge();
  await analyze(db, store);
  await fill(store, LIVE);
  return { store, db };
}

async function fill(store, live: number) {
  for (const name of ['a', 'b', 'leaving']) await store.subscribe(name, { topic: 't' });
  for (let round = 0; round < 4; round++) {
    await store.publishMany('live', Array(live / 4).fill({ body: 'x' }));
    await store.publishMany('t', [{ body: 'x' }, { body: 'x', orderingKey: 'k' }, { body: 'x', ttl: '1h' }]);
  }
  await store.purge();
}

/** Receiving, archiving, and the collector by keys, by range and in steps, on a schedule and by hand. */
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
  await store.archive.create('audit', { topic: 'kept', to: tempDir() });
  await store.publishMany('kept', Array(5).fill({ body: 'x' }));
  await jobNamed('archive').run(runOn(store), { bookkeeping: store.context.bookkeeping, isAskedFor: true });
  await store.archive.remove('audit');
  expect(await store.purge()).toMatchObject({ messages: 5 });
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

/** Has the server send the plan of each statement, with what it read, to the store's connection as a notice. */
async function plansOf(store, action: () => Promise<unknown>) {
  await store.context.db.transaction(function* (tx) {
    yield* tx.defer(sql`LOAD 'auto_explain'`);
    yield* tx.defer(sql`SELECT set_config('auto_explain.' || name, value, false) FROM (VALUES ('log_min_duration', '0'),
      ('log_analyze', 'on'), ('log_timing', 'off'), ('log_format', 'json'), ('log_level', 'notice')) AS s (name, value)`);
  });
  const emit = vi.spyOn(pg.Client.prototype, 'emit');
  onTestFinished(() => emit.mockRestore());
  await action();
  return emit.mock.calls
    .filter(([event, notice]) => event === 'notice' && notice.message.startsWith('duration:'))
    .map(([, { message }]) => JSON.parse(message.slice(message.indexOf('{'))));
}

const nodesOf = (node) => [node, ...(node.Plans ?? []).flatMap(nodesOf)];

test.each(['empty', 'full'])(
  'on postgres, no plan of receiving or collecting scans a large table that was analysed when %s',
  async (state) => {
    const { store, db } = await withStaleStatistics(postgres, async (raw, small) => {
      for (const table of TABLES) await raw.query(`ALTER TABLE ${table} SET (autovacuum_enabled = off)`);
      await raw.query('VACUUM ANALYZE');
      if (state === 'full') return;
      // The store's one connection keeps the plans that it makes now.
      await fill(small, 4);
      await receiveAndCollect(small);
    });
    if (state === 'full') await db.query('ANALYZE');
    const plans = await plansOf(store, () => receiveAndCollect(store));

    const indexes = await db.query(
      'SELECT indexrelid::regclass::text AS name, pg_get_indexdef(indexrelid, 1, true) AS first FROM pg_index',
    );
    const isScan = (node) => {
      const read = (node['Actual Rows'] + (node['Rows Removed by Filter'] ?? 0)) * node['Actual Loops'];
      // With no condition on its first column an index is read whole, and what it passes over is not counted.
      const { first } = indexes.find(({ name }) => name === node['Index Name']) ?? {};
      return read > LIVE / 4 || (node['Index Cond'] && !node['Index Cond'].includes(first));
    };
    const scans = plans.flatMap((plan) =>
      nodesOf(plan.Plan)
        .filter((node) => TABLES.includes(node['Relation Name']) && isScan(node))
        .map(
          (node) =>
            `${node['Index Name'] ?? node['Relation Name']} ${node['Index Cond']}: ${plan['Query Text']}`,
        ),
    );
    expect(new Set(plans.map((plan) => plan['Query Text'])).size).toBeGreaterThan(40);
    expect([...new Set(scans)]).toEqual([]);
  },
);
