import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test, vi } from 'vitest';
import { claim } from '../../src/delivery/claim.js';
import { markDone } from '../../src/delivery/acknowledge.js';
import { readClock } from '../../src/store/clock.js';
import { storedSource } from '../../src/delivery/source.js';
import { consumeAll, textsOf } from '../support/consume.js';
import { engines, freshStore, mysql, postgres } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';

/** "a1" has the key "a". */
const keyed = (...bodies) => bodies.map((body) => ({ body, orderingKey: body[0] }));

describe.each(engines)('$name', (engine) => {
  async function subscribed(options = {}) {
    const fresh = await freshStore(engine);
    await fresh.store.subscribe('s', { topic: 't', ...options });
    return { ...fresh, next: () => fresh.store.receive('s', { max: 100 }) };
  }

  test('a key is delivered one message at a time, while other keys and subscriptions go on', async () => {
    const { store, db, next } = await subscribed();
    await store.subscribe('other', { topic: 't' });
    await store.publishMany('t', [...keyed('a1', 'a2', 'b1', 'a3', 'b2'), { body: 'free' }]);

    const first = await next();
    expect(await textsOf(first)).toEqual(['a1', 'b1', 'free']);
    expect(await next()).toEqual([]);
    await store.ack(first.slice(1));
    expect(await consumeAll(store, 's')).toEqual(['b2']);
    expect(await consumeAll(store, 'other')).toEqual(['a1', 'b1', 'free', 'a2', 'b2', 'a3']);
    await store.ack(first[0]);
    expect(await consumeAll(store, 's')).toEqual(['a2', 'a3']);
    expect(await store.purge()).toMatchObject({ messages: 6 });
    expect(await leftoverRows(db)).toEqual({});
    expect(await db.count('order_wakes')).toBe(0);
  });

  test.each(['ack', 'nack'])(
    'a dropped message that is being handled blocks its key until its %s',
    async (end) => {
      const { store, db, next } = await subscribed({ retry: { delay: 0 } });
      await store.publishMany('t', keyed('a1', 'a2'));
      const underWay = await next();
      expect(await store.drop('s', { all: true, force: true })).toMatchObject({ messages: 2 });
      await store.publishMany('t', keyed('a3'));
      expect(await textsOf(await next())).toEqual([]);

      await store[end](underWay);
      expect(await consumeAll(store, 's')).toEqual(['a3']);
      await store.purge();
      expect(await leftoverRows(db)).toEqual({});
    },
  );

  test('a retry, a suspension and a delay each block their key', async () => {
    const { store, next } = await subscribed({ retry: { attempts: 2, delay: 0 } });
    await store.publishMany('t', [
      ...keyed('a1', 'a2'),
      { body: 'b1', orderingKey: 'b', delay: '1h' },
      ...keyed('b2'),
    ]);
    for (const attempt of [1, 2]) {
      const deliveries = await next();
      expect(await textsOf(deliveries)).toEqual(['a1']);
      expect(deliveries[0].attempt).toBe(attempt);
      await store.nack(deliveries);
    }
    expect(await next()).toEqual([]);
    await store.resume({ all: true });
    expect(await consumeAll(store, 's')).toEqual(['a1', 'a2']);
  });

  test('discarding or expiring the first in line lets the next one through', async () => {
    const { store, next } = await subscribed({ retry: { attempts: 1 } });
    await store.publishMany('t', [...keyed('a1'), { body: 'a2', orderingKey: 'a', ttl: 1 }, ...keyed('a3')]);
    await store.nack(await next());
    await store.discard({ all: true });
    await expect.poll(async () => (await store.report()).messages.collectable).toBe(2);
    expect(await consumeAll(store, 's')).toEqual(['a3']);
  });

  test('a free key is found behind more blocked ones than a batch holds', async () => {
    const { store, next } = await subscribed();
    const many = Array.from({ length: 1600 }, (_, n) => ({ body: 'x', orderingKey: `key ${n}` }));
    await store.publishMany('t', many);
    for (let taken = 0; taken < many.length;) taken += (await store.receive('s', { max: 2000 })).length;
    await store.publishMany('t', [...many, ...keyed('z1')]);
    expect(await textsOf(await next())).toEqual(['z1']);
  });

  test("a receive in the caller's transaction gets a message with an ordering key", async () => {
    const { store, db } = await subscribed();
    await store.publishMany('t', keyed('a1', 'a2'));
    const { connection } = await db.begin();
    expect(await textsOf(await store.receive('s', { max: 5, connection }))).toEqual(['a1']);
  });

  test('unsubscribing leaves nothing of the lines', async () => {
    const { store, db, next } = await subscribed();
    await store.publishMany('t', keyed('a1', 'a2', 'b1'));
    await next();
    await store.unsubscribe('s', { force: true });
    expect(await store.purge()).toMatchObject({ messages: 3 });
    expect(await leftoverRows(db)).toEqual({});
    expect(await db.count('order_wakes')).toBe(0);
  });

  test('a delayed message comes once its time has, and holds up no other', async () => {
    const { store, next } = await subscribed();
    await store.publishMany('t', [
      { body: 'tomorrow', delay: '1d' },
      { body: 'soon', delay: '300ms' },
      { body: 'now' },
    ]);
    const bodies = [];
    await expect.poll(async () => bodies.push(...(await textsOf(await next())))).toBe(2);
    expect(bodies).toEqual(['now', 'soon']);
    expect(await next()).toEqual([]);
  });

  test('workers on several stores keep each key in order, beside publishers', async () => {
    const { store, db } = await subscribed({ retry: { delay: 0 } });
    const [keys, perKey] = [['a', 'b', 'c', 'd', 'e', 'f'], 40];
    const handled = Object.fromEntries(keys.map((key) => [key, []]));
    const busy = new Set();
    const faults = [];
    for (let n = 0; n < 3; n++) {
      const handler = async (delivery) => {
        const { orderingKey: key, attempt } = delivery;
        if (busy.has(key)) faults.push(`two at once for ${key}`);
        busy.add(key);
        const position = Number(await delivery.text());
        await setImmediate();
        busy.delete(key);
        if (position % 7 === 0 && attempt === 1) throw new Error('flaky');
        handled[key].push(position);
      };
      const worker = (await db.open()).work('s', handler, { concurrency: 3 });
      worker.on('error', (error) => error.message === 'flaky' || faults.push(error));
    }
    const publishers = [store, await db.open()];
    await Promise.all(
      keys.map(async (orderingKey) => {
        for (let n = 0; n < perKey; n++) await publishers[n % 2].publish('t', { body: `${n}`, orderingKey });
      }),
    );
    await expect.poll(() => Object.values(handled).flat().length).toBe(keys.length * perKey);
    for (const key of keys) expect(handled[key]).toEqual([...Array(perKey).keys()]);
    expect(faults).toEqual([]);
  });
});

describe.each([mysql, postgres])('$name', (engine) => {
  test('a publish that commits late does not overlap with the message that has the turn', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('s', { topic: 't' });
    const caller = await db.begin();
    await store.publishMany('t', keyed('a-late'), { connection: caller.connection });
    await store.publishMany('t', keyed('a-early', 'a-last'));
    const first = await store.receive('s', { max: 10 });
    await caller.commit();

    expect(await textsOf(first)).toEqual(['a-early']);
    expect(await store.receive('s')).toEqual([]);
    await store.ack(first);
    expect(await consumeAll(store, 's')).toEqual(['a-last', 'a-late']);
  });

  test('an open acknowledgement with an old snapshot blocks no publisher, and passes the key on', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('s', { topic: 't' });
    await store.publishMany('t', keyed('a1'));
    const first = await store.receive('s');
    const caller = await db.begin();
    await store.ack(first, { connection: caller.connection });

    await store.publishMany('t', keyed('a2', 'b1'));
    expect(await consumeAll(store, 's')).toEqual(['b1']);
    await caller.commit();
    expect(await consumeAll(store, 's')).toEqual(['a2']);
  });

  test("a publish comes after those that committed before it, whatever the database's clock says", async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('s', { topic: 't' });
    const caller = await db.begin();
    await caller.query('SELECT * FROM spoolgc_store');
    await store.publishMany('t', keyed('a1'));
    for (const table of ['refs', 'order_lines']) {
      await db.query(`UPDATE spoolgc_${table} SET line_position = line_position + 3600000000`);
    }
    await store.publishMany('t', keyed('a2'), { connection: caller.connection });
    await caller.commit();
    expect(await consumeAll(store, 's')).toEqual(['a1', 'a2']);
  });
});

test.each([mysql, postgres])(
  "$name: a receive that reaches the end of its queue keeps nothing from another subscription's",
  async (engine) => {
    const { store } = await freshStore(engine);
    for (const name of ['first', 'second']) await store.subscribe(name, { topic: 't' });
    await store.publishMany('t', [...keyed('a1'), { body: 'free' }]);
    const meanwhile = await store.context.db.transaction(function* (tx) {
      yield* claim(store.context, tx, { subscription: 'first', max: 10, lease: undefined });
      return yield store.receive('second', { max: 10 });
    });
    expect(await textsOf(meanwhile)).toEqual(['a1', 'free']);
  },
);

test.each([mysql, postgres])(
  "$name: a message that comes while a worker's acknowledgement of its key is still open gets its turn",
  async (engine) => {
    const { store } = await freshStore(engine);
    await store.subscribe('s', { topic: 't' });
    await store.publishMany('t', keyed('a1'));
    const [first] = await store.receive('s');
    const { db } = store.context;
    const transaction = db.transaction.bind(db);
    vi.spyOn(db, 'transaction').mockImplementationOnce((exchange) =>
      transaction(function* (tx) {
        const exchanged = yield* exchange(tx);
        // Sends what was deferred, so that the acknowledgement is open on the server.
        yield* readClock(tx);
        yield store.publishMany('t', keyed('a2'));
        // This one reads the publisher's wake, and finds the turn still taken.
        expect(yield store.receive('s')).toEqual([]);
        return exchanged;
      }),
    );
    await storedSource(store.context, 's', undefined).exchange(new Map([[first, { kind: 'done' }]]), 1);
    expect(await consumeAll(store, 's')).toEqual(['a2']);
  },
);

test.each([mysql, postgres])(
  '$name: so does one that comes while a claim is clearing away the acknowledged head of its key',
  async (engine) => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('s', { topic: 't' });
    await store.publishMany('t', keyed('a1'));
    const [first] = await store.receive('s');
    // The mark alone, as a caller's commit leaves it before any bookkeeping.
    await store.context.db.transaction((tx) => tx.defer(markDone(first.lease)));
    await store.context.db.transaction(function* (tx) {
      yield* claim(store.context, tx, { subscription: 's', max: 1, lease: undefined });
      yield* readClock(tx);
      yield store.publishMany('t', keyed('a2'));
      expect(yield store.receive('s')).toEqual([]);
    });
    expect(await consumeAll(await db.open(), 's')).toEqual(['a2']);
  },
);

test.each([mysql, postgres])(
  '$name: with three workers and lines that keep running empty, every key is handled to its end, in order',
  async (engine) => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('s', { topic: 't' });
    const handled = {};
    const handle = async (delivery) =>
      void (handled[delivery.orderingKey] = (handled[delivery.orderingKey] ?? '') + (await delivery.text()));
    for (let n = 0; n < 3; n++) (await db.open()).work('s', handle, { concurrency: 8, pollInterval: 5 });
    const keys = Array.from({ length: 400 }, (_, n) => `key ${n}`);
    const waiting = keys.entries();
    async function publisher() {
      for (const [n, orderingKey] of waiting) {
        await store.publish('t', { body: '1', orderingKey });
        // About as long as the first takes to be acknowledged.
        await sleep(n % 12);
        await store.publish('t', { body: '2', orderingKey });
      }
    }
    await Promise.all(Array.from({ length: 4 }, publisher));
    await expect.poll(() => handled).toEqual(Object.fromEntries(keys.map((key) => [key, '12'])));
  },
);
