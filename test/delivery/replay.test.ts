import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { BYTES_PER_STEP } from '../../src/publish/upload.js';
import { withoutBackground } from '../model/bookkeeping.js';
import { countErrors } from '../support/collecting.js';
import { consumeAll, textsOf } from '../support/consume.js';
import { engines, freshStore } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';

const HOUR = 3_600_000;
const force = true;
/** "a1" has the key "a". */
const keyed = (...bodies) => bodies.map((body) => ({ body, orderingKey: body[0] }));
const numbered = (count) => Array.from({ length: count }, (_, n) => ({ body: `${n}`, properties: { n } }));

describe.each(engines)('$name', (engine) => {
  async function subscribed(options = {}) {
    const { store, db } = await freshStore(engine);
    await withoutBackground(store).subscribe('s', { topic: 't', ...options });
    return { store, db, next: () => store.receive('s', { max: 2_000 }) };
  }

  test('it does what its figures said, to one subscriber, by time, filter or id', async () => {
    const { store, db, next } = await subscribed({ filter: { n: { lt: 4 } } });
    await store.subscribe('other', { topic: 't' });
    await store.subscribe('elsewhere', { topic: 'u' });
    await store.publish('t', { body: 'early', properties: { n: 0 } });
    await sleep(3);
    const since = new Date();
    const ids = (await store.publishMany('t', numbered(5))).map(({ id }) => id);
    const foreign = await store.publish('u', { properties: { n: 1 } });
    // The first stays in the backlog, and the second is only marked as acknowledged.
    const [early, , marked, ...others] = await next();
    await store.ack([early, ...others]);
    await store.ack(marked);

    const figures = await store.replay('s', { since });
    expect(figures).toMatchObject({ replayed: 0, messages: 3, bytes: 3, skipped: { pending: 1 } });
    expect(await next()).toEqual([]);
    expect(await store.replay('s', { since, until: figures.until, force })).toEqual({
      ...figures,
      replayed: 3,
    });
    expect(await store.replay('s', { since, force })).toMatchObject({ replayed: 0, skipped: { pending: 4 } });
    expect(await consumeAll(store, 's')).toEqual(['1', '2', '3']);

    await store.replay('s', { until: since, force });
    await store.replay('s', { filter: { n: { gte: 3 } }, force });
    expect(await store.replay('s', { id: ids[4], force })).toMatchObject({
      replayed: 1,
      outsideFilter: true,
    });
    expect(await consumeAll(store, 's')).toEqual(['early', '3', '4']);
    expect(await consumeAll(store, 'other')).toEqual(['early', '0', '1', '2', '3', '4']);

    await expect(store.replay('s', { id: foreign.id })).rejects.toThrow(/does not subscribe to/);
    await expect(store.replay('s', { id: undefined, force })).rejects.toThrow(/must be a message id/);
    await expect(store.replay('s', { id: ids[1], since })).rejects.toThrow(/since has no effect/);
    await store.purge();
    await expect(store.replay('s', { id: ids[1], force })).rejects.toMatchObject({ code: 'MESSAGE_GONE' });
    expect(await countErrors(db)).toEqual({});
  });

  test('it goes before the backlog of its key, but never beside a running head', async () => {
    const { store, next } = await subscribed();
    await store.publishMany('t', keyed('a1', 'a2', 'a3', 'a4', 'b1', 'b2', 'b3', 'b4'));
    for (let round = 0; round < 2; round++) await store.ack(await next());
    const [running, failing] = await next();
    await store.nack(failing, { delay: 0 });

    expect(await store.replay('s', { force })).toMatchObject({ replayed: 4, skipped: { pending: 4 } });
    expect(await consumeAll(store, 's')).toEqual(['b1', 'b2', 'b3', 'b4']);
    await store.ack(running);
    expect(await consumeAll(store, 's')).toEqual(['a1', 'a2', 'a4']);
    expect((await store.check()).findings).toEqual([]);
  });

  test('a key that several topics share keeps its order', async () => {
    const { store } = await subscribed({ topic: 'doc.*' });
    for (const topic of ['doc.a', 'doc.b', 'mail']) await store.topic(topic, { retention: { age: '1d' } });
    for (const [index, topic] of ['doc.b', 'doc.a', 'mail', 'doc.b'].entries())
      await store.publishMany(topic, keyed(`a${index}`));
    await consumeAll(store, 's');
    await store.replay('s', { force });
    await store.subscribe('late', { topic: 'doc.*', from: 'retained' });
    for (const name of ['s', 'late']) expect(await consumeAll(store, name)).toEqual(['a0', 'a1', 'a3']);
  });

  test('a due time outlasts the deliveries, however the message was written', async () => {
    const { store, db, next } = await subscribed();
    await store.topic('t', { retention: { age: '1d' } });
    const deliverAt = new Date(Date.now() + HOUR);
    const large = () => Readable.from([Buffer.alloc(BYTES_PER_STEP + 1)]);
    await store.publishMany('t', [{ delay: '1h' }, { deliverAt }, { body: large(), deliverAt }]);
    await store.publish('t', { deliverAt, reliability: 'reliable-persistent' });
    await store.flush();
    const caller = await db.begin();
    for (const body of ['', large()])
      await store.publish('t', { body, deliverAt }, { connection: caller.connection });
    await caller.commit();
    await store.publish('t', { body: 'past', deliverAt: new Date(0) });
    expect(await textsOf(await next())).toEqual(['past']);
    await store.drop('s', { all: true, force });

    expect(await store.subscribe('late', { topic: 't', from: 'retained' })).toMatchObject({ replayed: 7 });
    expect(await consumeAll(store, 'late')).toEqual(['past']);
    await store.unsubscribe('late', { force });
    expect(await store.replay('s', { force })).toMatchObject({ replayed: 7, delayed: 6 });
    expect(await textsOf(await next())).toEqual(['past']);
    const due = await db.query(`SELECT 1 FROM spoolgc_refs WHERE available_at = ${deliverAt.getTime()}`);
    expect(due).toHaveLength(5);

    await store.subscribe('unretained', { topic: 'u' });
    await expect(store.publish('u', { deliverAt, reliability: 'best-effort' })).rejects.toThrow(/a delay/);
    await expect(store.publish('t', { deliverAt, delay: 0 })).rejects.toThrow(/both delay and deliverAt/);
    await expect(store.publish('t', { deliverAt: '2h' })).rejects.toThrow(/must be a date/);
    await expect(store.publish('t', { deliverAt, ttl: '1m' })).rejects.toThrow(/expire before it is due/);
  });

  test("a message that 0.1.0 delayed is as late as another subscriber's delivery", async () => {
    const { store, db } = await subscribed();
    await store.publish('t', { delay: '1h' });
    await db.query("UPDATE spoolgc_spool SET parts = '[[0]]'");
    await store.subscribe('late', { topic: 't' });
    expect(await store.replay('late', { force })).toMatchObject({ replayed: 1, delayed: 1 });
    expect(await store.receive('late')).toEqual([]);
  });

  test('an expired message is given again, and its story says so', async () => {
    const { store } = await subscribed();
    await store.topic('t', { tracking: { for: '1d' } });
    const { id } = await store.publish('t', { body: 'late', ttl: 1 });
    await sleep(5);
    expect(await store.replay('s', { id, force })).toMatchObject({ replayed: 1 });
    await store.purge();
    expect(await consumeAll(store, 's')).toEqual(['late']);
    await store.purge();
    const [{ events }] = (await store.trace({ id })).messages;
    expect(events.map(({ kind }) => kind)).toEqual(
      expect.arrayContaining(['expired', 'replayed', 'delivered', 'acknowledged']),
    );
  });

  test('one that is cut off after a batch can be run again, and gives nothing twice', async () => {
    const { store, db, next } = await subscribed();
    await store.publishMany('t', numbered(600));
    await store.ack(await next());
    const dying = await db.open();
    dying.context.wakeups.wake = () => {
      throw new Error('Killed.');
    };
    await expect(dying.replay('s', { force })).rejects.toThrow('Killed.');
    expect(await store.replay('s', { force })).toMatchObject({ replayed: 100, skipped: { pending: 500 } });
    expect(await textsOf(await next())).toEqual(numbered(600).map(({ body }) => body));
  });

  test('replays, cancels and purges race, and each message is whole or gone', async () => {
    const { store, db, next } = await subscribed();
    const [rival, collector] = [await db.open(), await db.open()];
    for (let round = 0; round < 6; round++) {
      const ids = (await store.publishMany('t', numbered(60))).map(({ id }) => id);
      await store.ack(await next());
      const cancelling = async () => {
        let count = 0;
        for (const id of ids.slice(0, 5)) count += (await rival.cancel(id)).cancelled;
        return count;
      };
      const [first, second, cancelled] = await Promise.all([
        sleep(round * 3).then(() => store.replay('s', { force })),
        sleep(round * 3).then(() => rival.replay('s', { force })),
        cancelling(),
        collector.purge(),
      ]);
      await collector.purge();
      const given = await store.receive('s', { max: 100 });
      expect(given).toHaveLength(first.replayed + second.replayed - cancelled);
      expect(given.filter(({ id }) => ids.slice(0, 5).includes(id))).toEqual([]);
      expect(await textsOf(given)).toEqual(given.map(({ id }) => `${ids.indexOf(id)}`));
      expect(await db.count('spool')).toBe(given.length);
      await store.ack(given);
      await collector.purge();
    }
    expect(await leftoverRows(db)).toEqual({});
  });
});
