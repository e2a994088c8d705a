import { PassThrough, Readable } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import Sqlite from 'better-sqlite3';
import { createPool } from 'mysql2/promise';
import { describe, expect, onTestFinished, test } from 'vitest';
import { BYTES_PER_STEP } from '../../src/publish/upload.js';
import { contentsOf } from '../support/contents.js';
import { doBookkeeping } from '../support/consume.js';
import { engines, freshStore, mysql, sqlite } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { connectionOptions } from '../support/mysql-address.js';
import { bodies, digest, noise, UNKNOWN_ID } from '../support/samples.js';
import { waitFor } from '../support/wait.js';

/** Two messages for `a` and `b`, of which the first is leased to `a` and held by `audit`. */
async function scene(engine) {
  const { store, db } = await freshStore(engine);
  await db.query('CREATE TABLE orders (id INT PRIMARY KEY)');
  for (const name of ['a', 'b']) await store.subscribe(name, { topic: 't' });
  const [held, plain] = (await store.publishMany('t', bodies(2))).map(({ id }) => id);
  await store.hold(held, 'audit');
  const [delivery] = await store.receive('a', { lease: '1h' });
  return { store, db, held, plain, delivery };
}

async function keptBy(store) {
  return Object.fromEntries((await store.report()).holders.map(({ name, messages }) => [name, messages]));
}

const KEPT = { a: 2, b: 2, audit: 1 };

/** Each writing call, and what the holders keep once it has committed. */
const WRITES = {
  subscribe: [({ store }, write) => store.subscribe('c', { topic: 't' }, write), { ...KEPT, c: 0 }],
  unsubscribe: [({ store }, write) => store.unsubscribe('b', { force: true }, write), { a: 2, audit: 1 }],
  publish: [({ store }, write) => store.publish('t', { body: 'x' }, write), { ...KEPT, a: 3, b: 3 }],
  publishMany: [({ store }, write) => store.publishMany('t', bodies(2), write), { ...KEPT, a: 4, b: 4 }],
  receive: [({ store }, write) => store.receive('b', write), KEPT],
  ack: [({ store, delivery }, write) => store.ack(delivery, write), { ...KEPT, a: 1 }],
  hold: [({ store, plain }, write) => store.hold(plain, 'audit', write), { ...KEPT, audit: 2 }],
  release: [({ store, held }, write) => store.release(held, 'audit', write), { a: 2, b: 2 }],
  configure: [({ store }, write) => store.configure({ maxMessageSize: 9000 }, write), KEPT],
};

async function expectEveryWriteRefused(given, connection, reason, afterEach?: () => Promise<unknown>) {
  for (const [name, [write]] of Object.entries(WRITES)) {
    await expect(async () => write(given, { connection }), name).rejects.toMatchObject({
      code: 'INVALID_CONNECTION',
      message: expect.stringContaining(reason),
    });
    await afterEach?.();
  }
}

describe.each(engines)('$name', (engine) => {
  test.each(Object.keys(WRITES))(
    '%s leaves no trace after a rollback, and commits with the caller',
    async (name) => {
      const [write, kept] = WRITES[name];
      const given = await scene(engine);
      const { store, db } = given;
      const before = await contentsOf(db);

      const undone = await db.begin();
      await write(given, { connection: undone.connection });
      await undone.rollback();
      expect(await contentsOf(db)).toEqual(before);

      const caller = await db.begin();
      await write(given, { connection: caller.connection });
      expect(await keptBy(store)).toEqual(KEPT);
      await caller.commit();
      expect(await contentsOf(db)).not.toEqual(before);
      expect(await keptBy(store)).toEqual(kept);
    },
  );

  test('a transaction sees its own subscriptions, holds and acknowledgements', async () => {
    const { store, db } = await freshStore(engine);
    for (const name of ['old', 'moved']) await store.subscribe(name, { topic: 't' });
    const { connection, commit, query } = await db.begin();
    await store.unsubscribe('old', { connection });
    await store.subscribe('moved', { topic: 'u', update: true, connection });
    await store.subscribe('new', { topic: 't', connection });
    const { id, subscriptions } = await store.publish('t', { body: 'x' }, { connection });
    expect(subscriptions).toEqual(['new']);
    expect(await store.hold(id, 'audit', { connection })).toBe(true);
    await commit();
    await query('BEGIN');
    const [delivery] = await store.receive('new', { connection });
    expect(await delivery.text()).toBe('x');
    expect(await store.ack(delivery, { connection })).toEqual({ acknowledged: 1 });
    expect(await store.ack(delivery, { connection })).toEqual({ acknowledged: 0 });
    expect(await store.release(id, 'audit', { connection })).toBe(true);
    await commit();
    expect(await store.purge()).toMatchObject({ messages: 1, complete: true });
    expect(await leftoverRows(db)).toEqual({});
  });

  test("a call that fails leaves nothing, and the caller's transaction goes on", async () => {
    const { store, db, held } = await scene(engine);
    const before = await contentsOf(db);
    async function* failingAfterFragmentsAreWritten() {
      yield Buffer.alloc(2 * BYTES_PER_STEP);
      throw new Error('disk on fire');
    }
    const { connection, query, commit } = await db.begin();
    await query('INSERT INTO orders VALUES (1)');
    for (const [code, call] of Object.entries({
      STREAM_FAILED: () =>
        store.publishMany('t', [{}, { body: failingAfterFragmentsAreWritten() }], { connection }),
      NO_SUBSCRIBERS: () => store.publish('u', {}, { connection }),
      MESSAGE_GONE: () => store.hold(UNKNOWN_ID, 'audit', { connection }),
      NAME_TAKEN: () => store.release(held, 'a', { connection }),
      SUBSCRIPTION_CONFLICT: () => store.subscribe('a', { topic: 'u', connection }),
    })) {
      await expect(async () => call()).rejects.toMatchObject({ code });
    }
    await query('INSERT INTO orders VALUES (2)');
    expect(await db.query('SELECT id FROM orders')).toEqual([]);
    await commit();
    expect(await db.query('SELECT id FROM orders')).toEqual([{ id: 1 }, { id: 2 }]);
    await doBookkeeping(store);
    expect(await contentsOf(db)).toEqual(before);
  });

  test('one lost lease makes the whole acknowledgement fail', async () => {
    const { store, db, delivery } = await scene(engine);
    const [stale] = await store.receive('a', { lease: 1 });
    await waitFor(async () => (await store.receive('a')).length);
    const { connection, commit } = await db.begin();
    await expect(async () => store.ack([delivery, stale], { connection })).rejects.toMatchObject({
      code: 'LEASE_LOST',
    });
    await commit();
    expect(await keptBy(store)).toEqual(KEPT);
  });

  test('calls that overlap on one connection do not undo each other', async () => {
    const { store, db, plain } = await scene(engine);
    const { connection, commit } = await db.begin();
    const large = noise(BYTES_PER_STEP + 600_000);
    const results = await Promise.allSettled([
      store.publish('t', { body: Readable.from([large]) }, { connection }),
      (async () => store.publish('u', {}, { connection }))(),
      store.publish('t', {}, { connection }),
      (async () => store.hold(plain, 'a', { connection }))(),
      store.hold(plain, 'audit', { connection }),
    ]);
    await commit();
    expect(results.map(({ reason }) => reason?.code ?? 'ok')).toEqual([
      'ok',
      'NO_SUBSCRIBERS',
      'ok',
      'NAME_TAKEN',
      'ok',
    ]);
    expect(await keptBy(store)).toEqual({ a: 4, b: 4, audit: 2 });
    expect(digest(await (await store.get(results[0].value.id)).bytes())).toBe(digest(large));
  });

  test('a connection that cannot join is refused, and nothing is written anywhere', async () => {
    const given = await scene(engine);
    const other = await scene(engine);
    const before = [await contentsOf(given.db), await contentsOf(other.db)];

    const ended = await given.db.begin();
    await ended.commit();
    await expectEveryWriteRefused(given, ended.connection, 'not inside a transaction');
    for (const [db, reason] of [
      [other.db, 'does not lead to the store'],
      [await engine.create(), 'does not lead to the store'],
      [await (engine === mysql ? sqlite : mysql).create(), `the store is on ${engine.name}`],
    ]) {
      const caller = await db.begin();
      // On PostgreSQL, a statement on a table that is missing ends the transaction's use.
      const beginAnew = async () => engine.name === 'postgres' && caller.query('COMMIT AND CHAIN');
      await expectEveryWriteRefused(given, caller.connection, reason, beginAnew);
      await caller.commit();
    }
    for (const connection of [{}, given.db.address]) {
      await expectEveryWriteRefused(given, connection, 'no known kind');
    }
    for (const connection of [undefined, null])
      await expectEveryWriteRefused(given, connection, `The connection is ${connection}`);
    expect([await contentsOf(given.db), await contentsOf(other.db)]).toEqual(before);
  });

  test('a connection passed without its wrapper object is refused, never ignored', async () => {
    const given = await scene(engine);
    const { connection, rollback } = await given.db.begin();
    await rollback();
    for (const [name, [write]] of Object.entries(WRITES)) {
      await expect(async () => write(given, connection), name).rejects.toMatchObject({
        code: 'INVALID_ARGUMENT',
      });
    }
    expect(await keptBy(given.store)).toEqual(KEPT);
  });
});

describe('mysql2', () => {
  test('a pool is refused, and one of its connections joins through either API', async () => {
    const given = await scene(mysql);
    const pool = createPool(connectionOptions(given.db.address));
    onTestFinished(() => pool.end());
    await expectEveryWriteRefused(given, pool, 'is a pool');
    await expectEveryWriteRefused(given, pool.pool, 'is a pool');

    const pooled = await pool.getConnection();
    await pooled.beginTransaction();
    await Promise.all(
      [pooled, pooled.connection].map((connection) => given.store.publish('t', {}, { connection })),
    );
    expect(await keptBy(given.store)).toEqual(KEPT);
    await pooled.commit();
    expect(await keptBy(given.store)).toEqual({ ...KEPT, a: 4, b: 4 });
  });

  test('no call changes a session setting, and only a publish and an ack keep a statement prepared', async () => {
    const given = await scene(mysql);
    const { connection, query } = await given.db.begin();
    const moving =
      /^(timestamp|in_transaction|last_gtid|statement_id|rand_seed\d|(warning|error)_count|identity|last_insert_id)$/;
    const settings = async () =>
      (await query('SHOW SESSION VARIABLES')).filter((row) => !moving.test(row.Variable_name));
    const before = await settings();
    for (const [write] of Object.values(WRITES).reverse()) await write(given, { connection });
    await given.store.configure({ maxMessageSize: null }, { connection });
    await given.store.publish('t', { body: noise(600_000) }, { connection });
    expect(await settings()).toEqual(before);

    const [closed, prepared] = await query(
      "SHOW SESSION STATUS WHERE Variable_name IN ('Com_stmt_close', 'Com_stmt_prepare')",
    );
    expect(prepared.Value - closed.Value).toBeLessThanOrEqual(2);
  });

  test('a connection that has died fails the call, and nothing is written', async () => {
    const { store, db } = await scene(mysql);
    const { connection, query } = await db.begin();
    await store.publish('t', {}, { connection });
    await db.query('KILL ?', [connection.threadId]);
    await expect(query('SELECT 1')).rejects.toThrow();
    await expect(store.publish('t', {}, { connection })).rejects.toMatchObject({ code: 'UNREACHABLE' });
    expect(await keptBy(store)).toEqual(KEPT);
  });
});

describe('better-sqlite3', () => {
  async function sceneWithHandle() {
    const given = await scene(sqlite);
    const connection = new Sqlite(given.db.address);
    onTestFinished(() => void connection.close());
    return { ...given, connection };
  }

  test.each(Object.keys(WRITES))(
    '%s finishes inside db.transaction, and rolls back with it',
    async (name) => {
      const [write, kept] = WRITES[name];
      const given = await sceneWithHandle();
      const { store, db, connection } = given;
      connection.defaultSafeIntegers();
      const before = await contentsOf(db);
      let call;
      const failing = connection.transaction(() => {
        call = write(given, { connection });
        throw new Error('out of stock');
      });
      expect(failing).toThrow('out of stock');
      await call;
      expect(await contentsOf(db)).toEqual(before);

      connection.transaction(() => void (call = write(given, { connection })))();
      expect(await contentsOf(db)).not.toEqual(before);
      await call;
      expect(await keptBy(store)).toEqual(kept);
    },
  );

  test("publishSync gives its result at once, and its failure rolls the caller's writes back", async () => {
    const { store, db, connection } = await sceneWithHandle();
    const body = noise(BYTES_PER_STEP + 600_000);
    const order = connection.transaction((id, topic, message) => {
      connection.prepare('INSERT INTO orders VALUES (?)').run(id);
      return store.publishSync(topic, message, { connection });
    });
    const { id } = order(1, 't', { body });
    expect(() => order(2, 'u', {})).toThrow(expect.objectContaining({ code: 'NO_SUBSCRIBERS' }));
    expect(() => order(3, 't', { body: Readable.from(['x']) })).toThrow(
      expect.objectContaining({ code: 'INVALID_ARGUMENT' }),
    );
    expect(await db.query('SELECT id FROM orders')).toEqual([{ id: 1 }]);
    expect(digest(await (await store.get(id)).bytes())).toBe(digest(body));
    expect(await db.count('spool')).toBe(3);
  });

  test("every call's failure rolls db.transaction back, though nobody awaits it", async () => {
    const { store, db, held, connection } = await sceneWithHandle();
    const { broker } = store;
    const [stale] = await store.receive('a', { lease: 1 });
    await waitFor(async () => (await store.receive('a')).length);
    const write = { connection };
    const before = await contentsOf(db);
    for (const [code, call] of [
      ['NO_SUBSCRIBERS', () => store.publish('nobody', {}, write)],
      ['NO_SUBSCRIBERS', () => store.publishMany('nobody', [{}], write)],
      ['INVALID_CONNECTION', () => store.publish('t', { body: Readable.from(['x']) }, write)],
      ['SUBSCRIPTION_CONFLICT', () => store.subscribe('a', { topic: 'u' }, write)],
      ['WOULD_DROP_MESSAGES', () => store.unsubscribe('a', write)],
      ['UNKNOWN_SUBSCRIPTION', () => store.receive('nobody', write)],
      ['LEASE_LOST', () => store.ack(stale, write)],
      ['LEASE_LOST', () => store.renew(stale, write)],
      ['INVALID_ARGUMENT', () => store.nack(stale, { delay: 'soon' }, write)],
      ['UNKNOWN_SUBSCRIPTION', () => store.resume({ subscription: 'nobody', all: true }, write)],
      ['UNKNOWN_SUBSCRIPTION', () => store.discard({ subscription: 'nobody', id: held }, write)],
      ['UNKNOWN_HOLDER', () => store.drop('nobody', { all: true, force: true }, write)],
      ['UNDECLARED', () => store.topic('t', { messageType: 'Unheard' }, write)],
      ['MESSAGE_GONE', () => store.hold(UNKNOWN_ID, 'audit', write)],
      ['NAME_TAKEN', () => store.release(held, 'a', write)],
      ['INVALID_ARGUMENT', () => store.configure({ sizeMark: 'large' }, write)],
      ['UNKNOWN_SUBSCRIPTION', () => broker.pause('nobody', write)],
      ['UNKNOWN_SUBSCRIPTION', () => broker.resume('nobody', write)],
      ['UNDECLARED', () => broker.begin({ from: 'x', to: 'y', contract: 'z' }, write)],
      ['CONVERSATION_ENDED', () => broker.send(UNKNOWN_ID, { type: 'Order' }, write)],
      ['INVALID_ARGUMENT', () => broker.end('no handle', write)],
      ['INVALID_ARGUMENT', () => store.release(held, 'audit', {}, write)],
      ['INVALID_ARGUMENT', () => store.publish('t', {}, connection)],
      ['INVALID_ARGUMENT', () => store.publish('t', {}, { conection: connection })],
      ['INVALID_ARGUMENT', () => store.publish('t', { body: 'x', connection })],
    ]) {
      const order = connection.transaction(() => {
        connection.prepare('INSERT INTO orders VALUES (1)').run();
        call();
      });
      expect(order.immediate, String(call)).toThrow(expect.objectContaining({ code }));
    }
    expect(await db.query('SELECT id FROM orders')).toEqual([]);
    expect(await contentsOf(db)).toEqual(before);
  });

  test('publishSync and receive beside a stream that is still being read leave it alone', async () => {
    const { store, db, connection } = await sceneWithHandle();
    connection.exec('BEGIN');
    const body = new PassThrough();
    const streaming = store.publish('t', { body }, { connection });
    body.write(Buffer.alloc(2 * BYTES_PER_STEP));
    await waitFor(() => connection.prepare('SELECT COUNT(*) FROM spoolgc_parts').pluck().get() > 2);
    store.publishSync('t', {}, { connection });
    body.end();
    await streaming;
    await store.receive('a', { connection });
    connection.exec('COMMIT');
    expect(await db.count('spool')).toBe(4);
  });

  test('a deferred transaction that has read before another wrote is told to retry', async () => {
    const { store, connection } = await sceneWithHandle();
    connection.exec('BEGIN; SELECT * FROM orders');
    await store.subscribe('c', { topic: 't' });
    await expect(async () => store.publish('t', {}, { connection })).rejects.toMatchObject({
      code: 'RETRY_TRANSACTION',
    });
    connection.exec('ROLLBACK; BEGIN');
    expect((await store.publish('t', {}, { connection })).subscriptions).toEqual(['a', 'b', 'c']);
  });

  test('while the file is busy the event loop runs, reads go on, and writes wait their turn', async () => {
    const { store, db, held } = await scene(sqlite);
    const caller = await db.begin();
    let settled = false;
    const waiting = store.publishMany('t', bodies(2)).finally(() => (settled = true));
    for (let turn = 0; turn < 100; turn++) await setImmediate();
    expect(await store.get(held)).toBeDefined();
    expect(await keptBy(store)).toEqual(KEPT);
    expect(settled).toBe(false);
    await caller.commit();
    await waiting;
    expect(await keptBy(store)).toEqual({ ...KEPT, a: 4, b: 4 });
  });
});
