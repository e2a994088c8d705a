import { describe, expect, onTestFinished, test } from 'vitest';
import { openStore } from '../../src/index.js';
import { textsOf } from '../support/consume.js';
import { engines, freshStore, sqlite } from '../support/engines.js';
import { startProxy } from '../support/proxy.js';

async function warehouse(engine, count, attempts = 3) {
  const { store, db } = await freshStore(engine);
  await store.subscribe('warehouse', { topic: 'rows', retry: { attempts, delay: 0 } });
  const published = await store.publishMany(
    'rows',
    Array.from({ length: count }, (_, n) => ({ body: `${n}` })),
  );
  const backlog = async () => (await store.subscriptions())[0].messages;
  return { store, db, published, backlog };
}

describe.each(engines)('$name', (engine) => {
  test('one bad message is suspended alone, and every other takes effect once', async () => {
    const { store, db, published, backlog } = await warehouse(engine, 120);
    await db.query('CREATE TABLE facts (n INT)');
    const [sizes, failed] = [[], []];
    async function handler(deliveries, { connection }) {
      const texts = await textsOf(deliveries);
      sizes.push(texts.length);
      const insert = `INSERT INTO facts VALUES (${texts.join('), (')})`;
      await (connection.query ? connection.query(insert) : connection.exec(insert));
      if (texts.includes('77')) throw new Error('Row 77 is bad.');
    }
    store
      .workBatch('warehouse', handler, { size: 50, transactional: true })
      .on('error', (_, delivery) => failed.push(delivery?.id));
    await expect.poll(() => store.suspended()).toMatchObject([{ id: published[77].id, attempts: 3 }]);
    await expect.poll(backlog).toBe(1);
    const facts = (await db.query('SELECT n FROM facts ORDER BY n')).map(({ n }) => n);
    expect(facts).toEqual([...Array(120).keys()].filter((n) => n !== 77));
    expect([sizes[0], Math.max(...sizes), failed]).toEqual([50, 50, Array(3).fill(published[77].id)]);
  });
});

describe.each(engines.filter((engine) => engine !== sqlite))('$name', (engine) => {
  test('a batch whose commit went unanswered takes effect once', async () => {
    const { db } = await warehouse(engine, 4);
    await db.query('CREATE TABLE facts (n INT)');
    const proxy = await startProxy(db.address);
    onTestFinished(() => proxy.close());
    const remote = await openStore(proxy.address);
    let calls = 0;
    async function handler(deliveries, { connection }) {
      await connection.query(`INSERT INTO facts VALUES (${(await textsOf(deliveries)).join('), (')})`);
      if (calls++ === 0) void proxy.dropNextCommitReply();
    }
    remote.workBatch('warehouse', handler, { transactional: true }).on('error', () => undefined);
    await expect.poll(() => calls).toBeGreaterThan(0);
    await remote.close();
    expect((await db.query('SELECT n FROM facts ORDER BY n')).map(({ n }) => n)).toEqual([0, 1, 2, 3]);
  });
});

test('a batch waits until it is full, and a stop runs what has gathered', async () => {
  const { store, backlog } = await warehouse(sqlite, 2);
  const batches = [];
  const worker = store.workBatch('warehouse', async (deliveries) => batches.push(await textsOf(deliveries)), {
    size: 3,
    wait: '1h',
  });
  const leased = async () => (await store.report()).holders[0].leased;
  await expect.poll(leased).toBe(2);
  await store.publishMany('rows', [{ body: '2' }, { body: '3' }]);
  await expect.poll(async () => [await backlog(), await leased()]).toEqual([1, 1]);
  await worker.stop();
  expect([batches, await backlog()]).toEqual([[['0', '1', '2'], ['3']], 0]);
});

test('a batch that is not full begins after its wait, and has one message of a key', async () => {
  const { store } = await warehouse(sqlite, 0);
  await store.publishMany('rows', [
    { body: 'a', orderingKey: 'k' },
    { body: 'b', orderingKey: 'k' },
    { body: 'c' },
  ]);
  const batches = [];
  store.workBatch('warehouse', async (deliveries) => batches.push(await textsOf(deliveries)), { wait: 20 });
  await expect.poll(() => batches).toEqual([['a', 'c'], ['b']]);
});

test('an outage costs few calls, and suspends only what has failed alone', async () => {
  const { store } = await warehouse(sqlite, 100, 2);
  const [calls, alone] = [{ 1: 0, 2: 0 }, new Set()];
  function handler(deliveries) {
    calls[Math.min(...deliveries.map(({ attempt }) => attempt))]++;
    if (deliveries.length === 1) alone.add(deliveries[0].id);
    throw new Error('The warehouse is down.');
  }
  store.workBatch('warehouse', handler).on('error', () => undefined);
  await expect.poll(async () => (await store.suspended({ limit: 200 })).length).toBe(100);
  expect(calls[1]).toBeLessThan(25);
  expect(alone.size).toBe(100);
});

test('a batch whose leases are not renewed begins before they run out', async () => {
  const { store, backlog } = await warehouse(sqlite, 2, 1);
  const batches = [];
  store.workBatch('warehouse', async (deliveries) => batches.push(await textsOf(deliveries)), {
    transactional: true,
    lease: '1s',
    wait: '1h',
  });
  await expect.poll(backlog, { timeout: 4_000 }).toBe(0);
  expect(batches).toEqual([['0', '1']]);
});
