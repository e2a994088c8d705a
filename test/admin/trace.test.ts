import { describe, expect, test } from 'vitest';
import { PermanentFailure } from '../../src/index.js';
import { consumeAll } from '../support/consume.js';
import { engines, freshStore, sqlite } from '../support/engines.js';

const TRACKING = { for: '7d', properties: ['orderId', 'customer.country'] };
const TABLES = ['stories', 'story_keys', 'story_events'];

async function trackedStore(engine, subscriptions = ['billing', 'shipping']) {
  const { store, db } = await freshStore(engine);
  await store.topic('orders', { tracking: TRACKING });
  for (const name of subscriptions)
    await store.subscribe(name, { topic: 'orders', retry: { attempts: 2, delay: 0 } });
  return { store, db };
}

const storyOf = async (store, id) => (await store.trace({ id })).messages[0];
const kindsFor = ({ events }, name) => events.filter(({ holder }) => holder === name).map(({ kind }) => kind);
const rowsOf = (db) => Promise.all(TABLES.map((table) => db.count(table)));

/** Moves everything that has happened this many days into the past. */
async function age(db, days: number) {
  await db.query(`UPDATE spoolgc_stories SET due_at = due_at - ${days * 86_400_000}`);
  await db.query(`UPDATE spoolgc_story_events SET occurred_at = occurred_at - ${days * 86_400_000}`);
}

describe.each(engines)('$name', (engine) => {
  test('a purged message is found by its property, with each delivery, failure and ending', async () => {
    const { store } = await trackedStore(engine);
    const orders = [1041, 1042, 1043].map((orderId) => ({
      properties: { orderId, customer: { country: 'de' }, secret: 1 },
    }));
    const [, { id }] = await store.publishMany('orders', orders);
    await consumeAll(store, 'billing');
    const error = "no street: ' \0 é";
    for (const attempt of [1, 2]) {
      const deliveries = await store.receive('shipping', { max: 3 });
      await store.nack(
        deliveries.filter((one) => one.id === id),
        { error: `${error} ${attempt}` },
      );
      await store.ack(deliveries.filter((one) => one.id !== id));
    }
    expect((await storyOf(store, id)).outcomes).toContainEqual({ holder: 'shipping', outcome: 'suspended' });
    await store.discard({ id });
    expect(await store.purge()).toMatchObject({ messages: 3 });

    const { messages } = await store.trace({ filter: { orderId: 1042 } });
    expect(messages).toHaveLength(1);
    expect(messages[0]).toMatchObject({
      id,
      stored: false,
      outcomes: [
        { holder: 'billing', outcome: 'acknowledged' },
        { holder: 'shipping', outcome: 'discarded' },
      ],
    });
    expect(messages[0].properties).toEqual({ orderId: 1042, 'customer.country': 'de' });
    expect(kindsFor(messages[0], 'billing')).toEqual(['routed', 'delivered', 'acknowledged']);
    expect(kindsFor(messages[0], 'shipping')).toEqual([
      'routed',
      'delivered',
      'failed',
      'delivered',
      'suspended',
      'discarded',
    ]);
    expect(messages[0].events.flatMap((event) => event.error ?? [])).toEqual([`${error} 1`, `${error} 2`]);
    expect(await store.why(id)).toMatchObject({
      stored: false,
      tracked: true,
      verdict: expect.stringMatching(/purged\.$/),
    });
    expect(await store.check()).toMatchObject({ findings: [] });
  });

  test("what happens in callers' transactions and in workers is recorded once, and only if it commits", async () => {
    const { store, db } = await trackedStore(engine, ['a', 'b', 'c', 'd']);
    const { connection, query, commit, rollback } = await db.begin();
    const { id } = await store.publish('orders', { properties: { orderId: 1 } }, { connection });
    await commit();
    const [delivery] = await store.receive('a');
    for (const end of [rollback, commit]) {
      await query('BEGIN');
      await store.ack(delivery, { connection });
      await store.drop('b', { all: true, force: true, connection });
      await end();
    }
    const failing = store.work('d', () => Promise.reject(new PermanentFailure('bad'))).on('error', () => {});
    const handling = store.work('c', () => {}, { transactional: true });
    await expect
      .poll(async () => (await storyOf(store, id)).outcomes.map(({ outcome }) => outcome))
      .toEqual(['acknowledged', 'dropped', 'acknowledged', 'suspended']);
    await Promise.all([failing.stop(), handling.stop()]);
    await store.unsubscribe('d', { force: true });
    await store.purge();

    const story = await storyOf(store, id);
    expect(['a', 'b', 'c', 'd'].map((name) => kindsFor(story, name).slice(1))).toEqual([
      ['delivered', 'acknowledged'],
      ['dropped'],
      ['delivered', 'acknowledged'],
      ['delivered', 'suspended', 'unsubscribed'],
    ]);
    expect(await store.check()).toMatchObject({ findings: [] });
  });

  test('a delivery that is cancelled under its lease ends once, as cancelled, unless the attempt succeeds', async () => {
    const { store } = await trackedStore(engine, ['a', 'b']);
    const { id } = await store.publish('orders', { orderingKey: 'k' });
    const [a, b] = [await store.receive('a'), await store.receive('b')];
    await store.cancel(id);
    await store.nack(a);
    await store.ack(b);
    const outcomes = async () => (await storyOf(store, id)).outcomes.map(({ outcome }) => outcome);
    expect(await outcomes()).toEqual(['cancelled', 'acknowledged']);
    expect(await store.cancel(id, { subscription: 'a' })).toMatchObject({
      cancelled: 0,
      subscriptions: [{ outcome: 'cancelled-earlier' }],
    });
    await store.purge();
    expect(await outcomes()).toEqual(['cancelled', 'acknowledged']);
    expect(kindsFor(await storyOf(store, id), 'a')).toEqual(['routed', 'delivered', 'cancelled', 'failed']);
  });

  test('an ordered delivery that is dropped under its lease ends as dropped', async () => {
    const { store } = await trackedStore(engine, ['a']);
    const { id } = await store.publish('orders', { orderingKey: 'k' });
    const deliveries = await store.receive('a');
    await store.drop('a', { all: true, force: true });
    await store.nack(deliveries);
    await store.purge();
    expect((await storyOf(store, id)).outcomes).toEqual([{ holder: 'a', outcome: 'dropped' }]);
  });

  test('the counts of a tracked message agree with its references', async () => {
    const { store } = await trackedStore(engine, ['a']);
    await store.publish('orders', {});
    await store.subscribe('b', { topic: 'orders' });
    await store.publish('orders', {});
    expect((await store.refcounts({ count: 1 })).rows).toMatchObject([{ uncounted: 1, agrees: true }]);
    expect((await store.refcounts({ count: 2 })).rows).toMatchObject([{ uncounted: 0, agrees: true }]);
  });

  test('a delivery that is past its time has expired, also before the collector has come by', async () => {
    const { store } = await trackedStore(engine, ['a']);
    const { id } = await store.publish('orders', { ttl: 1 });
    await expect.poll(async () => (await storyOf(store, id)).outcomes[0].outcome).toBe('expired');
  });

  test("in a caller's transaction every acknowledgement counts as one, and no cancel does", async () => {
    const { store, db } = await trackedStore(engine, ['acks', 'cancels']);
    const [{ id }] = await store.publishMany('orders', [{}, {}]);
    const deliveries = await store.receive('acks', { max: 2 });
    const { connection, commit } = await db.begin();
    await store.ack(deliveries, { connection });
    await store.cancel(id, { subscription: 'cancels', connection });
    await commit();
    await store.purge();
    const story = await storyOf(store, id);
    expect(kindsFor(story, 'acks')).toEqual(['routed', 'delivered', 'acknowledged']);
    expect(kindsFor(story, 'cancels')).toEqual(['routed', 'cancelled']);
    const active = (await store.subscriptions()).filter(({ lastAcknowledgedAt }) => lastAcknowledgedAt);
    expect(active.map(({ name }) => name)).toEqual(['acks']);
  });

  test('a condition on a property that is not tracked matches nothing, however it is put', async () => {
    const { store } = await trackedStore(engine, ['a']);
    await store.publish('orders', { properties: { orderId: 1, region: 'eu' } });
    const traced = (condition) => store.trace({ filter: { orderId: 1, ...condition } });
    for (const condition of [
      { region: { exists: false } },
      { region: { not: 'eu' } },
      { not: { region: 'eu' } },
    ])
      expect(await traced(condition)).toEqual({
        messages: [],
        reason: expect.stringMatching(/not track .region/),
      });
    expect((await traced({ region: 'eu' })).reason).toMatch(/No topic tracks the property .region/);
    for (const condition of [
      { 'customer.country': { exists: false } },
      { anyOf: [{ region: 'x' }, { orderId: 1 }] },
    ])
      expect((await traced(condition)).messages).toHaveLength(1);
  });

  test('a message that a worker leased ahead and gave back was not delivered', async () => {
    const { store, db } = await trackedStore(engine, ['a']);
    await store.publishMany('orders', Array(60).fill({ properties: { orderId: 1 } }));
    const handled = new Set();
    const worker = store.work('a', ({ id }) => void (handled.add(id).size === 20 && worker.stop()));
    await expect.poll(() => handled.size).toBeGreaterThanOrEqual(20);
    await worker.stop();
    const { messages } = await store.trace({ filter: { orderId: 1 }, limit: 60 });
    const delivered = messages.filter((story) => kindsFor(story, 'a').includes('delivered'));
    expect(new Set(delivered.map(({ id }) => id))).toEqual(handled);
    expect(await db.query("SELECT 1 FROM spoolgc_story_events WHERE kind = 'returned'")).not.toEqual([]);
  });

  test('a story says who missed the message, also if nobody wanted it, and at any level', async () => {
    const { store } = await trackedStore(engine, []);
    await store.subscribe('eu', { topic: 'orders', filter: { region: 'eu' } });
    store.work('eu', () => {});
    for (const reliability of ['assured', 'reliable-persistent', 'express']) {
      const unwanted = await store.publish('orders', { properties: { orderId: 1 }, reliability });
      expect(await storyOf(store, unwanted.id)).toMatchObject({
        stored: false,
        outcomes: [],
        missedBy: ['eu'],
      });
      const { id } = await store.publish('orders', { properties: { region: 'eu' }, reliability });
      await expect
        .poll(async () => (await storyOf(store, id))?.outcomes)
        .toEqual([{ holder: 'eu', outcome: 'acknowledged' }]);
    }
    await expect(store.publish('orders', { reliability: 'best-effort' })).rejects.toMatchObject({
      code: 'RELIABILITY_REFUSED',
    });
  });

  test('a search pages, newest first, and says why it found nothing', async () => {
    const { store } = await trackedStore(engine);
    const orders = ['de', 'fr', 'de', 'de'].map((country, orderId) => ({
      properties: { orderId, customer: { country } },
    }));
    const ids = (await store.publishMany('orders', orders)).map(({ id }) => id);
    const filter = { 'customer.country': 'de' };
    const first = await store.trace({ filter, limit: 2 });
    const second = await store.trace({ filter, after: first.next });
    expect([...first.messages, ...second.messages].map(({ id }) => id)).toEqual([ids[3], ids[2], ids[0]]);
    expect(second.next).toBeUndefined();
    expect((await store.trace({ filter: { ...filter, orderId: { oneOf: [1, 2] } } })).messages).toMatchObject(
      [{ id: ids[2] }],
    );

    expect((await store.trace({ filter: { orderId: '1' } })).reason).toMatch(
      /closest.*Text never equals a number/,
    );
    expect((await store.trace({ filter: { order: 1 } })).reason).toMatch(/No topic tracks.*orderId/);
    expect((await store.trace({ filter: { orderId: 9 } })).reason).toMatch(/No such message/);
    for (const query of [{}, { id: ids[0], filter }, { filter: { orderId: { gt: 1 } } }])
      await expect(store.trace(query)).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
  });

  test('a story lasts while its message is stored and for its time after that, and leaves no row', async () => {
    const { store, db } = await trackedStore(engine, ['a']);
    const [done, waiting] = await store.publishMany(
      'orders',
      [1, 2].map((orderId) => ({ properties: { orderId } })),
    );
    await store.ack(await store.receive('a'));
    await store.purge();
    const tidy = async (days) => (await age(db, days), (await store.runJob('tidy')).figures.expiredStories);
    expect(await tidy(6)).toBe(0);
    expect(await tidy(2)).toBe(1);
    expect((await store.trace({ id: done.id })).messages).toEqual([]);
    expect(await tidy(6)).toBe(0);
    await consumeAll(store, 'a');
    await store.purge();
    expect(await tidy(6)).toBe(0);
    expect(kindsFor(await storyOf(store, waiting.id), 'a')).toEqual(['routed', 'delivered', 'acknowledged']);
    expect(await tidy(2)).toBe(1);
    expect(await rowsOf(db)).toEqual([0, 0, 0]);
    expect((await store.report()).tracking).toEqual({ messages: 0, bytes: 0 });
  });

  test('stories are copied, counted in the report, checked and repaired', async () => {
    const { store, db } = await trackedStore(engine, ['a']);
    const [{ id }] = await store.publishMany('orders', [{ properties: { orderId: 1 } }]);
    await consumeAll(store, 'a');
    const expected = await store.trace({ filter: { orderId: 1 } });
    expect((await store.report()).tracking).toMatchObject({
      messages: 1,
      bytes: expect.toSatisfy((bytes) => bytes > 100),
    });
    const target = await sqlite.create();
    await store.copyTo(target.address);
    expect(await (await target.open()).trace({ filter: { orderId: 1 } })).toEqual(expected);

    await db.query('DELETE FROM spoolgc_story_keys');
    expect((await store.check({ repair: true })).findings).toMatchObject([
      { kind: 'unlisted-story', ids: [id], repaired: true },
    ]);
    expect(await store.trace({ filter: { orderId: 1 } })).toEqual(expected);
    await db.query('DELETE FROM spoolgc_stories');
    expect((await store.check({ repair: true })).findings).toMatchObject([
      { kind: 'orphan-story-row', count: 3 },
    ]);
    expect(await rowsOf(db)).toEqual([0, 0, 0]);
  });

  test('a topic without tracking writes nothing for it, beside one that has it', async () => {
    const { store, db } = await trackedStore(engine);
    await store.topic('orders', { tracking: null });
    await store.topic('other', { tracking: TRACKING });
    const { id } = await store.publish('orders', { properties: { orderId: 1 } });
    await consumeAll(store, 'billing');
    expect((await store.trace({ id })).reason).toMatch(/no tracking/);
    expect(await rowsOf(db)).toEqual([0, 0, 0]);
  });
});

test('a story keeps the first hundred attempts of a delivery, and how it ended', async () => {
  const { store, db } = await trackedStore(sqlite, []);
  await store.subscribe('billing', { topic: 'orders', retry: { attempts: 110, delay: 0 } });
  const { id } = await store.publish('orders', {});
  for (let attempt = 1; attempt <= 110; attempt++)
    await store.nack(await store.receive('billing'), { error: `attempt ${attempt}` });
  await store.resume({ id });
  await consumeAll(store, 'billing');

  expect((await storyOf(store, id)).events.slice(-6)).toMatchObject([
    { kind: 'delivered' },
    { kind: 'failed', error: 'attempt 100' },
    { kind: 'suspended', error: 'attempt 110' },
    { kind: 'resumed' },
    { kind: 'delivered' },
    { kind: 'acknowledged' },
  ]);
  expect(await db.count('story_events')).toBe(204);
});
