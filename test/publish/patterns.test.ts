import { describe, expect, test } from 'vitest';
import { sql, withPlaceholders } from '../../src/db/sql.js';
import { mysqlDialect } from '../../src/engines/mysql/dialect.js';
import { currentVersions } from '../../src/publish/known-holders.js';
import { brokerStore } from '../broker/support.js';
import { consumeAll } from '../support/consume.js';
import { engines, freshStore, mysql } from '../support/engines.js';

const routed = async (store, topic, properties = {}, write = {}) =>
  (await store.publish(topic, { body: topic, properties }, write)).subscriptions;

/** More than are read with each publish. */
const CROWD = 20;

describe.each(engines)('$name', (engine) => {
  test('a message reaches a subscription once, by any of its topics and patterns', async () => {
    const { store, db } = await freshStore(engine);
    const topic = ['doc.*', 'orders', '*.signed'];
    expect(await store.subscribe('audit', { topic })).toMatchObject({ topic, outcome: 'created' });
    expect(await store.subscribe('audit', { topic: topic.toReversed() })).toMatchObject({
      outcome: 'unchanged',
    });
    await expect(store.subscribe('audit', { topic: 'doc.*' })).rejects.toMatchObject({
      code: 'SUBSCRIPTION_CONFLICT',
    });
    await store.subscribe('de', { topic: 'doc.*', filter: { 'customer.country': 'de' } });
    await store.subscribe('star', { topic: 'doc.\\*' });

    expect(await routed(store, 'doc.signed', { customer: { country: 'de' } })).toEqual(['audit', 'de']);
    expect(await routed(store, 'doc.*')).toEqual(['audit', 'star']);
    await expect(routed(store, 'docs')).rejects.toMatchObject({ code: 'NO_SUBSCRIBERS' });
    await expect(routed(store, 'call:x.signed')).rejects.toMatchObject({ code: 'NO_SUBSCRIBERS' });
    const { connection, commit } = await db.begin();
    expect(await routed(store, 'orders', {}, { connection })).toEqual(['audit']);
    await commit();
    expect(await consumeAll(store, 'audit')).toEqual(['doc.signed', 'doc.*', 'orders']);
    expect(await consumeAll(store, 'de')).toEqual(['doc.signed']);
  });

  test('topics lists each subscription under the known topics that it covers', async () => {
    const { store } = await freshStore(engine);
    await store.subscribe('audit', { topic: ['doc.*', 'orders'] });
    await store.subscribe('star', { topic: 'doc.\\*' });
    expect(await store.topic('doc.new', { ttl: '1h' })).toMatchObject({ subscriptions: ['audit'] });
    expect(await store.topics()).toMatchObject([
      { name: 'doc.*', subscriptions: ['audit', 'star'] },
      { name: 'doc.new', subscriptions: ['audit'] },
      { name: 'orders', subscriptions: ['audit'] },
    ]);
  });

  test('a subscription starts from what all its topics retain, in the order of a key that they share', async () => {
    const { store } = await freshStore(engine);
    const topics = ['doc.b', 'doc.a', 'other', 'doc.b', 'orders', 'doc.a'];
    for (const topic of new Set(topics)) await store.topic(topic, { retention: { age: '1h' } });
    for (const topic of topics) await store.publish(topic, { body: topic, orderingKey: 'k' });
    await expect(store.subscribe('s', { topic: 'x.*', from: 'retained' })).rejects.toThrow('no retention');
    await store.subscribe('s', { topic: ['doc.*', 'orders'], from: 'retained' });
    expect(await consumeAll(store, 's')).toEqual(topics.filter((topic) => topic !== 'other'));
  });

  test('the broker keeps the patterns of a subscription, and takes a star in its own names literally', async () => {
    const { store, activate } = await brokerStore(engine);
    await store.subscribe('s', { topic: ['doc.*', 'orders'], filter: { 'a.b': 1 } });
    expect(await activate('s', { lease: '1m' })).toMatchObject({ topic: ['doc.*', 'orders'] });
    expect(await routed(store, 'doc.a', { a: { b: 1 } })).toEqual(['s']);
    await store.broker.service('*', {});
    await expect(routed(store, 'service:other')).rejects.toMatchObject({ code: 'NO_SUBSCRIBERS' });
  });

  test('a transaction routes by its own patterns, and unsubscribe counts what it has published', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('other', { topic: 'orders' });
    const { connection, rollback } = await db.begin({ isolation: 'REPEATABLE READ' });
    await store.subscribe('docs', { topic: 'doc.*', connection });
    expect(await routed(store, 'doc.a', {}, { connection })).toEqual(['docs']);
    await routed(store, 'orders', {}, { connection });
    expect(await store.unsubscribe('docs', { force: true, connection })).toMatchObject({ dropped: 1 });
    await rollback();
  });

  test('what release 0.1.0 stored keeps its meaning until it is updated', async () => {
    const { store, db } = await freshStore(engine);
    const options = { topic: 'doc.*', filter: { 'a.b': 1, aZ: { exists: false }, anyOf: 2, not: 3 } };
    const filter = { 'a.b': { equals: 1 }, aZ: { exists: false }, anyOf: { equals: 2 }, not: { equals: 3 } };
    await db.query(
      `INSERT INTO spoolgc_holders (kind, name, live_name, topic, settings, revision, created_at)
       VALUES ('subscription', 'old', 'old', 'doc.*', '${JSON.stringify({ filter })}', 0, 0)`,
    );
    const [flat, nested] = [{ 'a.b': 1 }, { a: { b: 1 } }].map((one) => ({ ...one, anyOf: 2, not: 3 }));

    expect(await store.subscribe('old', options)).toMatchObject({ outcome: 'unchanged', topic: 'doc.\\*' });
    expect(await routed(store, 'doc.*', flat)).toEqual(['old']);
    expect(await routed(store, 'doc.*', nested)).toEqual([]);
    await expect(routed(store, 'doc.a', flat)).rejects.toMatchObject({ code: 'NO_SUBSCRIBERS' });

    expect(await store.subscribe('old', { ...options, update: true })).toMatchObject({ outcome: 'updated' });
    expect(await routed(store, 'doc.*', flat)).toEqual(['old']);
    expect(await routed(store, 'doc.a', nested)).toEqual(['old']);

    await store.subscribe('new', { topic: 'doc.\\*' });
    await expect(store.subscribe('new', { topic: 'doc.*' })).rejects.toMatchObject({
      code: 'SUBSCRIPTION_CONFLICT',
    });
  });

  test.each(['t', '*'])('a publish sees each change that others make to a crowd on %s', async (topic) => {
    const { store, db } = await freshStore(engine);
    const other = await db.open();
    for (let n = 0; n < CROWD; n++) await other.subscribe(`s${n}`, { topic, filter: { n } });
    expect(await routed(store, 't', { n: 1 })).toEqual(['s1']);
    await other.subscribe('s2', { topic, filter: { n: 1 }, update: true });
    expect(await routed(store, 't', { n: 1 })).toEqual(['s1', 's2']);
    await other.unsubscribe('s1', { force: true });
    await other.subscribe('late', { topic, filter: { n: { lt: 2 } } });
    expect(await routed(store, 't', { n: 1 })).toEqual(['s2', 'late']);

    // Only a holder that is kept, and not read again, misses a change that leaves its revision alone.
    await db.query("UPDATE spoolgc_holders SET name = 'renamed' WHERE name = 's3'");
    expect(await routed(store, 't', { n: 3 })).toEqual(['s3']);
    await db.query("UPDATE spoolgc_holders SET revision = revision + 1 WHERE name = 'renamed'");
    expect(await routed(store, 't', { n: 3 })).toEqual(['renamed']);
  });

  test('a crowd is kept beside other holders, until changes that leave every sum alone', async () => {
    const { store, db } = await freshStore(engine);
    const move = (n, topic) => store.subscribe(`s${n}`, { topic, update: true });
    for (let n = 0; n < CROWD + 4; n++) await store.subscribe(`s${n}`, { topic: 't', filter: { n } });
    for (const name of ['all', 'also']) await store.subscribe(name, { topic: '*' });
    for (const n of [0, 3]) await move(n, 't');
    for (const n of [1, 2]) await move(n, 'u');
    await db.query('UPDATE spoolgc_holders SET created_at = 0');
    expect(await routed(store, 't')).toEqual(['s0', 's3', 'all', 'also']);
    await db.query("UPDATE spoolgc_holders SET name = 'renamed' WHERE name = 's0'");
    expect(await routed(store, 't')).toEqual(['s0', 's3', 'all', 'also']);

    // The count, the sum of the ids and the sum of the revisions under the key all stay as they are.
    await db.query("UPDATE spoolgc_holders SET topic = 'u' WHERE live_name IN ('s0', 's3')");
    await db.query("UPDATE spoolgc_holders SET topic = 't' WHERE live_name IN ('s1', 's2')");
    expect(await routed(store, 't')).toEqual(['s1', 's2', 'all', 'also']);
  });

  test('a change to a crowd that was rolled back is not taken for the next one', async () => {
    const { store, db } = await freshStore(engine);
    const other = await db.open();
    for (let n = 0; n < CROWD; n++) await store.subscribe(`s${n}`, { topic: 't', filter: { n } });
    const { connection, rollback } = await db.begin({ isolation: 'READ COMMITTED' });
    await store.subscribe('s0', { topic: 't', filter: { n: 'undone' }, update: true, connection });
    expect(await routed(store, 't', { n: 'undone' }, { connection })).toEqual(['s0']);
    await rollback();
    await other.subscribe('s0', { topic: 't', filter: { n: 'done' }, update: true });
    expect(await routed(store, 't', { n: 'done' })).toEqual(['s0']);
  });
});

test('a list of revisions that the server cuts short proves nothing', async () => {
  const { store, db } = await freshStore(mysql);
  for (let n = 0; n < CROWD; n++) await store.subscribe(`s${n}`, { topic: 't' });
  const { connection, rollback } = await db.begin();
  const { text } = withPlaceholders(
    currentVersions((column) => sql`${column} = 't'`),
    mysqlDialect,
  );
  const listWithin = async (bytes) => {
    await connection.query(`SET SESSION group_concat_max_len = ${bytes}`);
    const [[{ listed }]] = await connection.query(`SELECT ${text} AS listed`);
    return listed && String(listed);
  };
  const whole = await listWithin(100_000);
  expect(whole.match(/\d+/g)).toHaveLength(CROWD);
  for (const missing of [1, 3, 4, 20, 100])
    expect([whole, null]).toContain(await listWithin(whole.length - missing));
  await rollback();
});
