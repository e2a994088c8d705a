import { setTimeout as sleep } from 'node:timers/promises';
import { createConnection } from 'mysql2/promise';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { engines, freshStore, isMariaDb, mysql } from '../support/engines.js';
import { connectionOptions } from '../support/mysql-address.js';
import { startProxy } from '../support/proxy.js';
import { waitFor } from '../support/wait.js';

const numbered = (count: number) => Array.from({ length: count }, (_, n) => ({ body: String(n) }));

async function backlog(engine, count: number) {
  const { store, db } = await freshStore(engine);
  await store.subscribe('billing', { topic: 'orders' });
  await store.publishMany('orders', numbered(count));
  return { store, db };
}

/** A quick worker whose handler hangs on the first message that finds others leased behind it. */
async function stuckWorker(store, db) {
  const leased = () => db.query('SELECT attempts FROM spoolgc_refs WHERE lease_token > 0');
  let [atHang, letGo] = [undefined, () => {}];
  const worker = store.work('billing', async () => {
    const rows = atHang ? [] : await leased();
    if (rows.filter(({ attempts }) => attempts === 0).length < 3) return;
    atHang = rows;
    await new Promise<void>((resolve) => (letGo = resolve));
  });
  await waitFor(() => atHang);
  onTestFinished(() => letGo());
  return { worker, leased, letGo };
}

describe.each(engines)('$name', (engine) => {
  test('what is leased ahead of a slow handler goes back, and has cost no attempt', async () => {
    const { store, db } = await backlog(engine, 200);
    const { leased, letGo } = await stuckWorker(store, db);
    // The one that runs is counted by then.
    await expect.poll(leased).toEqual([{ attempts: 1 }]);
    const others = await store.receive('billing', { max: 200 });
    expect(others.length).toBeGreaterThanOrEqual(2);
    expect(new Set(others.map(({ attempt }) => attempt))).toEqual(new Set([1]));
    letGo();
  });

  test('stopping gives back what was leased ahead', async () => {
    const { store, db } = await backlog(engine, 200);
    const { worker, leased, letGo } = await stuckWorker(store, db);
    const stopped = worker.stop();
    letGo();
    await stopped;
    expect(await leased()).toEqual([]);
    expect(await db.query('SELECT DISTINCT attempts FROM spoolgc_refs')).toEqual([{ attempts: 0 }]);
  });

  test('a failure counts as an attempt, whether or not it was leased ahead', async () => {
    const { store, db } = await backlog(engine, 60);
    let failures = 0;
    const worker = store.work('billing', () => Promise.reject(new Error('no'))).on('error', () => failures++);
    await waitFor(() => failures >= 60);
    await worker.stop();
    const [{ attempts }] = await db.query('SELECT SUM(attempts) AS attempts FROM spoolgc_refs');
    expect(attempts).toBe(failures);
  });

  test('idle workers share one look, and it finds what another store has published', async () => {
    const { store, db } = await freshStore(engine);
    const names = Array.from({ length: 20 }, (_, n) => `reader-${n}`);
    for (const name of names) await store.subscribe(name, { topic: name });
    const transactions = vi.spyOn(store.context.db, 'transaction').mock;
    const reads = vi.spyOn(store.context.db, 'read').mock;
    const got = [];
    for (const name of names) store.work(name, () => got.push(name));
    await waitFor(() => reads.calls.length >= 5 && transactions.calls.length >= names.length);
    const before = transactions.calls.length;
    await sleep(200);
    expect(transactions.calls.length).toBe(before);

    const publisher = await db.open();
    // As if it were in another process.
    publisher.context.wakeups.wake = () => {};
    await publisher.publish('reader-7', {});
    await expect.poll(() => got).toEqual(['reader-7']);
  });
});

test("a usual publish and ack are one round trip each on the caller's connection, on MariaDB", async () => {
  const { store, db } = await backlog(mysql, 2);
  const onMariaDb = await isMariaDb(db);
  const proxy = await startProxy(db.address);
  onTestFinished(() => proxy.close());
  const connection = await createConnection(connectionOptions(proxy.address));
  onTestFinished(() => connection.destroy());
  const deliveries = await store.receive('billing', { max: 2 });
  await connection.beginTransaction();
  async function roundTripsOf(call) {
    const before = proxy.roundTrips();
    await call();
    return proxy.roundTrips() - before;
  }
  const publish = () => store.publish('orders', { body: 'a' }, { connection });
  const ack = () => store.ack(deliveries.pop(), { connection });
  // The first of each also prepares its statement. The cached routing may run out during one publish, but not all.
  const publishes = [];
  for (let call = 0; call < 4; call++) publishes.push(await roundTripsOf(publish));
  await ack();
  expect(Math.min(...publishes)).toBe(onMariaDb ? 1 : 3);
  expect(await roundTripsOf(ack)).toBeLessThanOrEqual(onMariaDb ? 1 : 6);
});
