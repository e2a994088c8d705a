import { describe, expect, test } from 'vitest';
import { kysely } from '../support/builders.js';
import { consumeAll, holderReport, textsOf } from '../support/consume.js';
import { engines, freshStore, mysql, postgres } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';

/** A publisher that does no bookkeeping of its own, as if it were killed right after each commit. */
async function publisherOn(db) {
  const publisher = await db.open();
  publisher.context.bookkeeping.expectArrivals = () => {};
  const app = await kysely.open(db.address);
  return (message, topic = 'orders') =>
    app.transaction((trx) => publisher.publish(topic, message, { connection: kysely.adapt(trx) }));
}

async function shop(engine, settings = {}) {
  const { store, db } = await freshStore(engine);
  await store.subscribe('billing', { topic: 'orders', ...settings });
  return { store, db, publish: await publisherOn(db) };
}

const SIGHTS = {
  receive: async (store, id) => (await store.receive('billing'))[0].id === id,
  get: async (store, id) => (await (await store.get(id)).text()) === 'a',
  hold: (store, id) => store.hold(id, 'audit'),
  why: async (store, id) => (await store.why(id)).holders[0].name === 'billing',
  list: async (store, id) => (await store.list()).messages[0].id === id,
  report: async (store) => (await store.report()).messages.held === 1,
  drop: async (store) => (await store.drop('billing', { all: true, force: true })).messages === 1,
  work: (store, id) =>
    new Promise((resolve) => store.work('billing', (delivery) => resolve(delivery.id === id))),
  async copy(store, _, engine) {
    return (await store.copyTo((await engine.create()).address)).messages === 1;
  },
};

describe.each(engines)('$name', (engine) => {
  test.each(Object.keys(SIGHTS))('%s sees a message that nobody has routed', async (call) => {
    const { store, db, publish } = await shop(engine);
    const { id } = await publish({ body: 'a' });
    expect([await db.count('arrivals'), await db.count('spool')]).toEqual([1, 0]);
    expect(await SIGHTS[call](store, id, engine)).toBe(true);
  });

  test('unsubscribe counts what has arrived', async () => {
    const { store, publish } = await shop(engine);
    await publish({ body: 'a' });
    await expect(store.unsubscribe('billing')).rejects.toMatchObject({ code: 'WOULD_DROP_MESSAGES' });
  });

  test('unsubscribe counts what its own transaction has published', async () => {
    const { store, db } = await shop(engine, { filter: { wanted: true } });
    await store.subscribe('other', { topic: 'orders' });
    const app = await kysely.open(db.address);
    await app.transaction(async (trx) => {
      const joined = { connection: kysely.adapt(trx) };
      await store.publishMany('orders', [{ properties: { wanted: true } }, {}], joined);
      await expect(store.unsubscribe('billing', joined)).rejects.toThrow('would drop 1 undelivered message');
    });
  });

  test('a move takes arrivals along, and can be run again', async () => {
    const { store, publish } = await shop(engine);
    await publish({ body: 'a' });
    // As if it had committed just before the seal.
    store.context.bookkeeping.tryCatchUp = async () => {};
    const target = await engine.create();
    for (const run of ['first', 'second'])
      expect(await store.copyTo(target.address, { move: true }), run).toMatchObject({
        messages: 1,
        bytes: 1,
      });
    expect(await consumeAll(await target.open(), 'billing')).toEqual(['a']);
  });

  test('a new subscription does not get what had arrived before it', async () => {
    const { store, publish } = await shop(engine);
    await publish({ body: 'a' });
    await store.subscribe('late', { topic: 'orders' });
    expect([await consumeAll(store, 'late'), await consumeAll(store, 'billing')]).toEqual([[], ['a']]);
  });

  test('a plain publish stays behind an arrival with its ordering key', async () => {
    const { store, publish } = await shop(engine);
    await publish({ body: 'first', orderingKey: 'k' });
    await store.publish('orders', { body: 'second', orderingKey: 'k' });
    expect(await consumeAll(store, 'billing')).toEqual(['first', 'second']);
  });

  test('an arrival stays behind an earlier one whose publisher has a fast clock', async () => {
    const { store, db, publish } = await shop(engine);
    await publish({ body: 'first', orderingKey: 'k' });
    await db.query('UPDATE spoolgc_arrivals SET id = ?', [Buffer.alloc(16, 0x77)]);
    await publish({ body: 'second', orderingKey: 'k' });
    expect(await consumeAll(store, 'billing')).toEqual(['first', 'second']);
  });

  test('a threshold counts arrivals, and not what has been acknowledged', async () => {
    const { store, publish } = await shop(engine, { highThreshold: { messages: 1 } });
    await publish({ body: 'a' });
    await expect(store.publish('orders', {})).rejects.toMatchObject({ code: 'THRESHOLD_REACHED' });
    await store.ack(await store.receive('billing'));
    expect(await publish({ body: 'b' })).toMatchObject({ stored: true });
    await expect(publish({ body: 'c' })).rejects.toMatchObject({ code: 'THRESHOLD_REACHED' });
  });

  test('a key that one call repeats counts once against a threshold', async () => {
    const { store, db } = await shop(engine, { highThreshold: { messages: 1 } });
    const app = await kysely.open(db.address);
    const [first, second] = await app.transaction((trx) =>
      store.publishMany('orders', Array(2).fill({ idempotencyKey: 'k' }), { connection: kysely.adapt(trx) }),
    );
    expect(second).toMatchObject({ id: first.id, duplicate: true });
    expect(await store.receive('billing', { max: 9 })).toHaveLength(1);
  });

  test('an arrival that cannot be read stays, is reported, and holds up only its own topic', async () => {
    const { store, db, publish } = await shop(engine);
    await publish({ body: 'damaged' });
    await db.query("UPDATE spoolgc_arrivals SET header = '{'");
    await store.subscribe('other', { topic: 'notes' });
    await publish({ body: 'later' });
    await publish({ body: 'note' }, 'notes');
    expect([await consumeAll(store, 'billing'), await consumeAll(store, 'other')]).toEqual([[], ['note']]);
    await expect(store.publish('orders', { orderingKey: 'k' })).rejects.toThrow('holds up topic "orders"');
    await expect(store.runJob('tidy')).rejects.toThrow('cannot be routed');
    expect((await store.report()).pipeline.arrivals).toBe(2);
    await db.query(`UPDATE spoolgc_arrivals SET header = '{"parts":[[7]]}' WHERE header = '{'`);
    await expect.poll(() => consumeAll(store, 'billing')).toEqual(['damaged', 'later']);
  });

  test('check finds the bytes of a large arrival whose row was deleted, and repair frees them', async () => {
    const { store, db, publish } = await shop(engine);
    await publish({ body: Buffer.alloc(300_000) });
    await db.query('DELETE FROM spoolgc_arrivals');
    expect((await store.check({ repair: true })).findings).toMatchObject([
      { kind: 'leaked', repaired: true },
    ]);
    expect(await store.purge()).toMatchObject({ messages: 1, bytes: 300_000 });
    expect(await leftoverRows(db)).toEqual({});
  });

  test('lone acknowledgements share their rows in the logs', async () => {
    const { store, db, publish } = await shop(engine);
    await store.subscribe('shipping', { topic: 'orders' });
    store.context.bookkeeping.expectReleases = () => {};
    for (let n = 0; n < 20; n++) await publish({ body: String(n) });
    for (const name of ['billing', 'shipping']) await consumeAll(store, name, 1);
    expect((await store.report()).messages).toEqual({ stored: 20, held: 0, collectable: 20 });
    expect((await db.count('refcount_log_1')) + (await db.count('refcount_log_2'))).toBe(2);
    expect(await store.purge()).toMatchObject({ messages: 20, complete: true });
    expect(await leftoverRows(db)).toEqual({});
  });

  test('a subscription from what is retained has no hole beside plain publishes', async () => {
    const { store, db } = await freshStore(engine);
    await store.topic('orders', { retention: { age: '1h' } });
    const publisher = await db.open();
    const names = Array.from({ length: 8 }, (_, n) => `late-${n}`);
    let [published, isDone] = [0, false];
    const publishing = (async () => {
      for (; !isDone; published += 20) await publisher.publishMany('orders', Array(20).fill({}));
    })();
    for (const name of names) await store.subscribe(name, { topic: 'orders', from: 'retained' });
    isDone = true;
    await publishing;
    for (const name of names) expect((await holderReport(store, name)).messages, name).toBe(published);
  });

  test('a publish that races an unsubscribe is refused, counted or set aside', async () => {
    const { store, db } = await freshStore(engine);
    const publisher = await db.open();
    for (let race = 0; race < 15; race++) {
      await store.subscribe('billing', { topic: 'orders' });
      const [published, removed] = await Promise.allSettled([
        publisher.publish('orders', {}),
        store.unsubscribe('billing'),
      ]);
      await store.purge();
      if (published.status === 'fulfilled') expect(await store.get(published.value.id)).toBeDefined();
      else expect(published.reason).toMatchObject({ code: 'NO_SUBSCRIBERS' });
      if (removed.status === 'rejected') {
        expect([published.status, removed.reason.code]).toEqual(['fulfilled', 'WOULD_DROP_MESSAGES']);
        expect(await store.drop('billing', { all: true, force: true })).toMatchObject({ messages: 1 });
      } else if (published.status === 'fulfilled') {
        expect((await store.why(published.value.id)).holders).toMatchObject([{ name: 'spoolgc:set-aside' }]);
      }
    }
  });
});

test.each([mysql, postgres])(
  '$name: an open transaction misses no new subscription, and what has lost its last is set aside',
  async (engine) => {
    const { store, db } = await freshStore(engine);
    await store.topic('orders', { retention: { age: '1h' } });
    await store.subscribe('leaving', { topic: 'notes' });
    const { connection, commit } = await db.begin();
    await store.publish('orders', { body: 'order' }, { connection });
    const { id } = await store.publish('notes', { body: 'note' }, { connection });
    await store.subscribe('late', { topic: 'orders', from: 'retained' });
    expect(await store.unsubscribe('leaving')).toMatchObject({ dropped: 0 });
    await commit();
    expect(await textsOf(await store.receive('late'))).toEqual(['order']);
    await store.purge();
    expect((await store.why(id)).holders).toMatchObject([{ name: 'spoolgc:set-aside' }]);
  },
);

test.each([mysql, postgres])(
  '$name: what a transaction says in a conversation arrives whole, over many batches',
  async (engine) => {
    const { store, db } = await freshStore(engine);
    const { broker } = store;
    await broker.messageType('Order');
    await broker.contract('Ordering', { Order: 'initiator' });
    await broker.service('shop');
    await broker.service('warehouse', { contracts: ['Ordering'] });
    const { connection, commit } = await db.begin();
    const handle = await broker.begin({ from: 'shop', to: 'warehouse', contract: 'Ordering', connection });
    const bodies = Array.from({ length: 40 }, (_, n) => String(n).padEnd(n === 7 ? 600_000 : 250_000));
    for (const body of bodies) await broker.send(handle, { type: 'Order', body }, { connection });
    await commit();
    expect((await consumeAll(store, 'warehouse')).map((body) => [Number(body), body.length])).toEqual(
      bodies.map((body, n) => [n, body.length]),
    );
  },
);

test('a publish that fails among its idempotency keys leaves none of them', async () => {
  const { store, db } = await shop(mysql);
  const messages = Array.from({ length: 501 }, (_, n) => ({ idempotencyKey: String(n).padStart(3, '0') }));
  const rival = await db.begin();
  await store.publish('orders', messages.at(-1), { connection: rival.connection });
  const { connection, query, commit } = await db.begin();
  await query('SET innodb_lock_wait_timeout = 1');
  await expect(store.publishMany('orders', messages, { connection })).rejects.toMatchObject({
    code: 'LOCK_TIMEOUT',
  });
  await commit();
  await rival.rollback();
  expect([await db.count('idempotency_keys'), await db.count('arrivals')]).toEqual([0, 0]);
});

test.each([mysql, postgres])(
  '$name: a replay that waits for an open hold holds up no other topic',
  async (engine) => {
    const { store, db, publish } = await shop(engine);
    await store.topic('notes', { retention: { age: '1h' } });
    const { id } = await store.publish('notes', { body: 'note' });
    const [holding, subscribing] = [await db.begin(), await db.begin()];
    await store.hold(id, 'audit', { connection: holding.connection });
    await store.subscribe('late', { topic: 'notes', from: 'retained', connection: subscribing.connection });
    await subscribing.commit();
    await publish({ body: 'order' });
    expect(await consumeAll(store, 'billing')).toEqual(['order']);
    await holding.commit();
    expect(await consumeAll(store, 'late')).toEqual(['note']);
  },
);
