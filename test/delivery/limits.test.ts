import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { engines, freshStore, mysql, postgres } from '../support/engines.js';

async function limited(engine, limits, count) {
  const { store, db } = await freshStore(engine);
  await store.subscribe('api', { topic: 'calls', limits, retry: { delay: 0 } });
  await store.publishMany(
    'calls',
    Array.from({ length: count }, () => ({})),
  );
  return { store, db, stores: [store, await db.open(), await db.open()] };
}

const receiveOnAll = async (stores, options) =>
  (await Promise.all(stores.map((store) => store.receive('api', options)))).flat();

describe.each(engines)('$name', (engine) => {
  test('workers of several store objects together run no more handlers than the limit', async () => {
    const { stores } = await limited(engine, { concurrency: 3 }, 40);
    let [running, most, done] = [0, 0, 0];
    for (const store of stores) {
      async function handler() {
        most = Math.max(most, ++running);
        await sleep(10);
        [running, done] = [running - 1, done + 1];
      }
      store.work('api', handler, { concurrency: 4 });
    }
    await expect.poll(() => done).toBe(40);
    expect(most).toBe(3);
  });

  test('a place is free again after a failure or a lost lease, and a lowered limit counts what is under way', async () => {
    const { store, db, stores } = await limited(engine, { concurrency: 3 }, 10);
    const [first, second, third, ...others] = await store.receive('api', { max: 10 });
    expect([others, await receiveOnAll(stores)]).toEqual([[], []]);
    await store.nack(first);
    await store.renew(second, { lease: 1 });
    await sleep(5);
    const again = await receiveOnAll(stores, { max: 10 });
    expect(again).toHaveLength(2);

    await store.subscribe('api', { topic: 'calls', limits: { concurrency: 1 }, update: true });
    await store.ack(again);
    expect(await store.receive('api')).toEqual([]);
    const { connection, commit } = await db.begin();
    await expect(async () => store.receive('api', { connection })).rejects.toThrow('has limits');
    await store.ack(third, { connection });
    await commit();
    expect(await receiveOnAll(stores, { max: 10 })).toHaveLength(1);
  });

  test('no period has more deliveries than the rate allows, however many ask', async () => {
    const { store, stores } = await limited(engine, { rate: { deliveries: 5, per: '1h' } }, 20);
    const taken = await receiveOnAll(stores, { max: 2 });
    await store.nack(taken);
    expect([taken.length, await receiveOnAll(stores)]).toEqual([5, []]);

    await store.subscribe('quick', { topic: 'more', limits: { rate: { deliveries: 3, per: 200 } } });
    await store.publishMany(
      'more',
      Array.from({ length: 9 }, () => ({})),
    );
    const leasedAt = [];
    for (const one of stores)
      one.work('quick', ({ lease }) => void leasedAt.push(lease.until - lease.duration));
    await expect.poll(() => leasedAt.length).toBe(9);
    expect(Math.max(...leasedAt) - Math.min(...leasedAt)).toBeGreaterThanOrEqual(400);
  });

  test('a lease that has run out is renewed only while nobody has taken its place', async () => {
    const { store, db } = await limited(engine, { concurrency: 1, rate: { deliveries: 9, per: '1h' } }, 3);
    const [late] = await store.receive('api', { lease: 1 });
    await sleep(5);
    await store.renew(late, { lease: 1 });
    await sleep(5);
    expect(await store.receive('api')).toHaveLength(1);
    for (const form of [late, late.receipt])
      await expect(store.renew(form, { lease: '1h' })).rejects.toMatchObject({ code: 'LEASE_LOST' });

    await store.unsubscribe('api', { force: true });
    expect(await db.query('SELECT 1 FROM spoolgc_rates UNION SELECT 1 FROM spoolgc_reader_slots')).toEqual(
      [],
    );
  });
});

test.each([mysql, postgres])(
  '$name: a lease keeps its place while its renewal is about to commit',
  async (engine) => {
    const { store, db } = await limited(engine, { concurrency: 1 }, 2);
    const { connection, commit } = await db.begin();
    const [delivery] = await store.receive('api', { lease: 400 });
    await store.renew(delivery, { lease: '1h', connection });
    await sleep(410);
    const beside = await store.receive('api');
    await commit();
    expect([beside, await store.receive('api')]).toEqual([[], []]);
  },
);
