import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { consumeAll, holderReport, textsOf } from '../support/consume.js';
import { engines, freshStore, mysql } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { sessionsWhere } from '../support/sessions.js';

const numbered = (count, more = {}) =>
  Array.from({ length: count }, (_, n) => ({ body: `${n}`, properties: { n }, ...more }));

describe.each(engines)('$name', (engine) => {
  test('each subscription gets the messages that pass its filter', async () => {
    const { store } = await freshStore(engine);
    const cases = {
      equals: [{ region: 'eu' }, ['eu 5', 'eu 50']],
      oneOf: [{ region: { oneOf: ['us', null] } }, ['us "5"', 'null']],
      exists: [{ total: { exists: true } }, ['eu 5', 'eu 50', 'us "5"']],
      missing: [{ region: { exists: false }, toString: { exists: false } }, ['bare']],
      range: [{ total: { gte: 5, lt: 50 } }, ['eu 5']],
      textRange: [{ region: { gt: 'eu', lte: 'us' } }, ['us "5"']],
      both: [{ region: 'eu', total: { gt: 5 } }, ['eu 50']],
      sql: [{ region: "' OR 1=1 --" }, []],
    };
    for (const [name, [filter]] of Object.entries(cases)) await store.subscribe(name, { topic: 't', filter });
    await store.publishMany('t', [
      { body: 'eu 5', properties: { region: 'eu', total: 5 } },
      { body: 'eu 50', properties: { region: 'eu', total: 50 } },
      { body: 'us "5"', properties: { region: 'us', total: '5' } },
      { body: 'null', properties: { region: null } },
      { body: 'bare' },
    ]);
    for (const [name, [, bodies]] of Object.entries(cases))
      expect(await consumeAll(store, name), name).toEqual(bodies);
    expect(await store.purge()).toMatchObject({ messages: 5 });
  });

  test('a message that every filter rejects is not stored, and the result says so', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('eu', { topic: 't', filter: { region: 'eu' } });
    const results = await store.publishMany('t', [{ body: 'small' }, { body: Buffer.alloc(5_000_000) }]);
    expect(results).toMatchObject([{ stored: false, subscriptions: [] }, { stored: false }]);
    await store.purge();
    expect(await leftoverRows(db)).toEqual({});
  });

  test.each(['assured', 'reliable-persistent', 'express', 'best-effort'])(
    'the report counts the %s messages that no filter wanted',
    async (reliability) => {
      const { store, db } = await freshStore(engine);
      await store.subscribe('eu', { topic: 't', filter: { region: 'eu' } });
      for (const body of ['one', 'three']) await store.publish('t', { body, reliability });
      await store.flush();
      expect((await store.report()).unwanted).toEqual({ messages: 2, bytes: 8 });
      expect([(await store.check()).ok, await db.count('spool')]).toEqual([true, 0]);
    },
  );

  test('a filter is data: anything else is refused, and its spelling does not matter', async () => {
    const { store } = await freshStore(engine);
    for (const filter of [
      'a = 1',
      () => true,
      { a: [1] },
      { a: {} },
      { a: { like: 'x' } },
      { a: { gt: true } },
      { a: undefined },
    ]) {
      await expect(store.subscribe('s', { topic: 't', filter })).rejects.toMatchObject({
        code: 'INVALID_ARGUMENT',
      });
    }
    await store.subscribe('s', { topic: 't', filter: { a: 1, b: { lt: 2, gt: 0 } } });
    const again = await store.subscribe('s', {
      topic: 't',
      filter: { b: { gt: 0, lt: 2 }, a: { equals: 1 } },
    });
    expect(again.outcome).toBe('unchanged');
  });

  test('a topic can opt out of needing subscribers', async () => {
    const { store, db } = await freshStore(engine);
    await store.topic('t', { allowNoSubscribers: true });
    expect(await store.publish('t', { body: 'x' })).toMatchObject({ stored: false });
    await store.topic('t', { allowNoSubscribers: false });
    await expect(store.publish('t', { body: 'x' })).rejects.toMatchObject({ code: 'NO_SUBSCRIBERS' });
    expect(await db.count('spool')).toBe(0);
  });

  test('a new subscription can start from what its topic retains, in order and before anything newer', async () => {
    const { store, db } = await freshStore(engine);
    await store.topic('t', { retention: { age: '1h' } });
    await store.publishMany('t', numbered(1200, { orderingKey: 'k' }));
    const filter = { n: { oneOf: [3, 600, 1199, 5000] } };
    expect(await store.subscribe('late', { topic: 't', from: 'retained', filter })).toMatchObject({
      replayed: 3,
    });
    await store.subscribe('now', { topic: 't' });
    await store.publish('t', { body: 'new', properties: { n: 5000 }, orderingKey: 'k' });

    expect(await consumeAll(store, 'late')).toEqual(['3', '600', '1199', 'new']);
    expect(await consumeAll(store, 'now')).toEqual(['new']);
    expect(await store.subscribe('late', { topic: 't', from: 'retained', filter })).toMatchObject({
      replayed: 0,
    });
    expect(await store.purge()).toMatchObject({ messages: 0 });
    await store.topic('t', { retention: null });
    expect(await store.purge()).toMatchObject({ messages: 1201 });
    expect(await leftoverRows(db)).toEqual({});
  });

  test('a replay that was cut short delivers nothing until it is finished, and nothing twice', async () => {
    const { store, db } = await freshStore(engine);
    await store.topic('t', { retention: { age: '1h' } });
    await store.subscribe('s', { topic: 't', filter: { n: { lt: 2 } } });
    await store.publishMany('t', numbered(4));
    await store.subscribe('s', { topic: 't', update: true });
    await db.query("UPDATE spoolgc_holders SET replaying = 1 WHERE name = 's'");

    expect(await store.receive('s')).toEqual([]);
    expect((await store.runJob('tidy')).figures).toMatchObject({ replayed: 2 });
    expect(await consumeAll(store, 's')).toEqual(['0', '1', '2', '3']);
  });

  test("a replay in the caller's transaction rolls back with it", async () => {
    const { store, db } = await freshStore(engine);
    await store.topic('t', { retention: { bytes: '1 GB' } });
    await store.publishMany('t', numbered(700));
    for (const ending of ['rollback', 'commit']) {
      const caller = await db.begin();
      const result = await store.subscribe(
        's',
        { topic: 't', from: 'retained' },
        { connection: caller.connection },
      );
      expect(result).toMatchObject({ outcome: 'created', replayed: 700 });
      await caller[ending]();
    }
    expect(await consumeAll(store, 's')).toHaveLength(700);
  });

  test('drop says what would become free, and sheds only the old part of a backlog when forced', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('slow', { topic: 't' });
    const old = await store.publishMany('t', numbered(2500, { body: 'old!' }));
    await store.hold(old[0].id, 'audit');
    await db.query('UPDATE spoolgc_refs SET created_at = created_at - 4 * 86400000');
    await store.publish('t', { body: 'young' });
    const figures = { messages: 2500, bytes: 10_000, freed: { messages: 2499, bytes: 9996 } };

    expect(await store.drop('slow', { olderThan: '72h' })).toMatchObject({ dropped: false, ...figures });
    expect(await holderReport(store, 'slow')).toMatchObject({ messages: 2501 });
    expect(await store.drop('slow', { olderThan: '72h', force: true })).toMatchObject({
      dropped: true,
      ...figures,
    });
    expect(await store.purge()).toMatchObject(figures.freed);
    expect(await textsOf(await store.receive('slow', { max: 10 }))).toEqual(['young']);

    expect(await store.drop('audit', { all: true, force: true })).toMatchObject({ messages: 1 });
    await expect(store.drop('slow', { force: true })).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
    await expect(store.drop('slow', { olderThan: '72' })).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
    await expect(store.drop('nobody', { all: true })).rejects.toMatchObject({ code: 'UNKNOWN_HOLDER' });
  });

  test('a repeated publish returns the first id, even after the purge, until the window has passed', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('s', { topic: 't' });
    await store.subscribe('other', { topic: 'u' });
    const message = { body: 'x', idempotencyKey: 'order-1' };
    const results = await Promise.all([1, 2, 3, 4].map(() => store.publishMany('t', [message, message])));
    const { id } = results[0][0];
    expect(results.flat().map((result) => result.id)).toEqual(Array(8).fill(id));
    expect(results.flat().filter(({ stored }) => stored)).toHaveLength(1);
    expect(await consumeAll(store, 's')).toEqual(['x']);
    await store.purge();
    expect(await store.publish('t', message)).toMatchObject({ id, duplicate: true, stored: false });
    expect(await store.publish('u', message)).toMatchObject({ duplicate: false });

    await db.query('UPDATE spoolgc_idempotency_keys SET expires_at = 1');
    const later = await store.publish('t', message);
    expect(later).toMatchObject({ duplicate: false, stored: true });
    expect((await store.runJob('tidy')).figures).toMatchObject({ forgottenKeys: 1 });
    expect(await store.publish('t', message)).toMatchObject({ id: later.id, duplicate: true });
  });

  test('a publish that rolls back or is refused does not use up its idempotency key', async () => {
    const { store, db } = await freshStore(engine);
    const message = { body: 'x', idempotencyKey: 'k' };
    await expect(store.publish('t', message)).rejects.toMatchObject({ code: 'NO_SUBSCRIBERS' });
    await store.subscribe('s', { topic: 't' });
    const caller = await db.begin();
    await store.publish('t', message, { connection: caller.connection });
    await caller.rollback();
    expect(await store.publish('t', message)).toMatchObject({ stored: true });
  });
});

test.each([1, 60])(
  'duplicates of %i keys whose first publish is still open hold up nobody else',
  async (keys) => {
    const { store, db } = await freshStore(mysql);
    for (const topic of ['t', 'other']) await store.subscribe(topic, { topic });
    const messages = Array.from({ length: 60 }, (_, n) => ({ idempotencyKey: `k${n % keys}` }));
    const { connection, commit } = await db.begin();
    const firsts = await store.publishMany('t', messages, { connection });
    const duplicates = Promise.all(messages.map((message) => store.publish('t', message)));
    expect(await store.publish('other', { idempotencyKey: 'k0' })).toMatchObject({ stored: true });
    await sleep(100);
    const waiting = await db.query(`SELECT trx_mysql_thread_id AS id FROM information_schema.innodb_trx
      WHERE trx_state = 'LOCK WAIT' AND trx_query NOT LIKE '%NOWAIT%'`);
    expect(await sessionsWhere(db, (session) => waiting.some(({ id }) => Number(id) === session.id))).toEqual(
      [],
    );
    await commit();
    expect(await duplicates).toMatchObject(firsts.map(({ id }) => ({ id, duplicate: true })));
  },
);
