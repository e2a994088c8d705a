// Costs are the server's counts of rows and statements, which a busy machine does not change.
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { jobNamed } from '../../src/daemon/schedules.js';
import { int, text } from '../../src/db/columns.js';
import { sql } from '../../src/db/sql.js';
import { Transaction } from '../../src/db/transaction.js';
import { appendToLog } from '../../src/store/ledger/logs.js';
import { recordUsage, UsageSums } from '../../src/store/usage.js';
import { storeWithCli } from '../cli/support.js';
import { runOn } from '../support/collecting.js';
import * as crowds from '../support/crowds.js';
import { engines, freshStore, isMariaDb, mysql, sqlite, type Engine } from '../support/engines.js';

const runJob = (store, job: string) => jobNamed(job).run(runOn(store), store.context);

/** With one connection, whose counters see every statement. */
async function filled(engine: Engine, fill: (query) => Promise<unknown>) {
  const { store, db } = await freshStore(engine, engine === mysql ? { connections: 1 } : {});
  await fill(db.query);
  return { store, db };
}

async function costOf(store, action: () => Promise<unknown>) {
  const read = async () => {
    const counters = await store.context.db.read((tx) =>
      tx.rows(
        { Variable_name: text, Value: int },
        sql`SHOW SESSION STATUS WHERE Variable_name LIKE 'Handler_read%' OR Variable_name IN ('Com_select', 'Com_commit')`,
      ),
    );
    const sum = (name: RegExp) =>
      counters.reduce((all, { Variable_name, Value }) => all + (name.test(Variable_name) ? Value : 0), 0);
    return { rows: sum(/^Handler_read_/), selects: sum(/^Com_select$/), commits: sum(/^Com_commit$/) };
  };
  const before = await read();
  const result = await action();
  const after = await read();
  const [rows, selects, commits] = ['rows', 'selects', 'commits'].map((name) => after[name] - before[name]);
  return { rows, selects, commits, result };
}

/** The most rows, and bytes of them as JSON, that one statement has brought into this process. */
function watchLargestResult() {
  const largest = { rows: 0, bytes: 0 };
  const { rows: read } = Transaction.prototype;
  const spy = vi.spyOn(Transaction.prototype, 'rows').mockImplementation(function* (
    this: Transaction,
    ...args
  ) {
    const rows = yield* read.apply(this, args);
    largest.rows = Math.max(largest.rows, rows.length);
    largest.bytes = Math.max(largest.bytes, JSON.stringify(rows).length);
    return rows;
  });
  onTestFinished(() => spy.mockRestore());
  return largest;
}

describe('on MySQL', () => {
  test('retention with nothing to release reads a few rows for each topic, in a few statements', async () => {
    const { store } = await filled(mysql, (query) => crowds.manyTopics(query, 300, 20));
    const { rows, selects, result } = await costOf(store, () => runJob(store, 'retention'));
    expect(result).toEqual({ released: 0 });
    expect(rows).toBeGreaterThan(300);
    expect(selects).toBeGreaterThan(0);
    expect(rows).toBeLessThan(300 * 15);
    expect(selects).toBeLessThan(10);
  });

  test('retention releases from many topics in one transaction', async () => {
    const { store, db } = await filled(mysql, (query) => crowds.manyTopics(query, 100));
    await crowds.setEveryRetention(db.query, { bytes: 2 * crowds.BODY_BYTES });
    const { commits, result } = await costOf(store, () => runJob(store, 'retention'));
    expect(result).toEqual({ released: 100 });
    expect(commits).toBe(1);
  });

  test('the size mark reads only the topics that it releases from', async () => {
    const { store } = await filled(mysql, (query) => crowds.manyTopics(query, 300, 20));
    await store.configure({ sizeMark: (300 * 20 - 5) * crowds.BODY_BYTES });
    const { rows, selects, result } = await costOf(store, () => runJob(store, 'size-mark'));
    expect(result).toEqual({ released: 5 });
    expect(rows).toBeLessThan(300 * 15);
    expect(selects).toBeLessThan(50);
  });

  test('jobs with nothing to do, list and suspended read no row for each hold', async () => {
    const { store, db } = await filled(mysql, (query) => crowds.manyHolds(query, 2_000));
    await store.configure({ sizeMark: '1 GB' });
    const jobs = ['tidy', 'expire', 'retention', 'size-mark', 'conversations', 'rollup', 'purge', 'history'];
    // MySQL also counts what it reads of its data dictionary to open a table.
    const most = (await isMariaDb(db)) ? 100 : 500;
    for (const job of jobs)
      expect((await costOf(store, () => runJob(store, job))).rows, job).toBeLessThan(most);
    expect((await costOf(store, () => store.suspended())).rows).toBeLessThan(100);
    expect((await costOf(store, () => store.topics())).rows).toBeLessThan(100);
    expect((await costOf(store, () => store.list())).rows).toBeLessThan(1_000);
  });

  test('many holds that end together are released together', async () => {
    const { store, db } = await filled(mysql, (query) => crowds.manyHolds(query, 500));
    await crowds.expireEveryReference(db.query);
    const { selects, result } = await costOf(store, () => runJob(store, 'expire'));
    expect(result).toEqual({ expired: 500 });
    expect(selects).toBeLessThan(10);
    expect((await db.count('refcount_log_1')) + (await db.count('refcount_log_2'))).toBe(1);
    expect(await store.purge()).toMatchObject({ messages: 500 });
  });

  test('removed subscriptions and released holds cost a pass, a report and a check nothing each', async () => {
    const { store } = await filled(mysql, (query) => crowds.manyPastHolders(query, 3_000));
    await store.subscribe('live', { topic: 't' });
    await store.publish('t', { body: 'x' });
    for (const action of [
      () => runJob(store, 'rollup'),
      () => store.purge(),
      () => store.report(),
      () => store.check(),
    ])
      expect((await costOf(store, action)).rows, String(action)).toBeLessThan(1_000);
  });

  test('finding out who has stopped reads a few rows for each subscription, however long its backlog', async () => {
    const { store } = await filled(mysql, (query) => crowds.manySubscriptions(query, 10, 500));
    const { rows, result } = await costOf(store, () => store.subscriptions());
    expect(result).toMatchObject(Array(10).fill({ stoppedSince: expect.any(String) }));
    expect(rows).toBeLessThan(10 * 30);
  });

  test('a plain report of few messages does not read the references of their many subscriptions', async () => {
    const { store } = await filled(mysql, (query) => crowds.manySubscriptions(query, 200, 160));
    const { rows, result } = await costOf(store, () => store.report());
    expect(result).toMatchObject({ messages: { stored: 160 }, holders: { length: 200 } });
    expect(rows).toBeLessThan((200 * 160) / 4);
  });
});

describe.each(engines)('$name', (engine) => {
  test('retention and the size mark release the right messages of many topics', async () => {
    const { store, db } = await filled(engine, (query) => crowds.manyTopics(query, 70, 50));
    const kept = async () =>
      (await db.query('SELECT message_id FROM spoolgc_refs ORDER BY message_id')).map(({ message_id }) =>
        message_id.readUInt32BE(12),
      );
    const from = (first: number) => Array.from({ length: 3_500 - first }, (_, n) => first + n);
    // More than a page, which ends inside a topic.
    await crowds.setEveryRetention(db.query, { bytes: 20 * crowds.BODY_BYTES });
    expect(await runJob(store, 'retention')).toEqual({ released: 2_100 });
    expect(await kept()).toEqual(from(2_100));
    await store.configure({ sizeMark: 333 * crowds.BODY_BYTES });
    await runJob(store, 'size-mark');
    expect(await kept()).toEqual(from(3_500 - 333));
    expect(await store.check()).toMatchObject({ findings: [] });
  });

  test('a message that reaches one of many removed subscriptions late is still collected', async () => {
    const { store, db } = await filled(engine, (query) => crowds.manyPastHolders(query, 1_000));
    await store.subscribe('late', { topic: 't' });
    await store.publish('t', { body: 'x' });
    await db.query("UPDATE spoolgc_holders SET live_name = NULL, topic = NULL WHERE name = 'late'");
    await store.subscribe('live', { topic: 't' });
    await store.publish('t', { body: 'kept' });
    expect(await store.purge({ dryRun: true })).toMatchObject({ messages: 1, bytes: 1 });
    expect(await store.purge()).toMatchObject({ messages: 1, bytes: 1 });
  });

  test('the usage figures of very many holders are read and folded a little at a time', async () => {
    const { store, db } = await freshStore(engine);
    const changes = new UsageSums();
    for (let id = 100; id < 1_100; id++) changes.add(id, 1, 1_000_000_000);
    await store.context.db.transaction(function* (tx) {
      for (let row = 0; row < 120; row++) yield* recordUsage(tx, changes);
    });
    const largest = watchLargestResult();
    await store.report();
    await store.purge();
    expect(largest.bytes).toBeGreaterThan(0);
    expect(largest.bytes).toBeLessThan(1_100_000);
    expect(await db.count('usage_log')).toBe(0);
    expect(await db.count('usage_totals WHERE messages = 120')).toBe(1_000);
  });
});

test('on SQLite, report works with 33,000 hold names, and prints the largest', async () => {
  const { store, db, cli } = await storeWithCli(['s'], sqlite);
  await crowds.manyHolds(db.query, 33_000);
  const { id } = await store.publish('t', { body: Buffer.alloc(5_000) });
  await store.ack(await store.receive('s'));
  await store.hold(id, 'h32000');
  const { stdout } = await cli(['report']);
  expect(stdout).toMatch(/^h32000 holds 5.01 kB/);
  expect(stdout).toContain('and 32,976 smaller ones');
  expect((await store.report({ exact: true })).holders).toHaveLength(33_001);
});

test('a suspended delivery raises the alarm behind any number of larger holders, until it is resumed', async () => {
  const { store, db } = await filled(sqlite, (query) => crowds.manyHolds(query, 200));
  await store.subscribe('s', { topic: 't', retry: { attempts: 1 } });
  await store.publish('t', { body: 'x' });
  await store.nack(await store.receive('s'));
  // The usage figures alone decide whether a store is large.
  await db.query('UPDATE spoolgc_usage_totals SET messages = 20000 WHERE holder_id = 0');
  const alarms = async () => (await store.report()).alarms.map(({ kind }) => kind);
  expect(await alarms()).toContain('suspended');
  await store.runJob('sample');
  await store.resume({ all: true });
  expect(await alarms()).not.toContain('suspended');
});

test('suspended lists the oldest of all subscriptions', async () => {
  const { store, db } = await filled(sqlite, (query) => crowds.manySubscriptions(query, 10, 4));
  await db.query(
    "UPDATE spoolgc_refs SET state = 'suspended', available_at = available_at - 10 * (holder_id % 7)",
  );
  const listed = await store.suspended({ limit: 6 });
  expect(listed.map(({ subscription }) => subscription)).toEqual(['s4', 's4', 's4', 's4', 's3', 's3']);
});

test('no statement of a report, a dry run or a drop returns a row for every reference of its messages', async () => {
  const { store, db } = await filled(sqlite, (query) => crowds.manySubscriptions(query, 100, 250));
  await db.query("UPDATE spoolgc_holders SET live_name = NULL, topic = NULL WHERE name = 's0'");
  const largest = watchLargestResult();
  expect(await store.report()).toMatchObject({ messages: { collectable: 0 } });
  expect(await store.purge({ dryRun: true })).toMatchObject({ messages: 0 });
  expect(await store.drop('s1', { all: true })).toMatchObject({ messages: 250, freed: { messages: 0 } });
  expect(largest.rows).toBeGreaterThan(0);
  expect(largest.rows).toBeLessThanOrEqual(250);
});

test('a plain report stops netting the releases of very many subscriptions, and still knows the garbage', async () => {
  const { store, db } = await filled(sqlite, (query) => crowds.manySubscriptions(query, 1, 1_000));
  const ids = (await db.query('SELECT id FROM spoolgc_spool')).map(({ id }) => id.toString('hex'));
  await db.query('DELETE FROM spoolgc_refs');
  await db.query('DELETE FROM spoolgc_usage_totals WHERE holder_id > 0');
  await db.query('UPDATE spoolgc_refcount_totals SET total = 1100');
  await store.context.db.transaction(function* (tx) {
    for (let subscription = 0; subscription < 1_100; subscription++) yield* appendToLog(tx, 1, -1, ids);
  });
  expect(await store.report()).toMatchObject({
    verdict: 'At least 1,000 messages (10 kB) are free, and waiting to be purged. Next: spoolgc purge',
    lowerBounds: ['collectable'],
  });
});
