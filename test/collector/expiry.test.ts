import { describe, expect, test } from 'vitest';
import { parseDuration, parseSize, spellDuration } from '../../src/core/units.js';
import { consumeAll, holderReport } from '../support/consume.js';
import { engines, freshStore } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';

const HOUR = 3_600_000;

/** Makes everything in the store older, as if that much time had passed. */
async function age(db, ms) {
  await db.query(
    `UPDATE spoolgc_refs SET available_at = available_at - ${ms}, expires_at = expires_at - ${ms}`,
  );
  await db.query(`UPDATE spoolgc_deadlines SET expires_at = expires_at - ${ms}`);
}

async function storedAmong(store, results) {
  await store.purge();
  const messages = await Promise.all(results.map(({ id }) => store.get(id)));
  return messages.map((message) => message !== undefined);
}

const kilobytes = (count) => Array.from({ length: count }, () => ({ body: Buffer.alloc(1000) }));

describe.each(engines)('$name', (engine) => {
  const figuresOf = async (store, job) => (await store.runJob(job)).figures;

  test('by default nothing undelivered is dropped, however old', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('s', { topic: 't' });
    await store.publish('t', { body: 'x' });
    await age(db, 24 * 3650 * HOUR);
    for (const job of ['tidy', 'expire', 'retention', 'size-mark']) await store.runJob(job);
    await store.purge();
    expect(await consumeAll(store, 's')).toEqual(['x']);
  });

  test("a message's time to live overrides its topic's, and expired deliveries are counted", async () => {
    const { store, db } = await freshStore(engine);
    await store.topic('t', { ttl: '1h' });
    for (const name of ['idle', 'busy']) await store.subscribe(name, { topic: 't' });
    await store.publishMany('t', [{ body: 'short' }, { body: 'long', ttl: '3h' }]);
    expect(await figuresOf(store, 'expire')).toEqual({ expired: 0 });
    await age(db, 2 * HOUR);

    expect(await consumeAll(store, 'busy')).toEqual(['long']);
    expect(await store.purge({ dryRun: true })).toMatchObject({ messages: 1, bytes: 5 });
    expect(await figuresOf(store, 'expire')).toEqual({ expired: 1 });
    expect(await holderReport(store, 'idle')).toMatchObject({ messages: 1, expired: 1 });
    expect(await holderReport(store, 'busy')).toMatchObject({ messages: 0, expired: 1 });
    expect(await consumeAll(store, 'idle')).toEqual(['long']);
    expect(await store.purge()).toMatchObject({ messages: 2 });
    expect(await leftoverRows(db)).toEqual({});
  });

  test.each(['assured', 'reliable-persistent'])(
    'a message that would expire before it is due is refused (%s)',
    async (reliability) => {
      const { store, db } = await freshStore(engine);
      await store.subscribe('a', { topic: 't' });
      await store.topic('t', { ttl: '72h', reliability });
      await expect(store.publish('t', { delay: '30d' })).rejects.toMatchObject({
        code: 'INVALID_ARGUMENT',
        message: expect.stringContaining('its delay is 30d, and the ttl of topic "t" is 3d'),
      });
      await expect(store.publish('t', { delay: '1h', ttl: '1h' })).rejects.toThrow('its ttl is 1h');
      await store.publish('t', { delay: '30d', ttl: '31d' });
      await store.flush();
      expect(await db.count('spool')).toBe(1);
    },
  );

  test('an attempt that is under way keeps its message past the time to live', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('s', { topic: 't' });
    await store.publish('t', { body: 'x', ttl: '1h' });
    const [delivery] = await store.receive('s', { lease: '3h' });
    await age(db, 2 * HOUR);
    expect(await store.purge()).toMatchObject({ messages: 0, complete: true });
    await store.nack(delivery);
    expect(await store.purge()).toMatchObject({ messages: 1 });
  });

  test('a hold with an end lets go by itself, and holding again replaces the end', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('s', { topic: 't' });
    const results = await store.publishMany('t', kilobytes(3));
    for (const { id } of results) await store.hold(id, 'audit', { for: '1h' });
    await store.hold(results[1].id, 'audit', { for: '9h' });
    await store.hold(results[2].id, 'audit');
    await consumeAll(store, 's');
    await age(db, 2 * HOUR);
    expect(await storedAmong(store, results)).toEqual([false, true, true]);
    await age(db, 8 * HOUR);
    expect(await storedAmong(store, results)).toEqual([false, false, true]);
  });

  test('retention keeps consumed messages up to its age, and never takes an undelivered one along', async () => {
    const { store, db } = await freshStore(engine);
    await store.topic('t', { retention: { age: '1h' } });
    await store.subscribe('s', { topic: 't' });
    const old = await store.publishMany('t', kilobytes(2));
    await store.ack(await store.receive('s'));
    await age(db, 2 * HOUR);
    const young = await store.publishMany('t', kilobytes(1));
    expect(await figuresOf(store, 'retention')).toEqual({ released: 2 });
    expect(await storedAmong(store, [...old, ...young])).toEqual([false, true, true]);
    await consumeAll(store, 's');
    expect(await storedAmong(store, [...old, ...young])).toEqual([false, false, true]);
  });

  test('retention by bytes keeps the newest, also when two jobs run at once', async () => {
    const { store, db } = await freshStore(engine);
    await store.topic('t', { retention: { bytes: '2.5 kB' } });
    const results = await store.publishMany('t', kilobytes(4500));
    await Promise.all([store.runJob('retention'), (await db.open()).runJob('retention')]);
    expect(await storedAmong(store, results.slice(-3))).toEqual([false, true, true]);
    expect(await db.count('spool')).toBe(2);
  });

  test('past the size mark, only messages that retention alone keeps go early, oldest first', async () => {
    const { store, db } = await freshStore(engine);
    for (const topic of ['t', 'u', 'pending']) await store.topic(topic, { retention: { age: '30d' } });
    await store.subscribe('s', { topic: 'pending' });
    await store.subscribe('done', { topic: 'garbage' });
    const results = [];
    for (const topic of ['pending', 't', 'u', 't', 'u', 't']) {
      results.push(...(await store.publishMany(topic, kilobytes(1))));
      await age(db, HOUR);
    }
    await store.hold(results[1].id, 'audit');
    await store.publishMany('garbage', kilobytes(5));
    await consumeAll(store, 'done');

    await store.configure({ sizeMark: '4 kB' });
    expect(await figuresOf(store, 'size-mark')).toEqual({ released: 2 });
    expect(await figuresOf(store, 'size-mark')).toEqual({ released: 0 });
    expect(await storedAmong(store, results)).toEqual([true, true, false, false, true, true]);
    await store.configure({ sizeMark: '1 B' });
    await store.runJob('size-mark');
    expect(await storedAmong(store, results)).toEqual([true, true, false, false, false, false]);
  });

  test("a publish past a subscription's high threshold is refused whole, until it catches up", async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('slow', {
      topic: 't',
      filter: { skip: { exists: false } },
      highThreshold: { messages: 3 },
    });
    await store.subscribe('fast', { topic: 't' });
    await store.publishMany('t', kilobytes(2));
    const refusal = {
      code: 'THRESHOLD_REACHED',
      message: expect.stringMatching(/"slow" holds 2 messages.*is 3/),
    };
    await expect(store.publishMany('t', kilobytes(2))).rejects.toMatchObject(refusal);
    expect(await db.count('spool')).toBe(2);
    await store.publishMany('t', [...kilobytes(1), { properties: { skip: true } }]);
    await consumeAll(store, 'slow');
    expect(await store.publishMany('t', kilobytes(3))).toHaveLength(3);
  });

  test("the store's high threshold counts garbage until it is purged, and stops a stream", async () => {
    const { store } = await freshStore(engine);
    await store.subscribe('s', { topic: 't' });
    await store.configure({ highThreshold: { bytes: '2 kB' } });
    await store.publishMany('t', kilobytes(2));
    await consumeAll(store, 's');
    await expect(store.publish('t', { body: 'x' })).rejects.toMatchObject({ code: 'THRESHOLD_REACHED' });
    await store.purge();
    await store.publish('t', { body: 'x' });

    await store.configure({ highThreshold: { bytes: '9 MB' } });
    const stream = async function* () {
      for (let n = 0; n < 30; n++) yield Buffer.alloc(1_000_000);
    };
    await expect(store.publish('t', { body: stream() })).rejects.toMatchObject({ code: 'THRESHOLD_REACHED' });
    expect((await store.report()).bytes.stored).toBeLessThanOrEqual(9_000_000);
  });

  test('with a threshold and no daemon, publishers keep the usage log short', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('s', { topic: 't', highThreshold: { messages: 300 } });
    for (let n = 0; n < 300; n++) await store.publish('t', {});
    await expect.poll(() => db.count('usage_log')).toBeLessThan(150);
    await expect(store.publish('t', {})).rejects.toMatchObject({ code: 'THRESHOLD_REACHED' });
  });

  test('changing one policy of a topic keeps the others', async () => {
    const { store } = await freshStore(engine);
    await store.subscribe('s', { topic: 'undeclared' });
    await store.topic('t', { ttl: '72h', retention: { bytes: '10 GB' } });
    await store.topic('t', { ttl: null, idempotencyWindow: '1h' });
    expect(await store.topics()).toEqual([
      { name: 't', retention: { bytes: 1e10 }, idempotencyWindow: HOUR, subscriptions: [] },
      { name: 'undeclared', subscriptions: ['s'] },
    ]);
  });
});

test('durations and sizes are read as people type them, and refused without a unit', () => {
  const durations = {
    '72h': 72 * HOUR,
    '1h 30m': 1.5 * HOUR,
    ' 2 Days ': 48 * HOUR,
    '1.5s': 1500,
    '500ms': 500,
    '1w': 168 * HOUR,
  };
  for (const [text, ms] of Object.entries(durations)) {
    expect(parseDuration(text, 'ttl')).toBe(ms);
    expect(parseDuration(spellDuration(ms), 'ttl')).toBe(ms);
  }
  const sizes = { '10 GB': 1e10, '10gb': 1e10, '1.5 MiB': 1.5 * 2 ** 20, '500k': 500_000, '7 bytes': 7 };
  for (const [text, bytes] of Object.entries(sizes)) expect(parseSize(text, 'size')).toBe(bytes);
  for (const text of ['72', '', '1h30', '-1h', '3M', '1,5h', '1e3s', 'h', '10 GB', '0s', '999y', NaN]) {
    expect(() => parseDuration(text, 'ttl'), String(text)).toThrow(/^ttl must be/);
  }
  for (const text of ['10', '1,000 MB', '10 parsecs', '0 B'])
    expect(() => parseSize(text, 'size'), text).toThrow(/^size must be/);
});
