import pg from 'pg';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { consumeAll, doBookkeeping, textsOf } from '../../support/consume.js';
import { freshStore, postgres } from '../../support/engines.js';
import { leftoverRows } from '../../support/leftovers.js';
import { bodies } from '../../support/samples.js';
import { waitFor } from '../../support/wait.js';
import { billingStore } from '../../support/workers.js';

const LEVELS = ['READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE'] as const;

/** A transaction that has taken its snapshot. */
async function begin(db, isolation = 'REPEATABLE READ') {
  const caller = await db.begin({ isolation });
  await caller.query('SELECT 1');
  return caller;
}

describe.each(LEVELS)('under %s', (isolation) => {
  test('a publish is one statement, and reaches a subscription that is newer than the snapshot', async () => {
    const { store, db } = await freshStore(postgres);
    const { connection, commit } = await begin(db, isolation);
    await store.subscribe('billing', { topic: 'orders' });
    const { mock } = vi.spyOn(connection, 'query');
    const counts: number[] = [];
    // The route is known for a second, which a busy machine can outlast.
    while (counts.at(-1) !== 1 && counts.length < 20) {
      const before = mock.calls.length;
      await store.publish('orders', { body: 'a' }, { connection });
      counts.push(mock.calls.length - before);
    }
    await commit();
    expect([counts[0], counts.at(-1)]).toEqual([2, 1]);
    expect(await consumeAll(store, 'billing')).toEqual(counts.map(() => 'a'));
  });

  test('every refusal of a publish leaves the transaction usable', async () => {
    const { store, db, effects } = await billingStore(postgres);
    await store.broker.messageType('Json', { validation: 'json' });
    await store.topic('typed', { messageType: 'Json' });
    await store.subscribe('typed', { topic: 'typed' });
    await store.subscribe('full', { topic: 'full', highThreshold: { messages: 1 } });
    await store.configure({ maxMessageSize: 1_000 });
    const { connection, query, commit } = await begin(db, isolation);
    await store.publish('full', {});
    const first = await store.publish('orders', { body: 'first', idempotencyKey: 'k' });

    const publish = (topic, message) => store.publish(topic, message, { connection });
    for (const [code, topic, body] of [
      ['NO_SUBSCRIBERS', 'nobody', ''],
      ['INVALID_MESSAGE', 'typed', '{'],
      ['LIMIT_EXCEEDED', 'orders', 'x'.repeat(1_001)],
      ['THRESHOLD_REACHED', 'full', ''],
    ])
      await expect(publish(topic, { body })).rejects.toMatchObject({ code });
    expect(await publish('orders', { idempotencyKey: 'k' })).toMatchObject({ id: first.id, duplicate: true });
    const { id } = await publish('orders', { body: 'second', idempotencyKey: 'own' });
    expect(await publish('orders', { idempotencyKey: 'own' })).toMatchObject({ id, duplicate: true });
    await query("INSERT INTO effects VALUES ('kept')");
    await commit();
    expect([await effects(), await consumeAll(store, 'billing')]).toEqual([['kept'], ['first', 'second']]);
  });
});

test.each([
  ['to a topic whose route is not known', {}, () => [{}]],
  ['of several messages', {}, () => bodies(3)],
  ['with idempotency keys', {}, (key) => [{ idempotencyKey: key }]],
  ['with an ordering key', {}, () => [{ orderingKey: 'k' }]],
  ['under a threshold', { highThreshold: { messages: 100 } }, () => [{}]],
])('SERIALIZABLE publishes %s do not fail each other', async (_, settings, messages) => {
  const { store, db } = await billingStore(postgres, [], settings);
  const callers = [await begin(db, 'SERIALIZABLE'), await begin(db, 'SERIALIZABLE')];
  let published = 0;
  for (const { connection } of [...callers, ...callers]) {
    // This makes the store forget the route.
    await store.subscribe('other', { topic: 'other' });
    published += (await store.publishMany('orders', messages(`key ${published}`), { connection })).length;
  }
  for (const { commit } of callers) await commit();
  expect(await consumeAll(store, 'billing')).toHaveLength(published);
});

test('a publish that a rollback to a savepoint cuts short is refused, and one after it counts', async () => {
  const { store, db } = await billingStore(postgres);
  const { connection, query, commit } = await db.begin();
  await query('SAVEPOINT attempt');
  const cut = store.publish('orders', { body: 'cut', idempotencyKey: 'k' }, { connection });
  const refused = expect(cut).rejects.toMatchObject({ code: 'INVALID_CONNECTION' });
  await query('ROLLBACK TO attempt');
  await refused;
  await store.publish('orders', { body: 'kept', idempotencyKey: 'k' }, { connection });
  await commit();
  expect(await consumeAll(store, 'billing')).toEqual(['kept']);
});

test('a call on what is newer than the snapshot is told to retry, and then succeeds', async () => {
  const { store, db } = await billingStore(postgres);
  const { connection, query, commit, rollback } = await db.begin({ isolation: 'REPEATABLE READ' });
  await rollback();
  const write = { connection };
  const publish = async () => (await store.publish('orders', {})).id;
  const lease = () => publish().then(() => store.receive('billing', { lease: '1h' }));
  const subscribe = (name) => () => store.subscribe(name, { topic: 'u' });
  const held = () => publish().then(async (id) => (await store.hold(id, 'audit'), id));
  const cases = [
    [lease, (deliveries) => store.ack(deliveries, write), { acknowledged: 1 }],
    [publish, () => store.receive('billing', { lease: '1h' }, write), { length: 1 }],
    [publish, (id) => store.hold(id, 'audit', write), true],
    [held, (id) => store.release(id, 'audit', write), true],
    [subscribe('a'), () => store.subscribe('a', { topic: 'v', update: true }, write), { outcome: 'updated' }],
    [subscribe('b'), () => store.unsubscribe('b', write), { name: 'b' }],
    [subscribe('c'), () => store.broker.pause('c', write), undefined],
  ];
  for (const [meanwhile, call, expected] of cases) {
    await query('BEGIN; SELECT 1');
    const given = await meanwhile();
    await expect(call(given), String(call)).rejects.toMatchObject({ code: 'RETRY_TRANSACTION' });
    await query('ROLLBACK; BEGIN');
    const result = await call(given);
    if (expected) expect({ result }, String(call)).toMatchObject({ result: expected });
    await commit();
  }
  expect(await store.check()).toMatchObject({ findings: [] });
});

test('a client in a failed transaction is refused, and so is one in the callback of its COMMIT', async () => {
  const { store, db } = await billingStore(postgres);
  const { connection, query } = await db.begin();
  const publish = () => store.publish('orders', {}, { connection });
  await publish();
  await expect(query('SELECT 1 / 0')).rejects.toThrow();
  await expect(publish()).rejects.toMatchObject({
    code: 'INVALID_CONNECTION',
    message: expect.stringContaining('has failed'),
  });
  await query('ROLLBACK; BEGIN');
  await expect(
    new Promise((resolve) => connection.query('COMMIT', () => resolve(publish()))),
  ).rejects.toMatchObject({ code: 'INVALID_CONNECTION' });
  expect(await leftoverRows(db)).toEqual({});
});

test("an application's type parsers, search path and output of bytes change nothing", async () => {
  const { store, db } = await billingStore(postgres);
  const types = { getTypeParser: () => (text) => ({ text }) };
  const connection = new pg.Client({ connectionString: db.address, types }).on('error', () => {});
  onTestFinished(() => connection.end());
  await connection.connect();
  await connection.query(`CREATE SCHEMA app; CREATE TABLE app.spoolgc_arrivals (id int);
    SET search_path = app; SET bytea_output = escape; BEGIN`);
  const { id } = await store.publish('orders', { body: 'a', idempotencyKey: 'k' }, { connection });
  expect(await store.hold(id, 'audit', { connection })).toBe(true);
  await connection.query('COMMIT; BEGIN');
  const deliveries = await store.receive('billing', { connection });
  expect([deliveries[0].id, await textsOf(deliveries)]).toEqual([id, ['a']]);
  expect(await store.ack(deliveries, { connection })).toEqual({ acknowledged: 1 });
  expect(await store.release(id, 'audit', { connection })).toBe(true);
  await connection.query('COMMIT');
  expect(await store.purge()).toMatchObject({ messages: 1 });
});

test('a zero byte survives in properties, keys and errors', async () => {
  const { store, db } = await billingStore(postgres, [], { retry: { attempts: 1 } });
  const keys = ['a\0', 'a\u0001', 'a\u0001\u0001', 'a\u0001\u0002'];
  const messages = keys.map((key) => ({ orderingKey: key, idempotencyKey: key, properties: { key } }));
  const { connection, commit } = await db.begin();
  await store.publishMany('orders', messages, { connection });
  await commit();
  expect(await store.publishMany('orders', messages)).toMatchObject(keys.map(() => ({ duplicate: true })));
  const deliveries = await store.receive('billing', { max: 10 });
  expect(deliveries).toMatchObject(keys.map((key) => ({ orderingKey: key, properties: { key } })));
  await store.nack(deliveries[0], { error: 'bad \0 byte' });
  expect(await store.suspended()).toMatchObject([{ orderingKey: 'a\0', error: 'bad \0 byte' }]);
});

test.each([
  ['commits by itself and begins anew', 'COMMIT; BEGIN', ['1', '2']],
  ['swallows an error', 'SELECT 1 / 0', ['2']],
])('a transactional handler that %s has acknowledged nothing', async (_, statement, expected) => {
  const { store, db, effects } = await billingStore(postgres, ['a'], { retry: { delay: 0 } });
  const codes: string[] = [];
  const handler = async ({ attempt }, { connection }) => {
    await connection.query('INSERT INTO effects VALUES ($1)', [attempt]);
    if (attempt === 1) await connection.query(statement).catch(() => {});
  };
  store.work('billing', handler, { transactional: true }).on('error', ({ code }) => codes.push(code));
  await waitFor(async () => (await doBookkeeping(store), (await db.count('refs')) === 0));
  expect([codes, await effects()]).toEqual([['INVALID_CONNECTION'], expected]);
});

test('a query that a handler left running, and that fails just before the commit, fails the attempt', async () => {
  const { store, db, effects } = await billingStore(postgres, ['a'], { retry: { delay: 0 } });
  const codes: string[] = [];
  const handler = async ({ attempt }, { connection }) => {
    await connection.query('INSERT INTO effects VALUES ($1)', [attempt]);
    if (attempt > 1) return;
    // The second is queued behind the acknowledgement.
    const stray = connection.query('SELECT 1').then(() => connection.query('SELECT 1 / 0'));
    stray.catch(() => {});
  };
  store.work('billing', handler, { transactional: true }).on('error', ({ code }) => codes.push(code));
  await waitFor(async () => (await doBookkeeping(store), (await db.count('refs')) === 0));
  expect([codes, await effects()]).toEqual([['INVALID_CONNECTION'], ['2']]);
});

test('an attempt that is abandoned while it connects leaves no connection', async () => {
  const { db } = (await freshStore(postgres)).store.context;
  const { mock } = vi.spyOn(db.connector, 'connect');
  const abandon = { reason: new Error('abandoned') };
  await expect(db.handlerTransactions(1).run({ abandon })).rejects.toBe(abandon.reason);
  const client = await mock.results[0].value;
  await waitFor(() => client.connection.stream.destroyed);
});
