import { Readable } from 'node:stream';
import { describe, expect, test } from 'vitest';
import { consumeAll, textsOf } from '../support/consume.js';
import { engines, freshStore } from '../support/engines.js';
import { sized } from '../support/loaded-stores.js';
import { leftoverRows } from '../support/leftovers.js';

// A caller may commit or roll back while a call is under way. Each call is cut before each of its statements in turn.

const LARGE = Buffer.alloc(300_000, 'x');

/** The caller's transaction as a connection, which ends it with `ending` just before its statement number `at`. */
function endingBefore(caller, at: number, ending: string[]) {
  let sent = 0;
  const run = async (text: string, values: unknown[]) => {
    if (sent++ === at) for (const statement of ending) await caller.query(statement);
    if (caller.connection.escapeIdentifier) {
      const { rows, rowCount } = await caller.connection.query(text, values);
      return Object.assign(rows, { affectedRows: rowCount });
    }
    if (!caller.connection.pragma) return (await caller.connection.query(text))[0];
    const statement = caller.connection.prepare(text);
    return statement.reader ? statement.all(values) : { affectedRows: statement.run(values).changes };
  };
  const change = async (text, values) => (await run(text, values)).affectedRows ?? 0;
  return { connection: { transaction: caller, select: run, change }, wasCut: () => sent > at };
}

const publish = (message) => (store, options) => store.publish('orders', message(), options);

async function leased(store, message = {}) {
  await store.publishMany('orders', [{ body: 'a', ttl: '1h', ...message }, { body: 'b' }]);
  return store.receive('billing', { max: 2 });
}

async function suspended(store) {
  const deliveries = await leased(store, { orderingKey: 'k' });
  await store.nack(deliveries);
  return deliveries[0].id;
}

async function held(store) {
  const { id } = await store.publish('orders', { body: 'a' });
  await store.hold(id, 'audit', { for: '1h' });
  return id;
}

async function retained(store) {
  await store.topic('orders', { retention: { age: '1h' } });
  await store.publish('orders', { body: 'a' });
}

async function conversation({ broker }) {
  await broker.messageType('Order');
  await broker.contract('Ordering', { Order: 'initiator' });
  await broker.service('shop');
  await broker.service('warehouse', { contracts: ['Ordering'] });
  return broker.begin({ from: 'shop', to: 'warehouse', contract: 'Ordering' });
}

/** `sizes` are those of the bodies that a publish delivers: all of them, or none. */
const CALLS = {
  publish: { call: publish(() => ({ body: 'a' })), sizes: [1] },
  'publish with both keys': {
    call: publish(() => ({ body: 'a', orderingKey: 'k', idempotencyKey: 'once' })),
    sizes: [1],
  },
  'publish of a stream': { call: publish(() => ({ body: Readable.from([LARGE]) })), sizes: [LARGE.length] },
  publishMany: {
    call: (store, options) => store.publishMany('orders', [{ body: 'a' }, { body: LARGE }], options),
    sizes: [1, LARGE.length],
  },
  'publish of a shared part': {
    async given(store) {
      await store.publish('orders', { body: LARGE });
      return (await store.receive('billing'))[0];
    },
    call: (store, options, source) => store.publish('orders', { body: source.part('body') }, options),
    sizes: [LARGE.length],
  },
  receive: { given: (store) => store.publish('orders', {}), call: (store, o) => store.receive('billing', o) },
  'ack of one': { given: leased, call: (store, options, [first]) => store.ack(first, options) },
  'ack of two': {
    given: (store) => leased(store, { orderingKey: 'k' }),
    call: (store, options, deliveries) => store.ack(deliveries, options),
  },
  nack: { given: leased, call: (store, options, deliveries) => store.nack(deliveries, options) },
  renew: { given: leased, call: (store, options, deliveries) => store.renew(deliveries, options) },
  resume: { given: suspended, call: (store, options) => store.resume({ all: true }, options) },
  discard: { given: suspended, call: (store, options, id) => store.discard({ id }, options) },
  drop: {
    given: leased,
    call: (store, options) => store.drop('billing', { all: true, force: true }, options),
  },
  hold: {
    given: (store) => store.publish('orders', {}),
    call: (store, options, { id }) => store.hold(id, 'audit', { for: '1h' }, options),
  },
  'hold again': {
    given: held,
    call: (store, options, id) => store.hold(id, 'audit', { for: '2h' }, options),
  },
  release: { given: held, call: (store, options, id) => store.release(id, 'audit', options) },
  subscribe: {
    given: retained,
    call: (store, options) => store.subscribe('late', { topic: 'orders', from: 'retained' }, options),
  },
  unsubscribe: {
    given: leased,
    call: (store, options) => store.unsubscribe('billing', { force: true }, options),
  },
  'topic with retention': {
    call: (store, options) => store.topic('orders', { retention: { age: 1e6 } }, options),
  },
  'topic without': {
    given: retained,
    call: (store, options) => store.topic('orders', { retention: null }, options),
  },
  configure: { call: (store, options) => store.configure({ sizeMark: '1 GB' }, options) },
  pause: { call: (store, options) => store.broker.pause('billing', options) },
  begin: {
    given: conversation,
    call: (store, options) =>
      store.broker.begin({ from: 'shop', to: 'warehouse', contract: 'Ordering' }, options),
  },
  send: {
    given: conversation,
    call: (store, options, handle) => store.broker.send(handle, { type: 'Order', body: LARGE }, options),
  },
  end: { given: conversation, call: (store, options, handle) => store.broker.end(handle, options) },
};

const ENDINGS = [['COMMIT'], ['ROLLBACK'], ['COMMIT', 'BEGIN'], ['ROLLBACK', 'BEGIN']];

async function empty(store, db) {
  const { holders } = await store.report();
  for (const { name, kind } of holders)
    if (kind !== 'upload') await store.drop(name, { all: true, force: true });
  if (holders.some(({ name }) => name === 'late')) await store.unsubscribe('late', { force: true });
  if (holders.some(({ kind }) => kind === 'retention')) await store.topic('orders', { retention: null });
  expect(await store.purge()).toMatchObject({ complete: true });
  await db.query('DELETE FROM spoolgc_idempotency_keys');
}

describe.each(engines)('$name', (engine) => {
  test.each(Object.keys(CALLS))('%s leaves a clean store wherever its transaction ends', async (name) => {
    const { given, call, sizes } = CALLS[name];
    const { store, db } = await freshStore(engine);
    await db.query('CREATE TABLE orders (id INT)');
    const caller = await db.begin();
    await caller.rollback();
    let cuts = 0;
    // Before its first statement, a call would simply be one of the next transaction.
    for (let at = 1, wasCut = true; wasCut; at++) {
      // At the usual size each cut gets a commit, and every third a rollback too. They take turns to begin a new transaction.
      const usual = [ENDINGS[2 * (at % 2)], ...(at % 3 === 1 ? [ENDINGS[3 - 2 * (at % 2)]] : [])];
      for (const ending of sized(usual, ENDINGS)) {
        const where = `${ending.join(', ')} before statement ${at}`;
        await store.subscribe('billing', { topic: 'orders', retry: { attempts: 1 } });
        const prepared = await given?.(store);
        await caller.query('BEGIN');
        const cutter = endingBefore(caller, at, ending);
        const outcome = await call(store, { connection: cutter.connection }, prepared).catch(
          (error) => error,
        );
        wasCut = cutter.wasCut();
        cuts += Number(wasCut);
        if (!wasCut || ending.includes('BEGIN')) await caller.commit();

        const hasFailed = outcome instanceof Error;
        if (!wasCut) expect(outcome, where).not.toBeInstanceOf(Error);
        // SQLite refuses a write in a transaction that began with a read, if the store's bookkeeping wrote since.
        const mayConflict = engine.name === 'sqlite' && ending.includes('BEGIN');
        const codes = ['INVALID_CONNECTION', ...(mayConflict ? ['RETRY_TRANSACTION'] : [])];
        if (hasFailed) expect(codes, where).toContain(outcome.code);
        expect((await store.check()).findings, where).toEqual([]);
        if (sizes) {
          const bodies = await consumeAll(store, 'billing');
          const isPublished = !hasFailed && !(wasCut && ending[0] === 'ROLLBACK');
          expect(
            bodies.map(({ length }) => length),
            where,
          ).toEqual(isPublished ? sizes : []);
          expect(await db.count('idempotency_keys'), where).toBe(
            Number(isPublished && name.includes('keys')),
          );
        }
        if (name === 'ack of two' && !hasFailed && ending[0] === 'COMMIT')
          expect((await store.report()).messages.held, where).toBe(0);
        // An ordered delivery that is leased outlasts a drop.
        if (Array.isArray(prepared))
          await store.ack(prepared).catch((error) => expect(error.code, where).toBe('LEASE_LOST'));
        await empty(store, db);
        expect(await leftoverRows(db), where).toEqual({});
      }
    }
    // On MariaDB a lone acknowledgement is one statement, so there is nowhere to cut it.
    if (name !== 'ack of one' && name !== 'publish') expect(cuts).toBeGreaterThan(0);
  });

  test("a call that fails undoes its own statements, and none of the caller's", async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('billing', { topic: 'orders' });
    await db.query('CREATE TABLE orders (id INT)');
    const { connection, query, commit } = await db.begin();
    async function* failing() {
      for (const id of [1, 2, 3]) {
        await query(`INSERT INTO orders VALUES (${id})`);
        yield Buffer.alloc(1_500_000);
      }
      throw new Error('The disk is gone.');
    }
    await store.publish('orders', { body: 'before' }, { connection });
    await expect(store.publish('orders', { body: failing() }, { connection })).rejects.toMatchObject({
      code: 'STREAM_FAILED',
    });
    await commit();
    expect(await db.query('SELECT id FROM orders ORDER BY id')).toEqual([{ id: 1 }, { id: 2 }, { id: 3 }]);
    expect(await textsOf(await store.receive('billing', { max: 10 }))).toEqual(['before']);
    expect([await db.count('spool'), await db.count('parts'), await db.count('arrivals')]).toEqual([1, 1, 0]);
  });

  test.each(['COMMIT', 'ROLLBACK'])('a stream stays out of the transaction after a %s', async (ending) => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('billing', { topic: 'orders' });
    const { connection, query, commit } = await db.begin();
    async function* late() {
      await new Promise(setImmediate);
      await query(ending);
      await query('BEGIN');
      yield 'a';
    }
    await expect(store.publish('orders', { body: late() }, { connection })).rejects.toMatchObject({
      code: 'INVALID_CONNECTION',
    });
    await commit();
    expect(await consumeAll(store, 'billing')).toEqual([]);
    expect(await leftoverRows(db)).toEqual({});
  });
});
