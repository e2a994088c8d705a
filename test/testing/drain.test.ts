import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { PermanentFailure } from '../../src/index.js';
import { createDelivery, createTestStore, drain, drainBatches } from '../../src/testing/index.js';
import { engines, freshStore } from '../support/engines.js';

async function subscribed(options = {}) {
  const store = await createTestStore();
  onTestFinished(() => store.close());
  await store.subscribe('s', { topic: 't', ...options });
  return store;
}

const bodies = (deliveries) => Promise.all(deliveries.map((delivery) => delivery.json()));

function fail(): never {
  throw new Error('down');
}

describe.each(engines)('$name', (engine) => {
  test('delays, retries, leases and ordering keys take their turns in the order of their times', async () => {
    const { store } = await freshStore(engine);
    await store.subscribe('s', { topic: 't', retry: { delay: '2h', maxDelay: '2h' } });
    await store.publish('t', { json: 'leased' });
    await store.receive('s', { lease: '10h' });
    await store.publishMany('t', [
      { json: 'day', delay: '1d' },
      { json: 'flaky', delay: '1h' },
      { json: 'two hours', delay: '2h', orderingKey: 'k' },
      { json: 'behind', delay: '5h', orderingKey: 'k' },
    ]);
    const seen = [];
    const result = await drain(
      store,
      's',
      async (delivery, { connection }) => {
        seen.push(await delivery.json());
        if (seen.at(-1) === 'behind') await store.publish('t', { json: 'new', delay: '6h' }, { connection });
        if (seen.at(-1) === 'flaky' && delivery.attempt === 1) fail();
      },
      { transactional: true },
    );

    expect(seen).toEqual(['flaky', 'two hours', 'flaky', 'behind', 'leased', 'new', 'day']);
    expect(await bodies(result.acknowledged)).toEqual(seen.slice(1));
    expect(result).toMatchObject({ failed: [{ error: new Error('down') }], suspended: [], remaining: 0 });
    expect(await store.check()).toMatchObject({ ok: true });
    expect(await store.purge()).toMatchObject({ messages: 6 });
  });

  test('limits are skipped, and still shape the batches and the order', async () => {
    const { store } = await freshStore(engine);
    await store.subscribe('s', { topic: 't', limits: { rate: { deliveries: 2, per: '1h' } } });
    await store.publishMany(
      't',
      [1, 2, 3, 4, 5].map((json) => ({ json })),
    );
    await store.publish('t', { json: 'urgent', delay: '90m', priority: 9 });
    const batches = [];
    await drainBatches(store, 's', async (deliveries) => batches.push(await bodies(deliveries)));
    expect(batches).toEqual([
      [1, 2],
      [3, 4],
      ['urgent', 5],
    ]);
  });
});

test('a handler that always fails uses up its attempts, and blocks its ordering key', async () => {
  const store = await subscribed();
  const [{ id }] = await store.publishMany('t', [{ orderingKey: 'k' }, { orderingKey: 'k' }]);
  const result = await drain(store, 's', fail);
  expect(result.failed.map(({ delivery }) => delivery.attempt)).toEqual([...Array(17).keys()].slice(1));
  expect(result).toMatchObject({
    acknowledged: [],
    suspended: [{ id, error: 'down' }],
    remaining: 1,
    stoppedBy: 'blocked',
  });
  expect(await store.suspended()).toHaveLength(1);
});

test('a paused subscription ends the run, and keeps its delays', async () => {
  const store = await subscribed();
  await store.publishMany('t', [{}, { delay: '1h' }]);
  const result = await drain(store, 's', () => store.pause('s'));
  expect(result).toMatchObject({ acknowledged: [{ attempt: 1 }], remaining: 1, stoppedBy: 'paused' });
  await store.resume('s');
  expect(await store.receive('s')).toEqual([]);
});

test('a handler that keeps publishing to itself is stopped at the limit', async () => {
  const store = await subscribed({ retry: { attempts: 1 } });
  const again = () => store.publish('t', { reliability: 'express' });
  await again();
  expect((await drain(store, 's', again, { limit: 3 })).acknowledged).toHaveLength(3);
  const hundredMore = () => store.publishMany('t', Array(100).fill({}));
  const { acknowledged, ...rest } = await drainBatches(store, 's', hundredMore);
  expect(acknowledged).toHaveLength(1_001);
  expect(rest).toEqual({ failed: [], suspended: [], remaining: 100, stoppedBy: 'limit' });
});

test('a lease that the test holds gives up its slot, and its last attempt', async () => {
  const store = await subscribed({ limits: { concurrency: 1 }, retry: { attempts: 1 } });
  const [{ id }] = await store.publishMany('t', [{ json: 1 }, { json: 2 }]);
  await store.receive('s');
  const { acknowledged, suspended } = await drain(store, 's', () => {});
  expect([await bodies(acknowledged), suspended]).toMatchObject([[2], [{ id }]]);
});

test.each([false, true])(
  'the bad message of a batch is suspended alone, under fake timers (transactional: %s)',
  async (transactional) => {
    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    const store = await subscribed();
    const published = await store.publishMany(
      't',
      [1, 2, 3, 4, 5].map((json) => ({ json, delay: '1h' })),
    );
    const result = await drainBatches(
      store,
      's',
      async (deliveries) => {
        if ((await bodies(deliveries)).includes(3)) throw new PermanentFailure('three');
      },
      { size: 4, transactional },
    );
    expect((await bodies(result.acknowledged)).sort()).toEqual([1, 2, 4, 5]);
    expect(result.suspended).toEqual([{ id: published[2].id, error: expect.stringContaining('three') }]);
    await store.publish('t', {});
    expect((await drain(store, 's', fail, { transactional })).failed).toHaveLength(16);
    await store.close();
  },
);

test('a mistake is refused', async () => {
  const store = await subscribed();
  await expect(drain(store, 'other', fail)).rejects.toMatchObject({ code: 'UNKNOWN_SUBSCRIPTION' });
  for (const call of [
    () => drain({}, 's', fail),
    () => drain(store, 's'),
    () => drain(store, 's', fail, { limit: 0 }),
    () => drain(store, 's', fail, { size: 2 }),
    () => drainBatches(store, 's', fail, { wait: '1s' }),
    () => createDelivery('t', { bdy: '' }),
    () => createDelivery('t', {}, { attempt: 0 }),
    async () => store.ack(await createDelivery('t', {})),
  ])
    await expect(call()).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
});

test('a made delivery reads as a received one does, and its parts can be forwarded', async () => {
  const store = await subscribed();
  const message = () => ({
    json: { id: 1 },
    properties: { region: 'eu' },
    orderingKey: 'k',
    parts: [{ name: 'scan', data: new Blob(['x'.repeat(3_000_000)]).stream() }],
  });
  const made = await createDelivery('t', message(), { subscription: 's' });
  await store.publish('t', message());
  await store.publish('t', { body: made.part('scan') });
  const [received, forwarded] = await store.receive('s', { max: 2 });
  expect(made).toEqual(Object.assign(received, { id: expect.any(String), publishedAt: expect.any(Date) }));
  expect([await made.json(), made.contentType]).toEqual([{ id: 1 }, 'application/json']);
  expect(await forwarded.text()).toHaveLength(3_000_000);
});

test('json is stored as it was given, or refused', async () => {
  const store = await subscribed();
  const circle = { self: {} };
  circle.self = circle;
  for (const message of [
    { json: undefined },
    { json: { at: new Date() } },
    { json: [NaN] },
    { json: 1, body: '' },
  ])
    await expect(store.publish('t', message)).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
  await expect(store.publish('t', { json: circle })).rejects.toThrow('contains itself');
  await store.publishMany('t', [{ json: null }, { json: 'text', contentType: 'application/ld+json' }]);
  const deliveries = await store.receive('s', { max: 9 });
  expect(await bodies(deliveries)).toEqual([null, 'text']);
  expect(deliveries.map(({ contentType }) => contentType)).toEqual([
    'application/json',
    'application/ld+json',
  ]);
});
