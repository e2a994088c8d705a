import { randomBytes } from 'node:crypto';
import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { openStore } from '../../src/index.js';
import { succeeded } from '../cli/support.js';
import { consumeAll } from '../support/consume.js';
import { makeGarbage } from '../support/garbage.js';
import { startPgBouncer } from '../support/pgbouncer.js';
import { waitFor } from '../support/wait.js';
import { bytesOf, openForRowsOnly, openSnapshot, ownServer, passTransactions } from './vacuum-support.js';

const MB = 1_000_000;
const body = randomBytes(100_000);
const { newStore } = ownServer();

/** The live messages are at the end of the file, where they keep vacuum from cutting it short. */
async function beforeAPurge() {
  const fresh = await newStore();
  await makeGarbage(fresh.store, 100, { body });
  await fresh.store.publishMany('t', Array(10).fill({ body }));
  await fresh.store.runJob('rollup');
  return fresh;
}

async function afterAPurge() {
  const fresh = await beforeAPurge();
  await fresh.store.purge();
  return fresh;
}

/** Too much is alive in spoolgc_order_lines for a rewrite, and as much is dead. */
async function withBloatedIndex() {
  const fresh = await newStore();
  const session = await fresh.db.begin();
  await session.query(`INSERT INTO spoolgc_order_lines SELECT 1, (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 15) n), n, '' FROM generate_series(1, 70000) n;
    DELETE FROM spoolgc_order_lines WHERE line_position % 2 = 0`);
  await session.commit();
  // A session hands in its counts of rows when it ends.
  await session.connection.end();
  await waitFor(async () => (await fresh.store.report()).deadRows.count >= 35_000);
  return fresh;
}

const invalidIndexes = (db) => db.query('SELECT indexrelid FROM pg_index WHERE NOT indisvalid');

test('the report says what could be given back, and compact does so beside a publisher', async () => {
  const { store, db, cli } = await afterAPurge();
  const { disk } = await store.report();
  expect(disk.reclaimableBytes / MB).toBeCloseTo(10.5, 0);
  expect(succeeded(await cli(['compact', '--dry-run'])).stdout.replace(/\s+/g, ' ')).toMatch(
    /Rebuilding spoolgc_parts needs about 2\.\d+ MB of free disk for a while\. Writers wait for at most 2 seconds/,
  );

  let isDone = false;
  const compacting = store.compact().finally(() => (isDone = true));
  let published = 10;
  for (; !isDone; published++) await store.publish('t', { body: 'meanwhile' });
  expect((await compacting).reclaimedBytes / disk.reclaimableBytes).toBeGreaterThan(0.85);
  expect((await store.report()).disk.reclaimableBytes).toBe(0);
  expect(await consumeAll(store, 'a')).toHaveLength(published);
  expect(await db.query('SELECT 1 FROM pg_index WHERE indisclustered')).toEqual([]);
});

test.each([
  ['of 100 bytes', 20_000, randomBytes(100)],
  ['that fill half a page', 1_500, randomBytes(4_200)],
  ['of several fragments', 12, randomBytes(700_000)],
])('a store full of live messages %s has nothing to give back', async (_, count, data) => {
  const { store } = await newStore();
  await store.publishMany('t', Array(count).fill({ body: data }));
  await store.purge();
  expect(await store.compact({ dryRun: true })).toMatchObject({
    tables: expect.not.arrayContaining(['spoolgc_parts', 'spoolgc_spool', 'spoolgc_refs']),
    keptBytes: 0,
  });
});

test('an older snapshot keeps its rows through a rewrite, and once it is named the plan does not promise them', async () => {
  const { store, db } = await beforeAPurge();
  const snapshot = await openSnapshot(db);
  await store.purge();
  expect(await store.compact()).toMatchObject({ tables: ['spoolgc_parts'] });
  expect(await snapshot.query('SELECT COUNT(*) AS n, SUM(length(data)) AS bytes FROM spoolgc_parts')).toEqual(
    [{ n: 110, bytes: 110 * body.length }],
  );

  await passTransactions(db);
  await expect
    .poll(() => store.compact({ dryRun: true }))
    .toMatchObject({ reclaimableBytes: 0, deadRowsKeptBy: { name: String(snapshot.pid) } });
  // Or a full disk would release all that is retained, since no release would seem to make room.
  const { db: own } = store.context;
  const { reusableBytes } = await own.snapshot((tx) =>
    own.maintenance.readDisk(tx, { messages: 10, bytes: 10 * body.length, references: 10 }),
  );
  expect(reusableBytes).toBeGreaterThan(9 * MB);
  await snapshot.commit();
  expect((await store.compact()).reclaimedBytes).toBeGreaterThan(9 * MB);
});

test('compact gives up rather than keep writers queued behind an open transaction', async () => {
  const { store, db } = await afterAPurge();
  const reader = await db.begin();
  await reader.query('SELECT COUNT(*) FROM spoolgc_parts');
  const failure = store.compact().catch((error) => error);
  await waitFor(async () => (await db.query('SELECT 1 FROM pg_locks WHERE NOT granted')).length);
  await store.publish('t', { body: 'not queued for long' });
  expect(await failure).toMatchObject({
    code: 'LOCK_TIMEOUT',
    message: expect.stringMatching(/Gave up on spoolgc_parts.* an open transaction/),
  });
  await reader.commit();
  expect((await store.compact()).reclaimedBytes).toBeGreaterThan(9 * MB);
});

test('a table with much in it only has its index rebuilt, and a rebuild that is cancelled leaves nothing', async () => {
  const { store, db } = await withBloatedIndex();
  const plan = await store.compact({ dryRun: true });
  expect(plan).toMatchObject({ tables: ['spoolgc_order_lines_pkey'], longestPauseMs: 0 });
  expect(plan.keptBytes).toBeGreaterThan(10 * MB);

  const writer = await db.begin();
  await writer.query('LOCK TABLE spoolgc_order_lines IN ROW EXCLUSIVE MODE');
  const failure = store.compact().catch((error) => error);
  await expect.poll(() => invalidIndexes(db)).toHaveLength(1);
  await db.query("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query LIKE 'REINDEX%'");
  await writer.rollback();
  expect((await failure).message).toMatch(/canceling statement/);
  expect(await invalidIndexes(db)).toEqual([]);

  // As after a crash in the middle of one.
  await expect(
    db.query(
      'CREATE UNIQUE INDEX CONCURRENTLY spoolgc_order_lines_pkey_ccnew ON spoolgc_order_lines (holder_id)',
    ),
  ).rejects.toThrow();
  expect((await store.compact()).reclaimedBytes / plan.reclaimableBytes).toBeCloseTo(1, 0);
  expect(await invalidIndexes(db)).toEqual([]);
});

test('only the owner of the tables can compact, and needs no other privilege', async () => {
  const { db } = await afterAPurge();
  const { store, role } = await openForRowsOnly(db);
  expect((await store.compact({ dryRun: true })).reclaimableBytes).toBeGreaterThan(9 * MB);
  await expect(store.compact()).rejects.toMatchObject({
    code: 'ACCESS_DENIED',
    message: expect.stringMatching(/Only the owner .* belongs to "postgres"\. Nothing was changed/),
  });
  for (const { tablename } of await db.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"))
    await db.query(`ALTER TABLE ${tablename} OWNER TO ${role}`);
  expect((await store.compact()).reclaimedBytes).toBeGreaterThan(9 * MB);
});

test('through PgBouncer, and in a schema with an odd name, it works and leaves no setting behind', async () => {
  const { db } = await afterAPurge();
  await db.query(`ALTER SCHEMA public RENAME TO "it's $$ ""odd""";
    ALTER DATABASE ${new URL(db.address).pathname.slice(1)} SET search_path = "it's $$ ""odd""";
    SET search_path = "it's $$ ""odd""";
    INSERT INTO spoolgc_refcount_log_2 SELECT '', n, '', 1, 1, repeat('x', 100000)::bytea FROM generate_series(1, 20) n;
    DELETE FROM spoolgc_refcount_log_2`);
  const { address, stop } = await startPgBouncer(db.address, { default_pool_size: 1 });
  onTestFinished(stop);
  const store = await openStore(address);
  onTestFinished(() => store.close());
  await store.purge();
  expect(await bytesOf(db, 'refcount_log_2')).toBeLessThan(MB);
  expect((await store.compact()).reclaimedBytes).toBeGreaterThan(9 * MB);

  const next = new pg.Client(address).on('error', () => {});
  await next.connect();
  onTestFinished(() => next.end());
  const { rows } = await next.query(
    "SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'",
  );
  expect(rows).toEqual([]);
});
