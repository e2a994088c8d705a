import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test, vi } from 'vitest';
import { PermanentFailure } from '../../src/index.js';
import { runCli } from '../support/cli.js';
import { consumeAll, doBookkeeping, holderReport } from '../support/consume.js';
import { engines, freshStore, sqlite } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { numbered } from '../support/workers.js';

async function storeAt(engine, reliability, { subscribers = ['a'], settings = {}, buffers = {} } = {}) {
  const { store, db } = await freshStore(engine, { buffers });
  for (const name of subscribers) await store.subscribe(name, { topic: 't', ...settings });
  await store.topic('t', { reliability });
  const stored = async () => Number((await db.query('SELECT COUNT(*) AS n FROM spoolgc_spool'))[0].n);
  function collect(name, before = () => undefined, options = {}) {
    const bodies = [];
    const worker = store.work(
      name,
      async (delivery) => {
        await before(delivery);
        bodies.push(await delivery.text());
      },
      options,
    );
    return Object.assign(bodies, { worker: () => worker });
  }
  return { store, db, stored, collect };
}

const got = (bodies) => expect.poll(() => [...bodies]);
const refused = (words) => ({ code: 'RELIABILITY_REFUSED', message: expect.stringMatching(words) });

describe.each(engines)('$name', (engine) => {
  test.each(['best-effort', 'express', 'reliable-nonpersistent'])(
    '%s keeps one copy in memory, until the last subscriber is done',
    async (level) => {
      const { store, stored, collect } = await storeAt(engine, level, { subscribers: ['a', 'b'] });
      await store.subscribe('picky', { topic: 't', filter: { kind: 'other' } });
      let open;
      let seen;
      const gate = new Promise((resolve) => (open = resolve));
      const [a, b] = [collect('a'), collect('b', (delivery) => ((seen = delivery), gate))];
      const body = Buffer.alloc(50_000, 'x');
      const parts = [{ name: 'scan', data: Readable.from(['sc', 'an']) }];
      const result = await store.publish('t', { body, parts, properties: { kind: 'this' } });
      body.fill('y');
      expect(result).toMatchObject({ stored: false, subscriptions: ['a', 'b'] });

      const held = () => store.stats().cached.bytes + store.stats().discardable.bytes;
      await got(a).toEqual(['x'.repeat(50_000)]);
      expect(Math.floor(held() / 50_000)).toBe(1);
      open();
      await got(b).toEqual(['x'.repeat(50_000)]);
      expect(seen).toMatchObject({
        id: result.id,
        attempt: 1,
        subscription: 'b',
        properties: { kind: 'this' },
      });
      expect(await seen.part('scan').text()).toBe('scan');
      await expect.poll(held).toBe(0);
      expect(await stored()).toBe(0);
    },
  );

  test('a pause also stops what waits in memory, which is written and comes after the resume', async () => {
    const { store, stored, collect } = await storeAt(engine, 'express');
    let open;
    let hasBegun = false;
    const gate = new Promise((resolve) => (open = resolve));
    const a = collect('a', () => ((hasBegun = true), gate));
    for (const body of ['1', '2', '3']) await store.publish('t', { body });
    await expect.poll(() => hasBegun).toBe(true);
    await store.broker.pause('a');
    open();
    await expect.poll(stored).toBe(2);
    expect([...a]).toEqual(['1']);
    await store.broker.resume('a');
    await got(a).toEqual(['1', '2', '3']);
  });

  test('a delivery in memory is retried, then suspended in the database under its id, once for all subscribers', async () => {
    const settings = { retry: { attempts: 3, delay: '5ms' } };
    const { store, db, stored, collect } = await storeAt(engine, 'express', {
      subscribers: ['a', 'b'],
      settings,
    });
    const attempts = [];
    const workers = ['a', 'b'].map((name) =>
      collect(name, ({ attempt }) => {
        if (name === 'b') throw new PermanentFailure('hopeless');
        attempts.push(attempt);
        throw new Error('no luck');
      }).worker(),
    );
    const { id } = await store.publish('t', { body: 'hard' });
    await expect.poll(() => store.suspended()).toHaveLength(2);
    expect(await store.suspended({ subscription: 'a' })).toMatchObject([
      { id, attempts: 3, error: 'no luck' },
    ]);
    expect([attempts, await stored()]).toEqual([[1, 2, 3], 1]);
    expect(await store.check()).toMatchObject({ ok: true });

    for (const worker of workers) await worker.stop();
    for (const subscription of ['a', 'b']) {
      await store.resume({ subscription, id });
      expect(await consumeAll(store, subscription)).toEqual(['hard']);
      await store.purge();
    }
    expect(await leftoverRows(db)).toEqual({});
  });

  test('a message that one subscription spilled, and that was purged, is written again for the next', async () => {
    const { store, db, collect } = await storeAt(engine, 'express', { subscribers: ['a', 'b'] });
    const workers = ['a', 'b'].map((name) =>
      collect(name, () => new Promise(() => {}), { stopTimeout: 0 })
        .worker()
        .on('error', () => {}),
    );
    await store.publishMany('t', [{ body: 'one' }, { body: 'two' }]);
    for (const [index, name] of ['a', 'b'].entries()) {
      await workers[index].stop();
      await store.flush();
      expect((await consumeAll(store, name)).sort()).toEqual(['one', 'two']);
      expect(await store.purge()).toMatchObject({ messages: 2 });
    }
    expect(await leftoverRows(db)).toEqual({});
  });

  test('what memory cannot promise is written, and best-effort refuses or discards it', async () => {
    const { store, stored, collect } = await storeAt(engine, 'express');
    const a = collect('a');
    for (const extra of [{ orderingKey: 'k' }, { delay: '1ms' }, { idempotencyKey: 'i' }]) {
      expect(await store.publish('t', { body: 'x', ...extra })).toMatchObject({ stored: true });
      await expect(store.publish('t', { ...extra, reliability: 'best-effort' })).rejects.toMatchObject(
        refused(/never written/),
      );
    }
    expect(await store.publish('t', { idempotencyKey: 'i' })).toMatchObject({ duplicate: true });
    await got(a).toHaveLength(3);

    await store.subscribe('b', { topic: 't' });
    const b = collect('b', undefined, { transactional: true });
    expect(await store.publish('t', { body: 'lossy', reliability: 'best-effort' })).toMatchObject({
      subscriptions: ['a'],
      discarded: ['b'],
    });
    await store.publish('t', { body: 'for both' });
    await got(b).toEqual(['for both']);
    expect([await stored(), store.stats().discarded]).toEqual([4, 1]);

    await b.worker().stop();
    await store.unsubscribe('b', { force: true });
    await store.topic('t', { retention: { age: '1h' } });
    expect(await store.publish('t', {})).toMatchObject({ stored: true });
    await expect(store.publish('t', { reliability: 'best-effort' })).rejects.toMatchObject(
      refused(/retention/),
    );
    await expect(store.topic('t', { reliability: 'best-effort' })).rejects.toMatchObject(refused(/retain/));
  });

  test('a full discardable buffer drops the oldest, and a time to live holds in memory', async () => {
    const { store, collect } = await storeAt(engine, 'best-effort', { buffers: { discardable: 35_000 } });
    let open;
    const gate = new Promise((resolve) => (open = resolve));
    const begun = [];
    const a = collect('a', () => (begun.push(1), gate));
    await store.publish('t', { body: '0' });
    await got(begun).toHaveLength(1);
    for (const n of '123456')
      await store.publish('t', { body: n.repeat(10_000), ttl: n === '5' ? '1ms' : '1h' });
    await expect(store.publish('t', { body: 'x'.repeat(40_000) })).rejects.toMatchObject({
      code: 'LIMIT_EXCEEDED',
    });
    await sleep(5);
    open();
    await expect.poll(() => a.map((body) => body[0])).toEqual(['0', '4', '6']);
    expect(store.stats()).toMatchObject({ discarded: 3, expired: 1 });
  });

  test('messages with one ordering key keep their order across levels', async () => {
    const { store, collect } = await storeAt(engine, 'reliable-persistent');
    const extras = [{}, { reliability: 'express' }, { reliability: 'assured' }, {}, { idempotencyKey: '' }];
    for (const [index, body] of numbered(40).entries()) {
      const extra = extras[index % extras.length];
      await store.publish('t', {
        body,
        orderingKey: 'k',
        ...extra,
        ...('idempotencyKey' in extra && { idempotencyKey: body }),
      });
    }
    await got(collect('a', undefined, { concurrency: 4 })).toEqual(numbered(40));
  });

  test('a worker that memory keeps busy still gets to the database', async () => {
    const { store, collect } = await storeAt(engine, 'assured');
    await store.publishMany('t', Array(20).fill({ body: 'stored' }));
    const a = collect(
      'a',
      () => a.length < 1e6 && store.publish('t', { body: 'again', reliability: 'best-effort' }),
    );
    await expect.poll(() => a.filter((body) => body === 'stored')).toHaveLength(20);
    await a.worker().stop();
    expect(a).toContain('again');
  });

  test('a subscription that another process makes is routed to within a second', async () => {
    const { store, db, collect } = await storeAt(engine, 'express');
    collect('a');
    await store.publish('t', { body: 'before' });
    await runCli(['subscribe', 'late', '--topic', 't'], { store: db.address });
    await sleep(1000);
    expect(await store.publish('t', { body: 'after' })).toMatchObject({ subscriptions: ['a', 'late'] });
    await store.flush();
    expect(await consumeAll(store, 'late')).toEqual(['after']);
  });

  test("in a caller's transaction a topic's level is raised, and a message's is refused", async () => {
    const { store, db, stored } = await storeAt(engine, 'best-effort');
    const { connection, commit } = await db.begin();
    await expect(async () =>
      store.publish('t', { reliability: 'express' }, { connection }),
    ).rejects.toMatchObject(refused(/transaction/));
    expect(await store.publish('t', {}, { connection })).toMatchObject({ stored: true });
    await commit();
    await doBookkeeping(store);
    expect(await stored()).toBe(1);
  });

  test('concurrent assured publishes share commits, and a bad one fails alone', async () => {
    const { store } = await storeAt(engine, 'assured');
    await store.configure({ maxMessageSize: 100 });
    const bodies = numbered(64);
    const outcomes = await Promise.allSettled(
      bodies.map((body, index) =>
        store.publish(index === 9 ? 'nobody' : 't', { body: index === 40 ? body.repeat(50) : body }),
      ),
    );
    expect(outcomes.flatMap(({ reason }, index) => (reason ? [[index, reason.code]] : []))).toEqual([
      [9, 'NO_SUBSCRIBERS'],
      [40, 'LIMIT_EXCEEDED'],
    ]);
    expect(store.stats().groupCommits).toBeGreaterThan(0);
    expect(store.stats().groupCommits).toBeLessThan(20);
    expect((await consumeAll(store, 'a')).sort()).toEqual(bodies.toSpliced(40, 1).toSpliced(9, 1).sort());
  });

  test('a message that nobody waits for is still checked first, and thresholds still hold', async () => {
    const { store } = await storeAt(engine, 'reliable-persistent');
    await store.configure({ maxMessageSize: 100 });
    await expect(store.publishMany('t', [{}, { body: 'x'.repeat(101) }])).rejects.toMatchObject({
      code: 'LIMIT_EXCEEDED',
    });
    await expect(store.publish('nobody', { reliability: 'express' })).rejects.toMatchObject({
      code: 'NO_SUBSCRIBERS',
    });
    await store.publish('t', {});
    await expect(store.unsubscribe('a')).rejects.toMatchObject({ code: 'WOULD_DROP_MESSAGES' });
    await store.subscribe('a', { topic: 't', highThreshold: { messages: 1 }, update: true });
    await expect(store.publish('t', {})).rejects.toMatchObject({ code: 'THRESHOLD_REACHED' });
    expect((await holderReport(store, 'a')).messages).toBe(1);
  });

  test('unsubscribe counts a running delivery in memory, and its retry reaches no later subscription', async () => {
    const { store, collect } = await storeAt(engine, 'express', { settings: { retry: { delay: 1 } } });
    const attempts = [];
    let open;
    const gate = new Promise((resolve) => (open = resolve));
    collect('a', async ({ attempt }) => {
      attempts.push(attempt);
      await gate;
      throw new Error('down');
    });
    await store.publish('t', {});
    await got(attempts).toEqual([1]);

    await expect(store.unsubscribe('a')).rejects.toMatchObject({ code: 'WOULD_DROP_MESSAGES' });
    expect(await store.unsubscribe('a', { force: true })).toMatchObject({ dropped: 1 });
    await store.subscribe('a', { topic: 'other' });
    open();

    await expect.poll(() => store.stats()).toMatchObject({ spilled: 1, cached: { queued: 0 } });
    expect(attempts).toEqual([1]);
  });

  test('what is in memory when another process unsubscribes is set aside, with an alarm', async () => {
    const { store, db, collect } = await storeAt(engine, 'express');
    const stuck = collect('a', () => new Promise(() => {}), { stopTimeout: 0 }).worker();
    stuck.on('error', () => {});
    const results = await store.publishMany(
      't',
      numbered(100).map((body) => ({ body })),
    );
    expect(await runCli(['unsubscribe', 'a'], { store: db.address })).toMatchObject({ code: 0 });
    await stuck.stop();
    await store.flush();
    await store.purge();

    const { messages } = await store.list({ holder: 'spoolgc:set-aside', limit: 200 });
    expect(messages.map(({ id }) => id)).toEqual(results.map(({ id }) => id));
    expect(store.stats().discarded).toBe(0);
    expect((await store.report()).alarms).toContainEqual(expect.objectContaining({ kind: 'set-aside' }));
    expect(await store.release(results[0].id, 'spoolgc:set-aside')).toBe(true);
    await store.drop('spoolgc:set-aside', { all: true, force: true });
    await store.purge();
    expect(await leftoverRows(db)).toEqual({});
  });

  test('a promised message whose last subscription goes before it is written is set aside', async () => {
    const { store, db } = await storeAt(engine, 'reliable-persistent');
    await store.publish('t', { body: 'first' });
    await store.flush();
    // As another process would, unknown to this one's route.
    await db.query("UPDATE spoolgc_holders SET live_name = NULL, topic = NULL WHERE name = 'a'");
    const route = vi.spyOn(performance, 'now').mockReturnValue(0);
    const publishing = store.publish('t', { body: 'late' });
    route.mockRestore();
    const { id } = await publishing;
    await store.flush();
    expect((await store.why(id)).holders).toMatchObject([{ name: 'spoolgc:set-aside' }]);
  });

  test('a transactional handler can stop a worker that has messages in memory', async () => {
    const { store, collect } = await storeAt(engine, 'express', { settings: { retry: { delay: '1m' } } });
    const attempts = [];
    const failing = collect('a', ({ attempt }) => {
      attempts.push(attempt);
      throw new Error('down');
    });
    await store.publish('t', {});
    await got(attempts).toEqual([1]);
    const errors = [];
    store.on('error', (error) => errors.push(error));

    await store.subscribe('control', { topic: 'control' });
    await store.publish('control', {});
    store.work(
      'control',
      async () => {
        void failing.worker().stop();
        await sleep(200);
      },
      { transactional: true },
    );

    await expect.poll(() => store.stats().spilled).toBe(1);
    expect(errors).toEqual([]);
  });

  test('a write that the database refuses raises an event, fails flush, holds up no assured publish, and is kept', async () => {
    const { store, db } = await storeAt(engine, 'reliable-persistent');
    const trigger = 'CREATE TRIGGER refuse BEFORE INSERT ON spoolgc_spool';
    const [refuse, allow = 'DROP TRIGGER refuse'] = {
      sqlite: [`${trigger} WHEN NEW.size = 6 BEGIN SELECT RAISE(ABORT, 'no'); END`],
      mysql: [`${trigger} FOR EACH ROW IF NEW.size = 6 THEN SIGNAL SQLSTATE '45000'; END IF`],
      postgres: [
        'ALTER TABLE spoolgc_spool ADD CONSTRAINT refuse CHECK (size <> 6)',
        'ALTER TABLE spoolgc_spool DROP CONSTRAINT refuse',
      ],
    }[engine.name];
    await db.query(refuse);
    const events = [];
    store.on('error', ({ code }) => events.push(code));
    await store.publish('t', { body: 'poison' });
    await expect(store.flush()).rejects.toMatchObject({
      code: 'WRITE_FAILED',
      message: expect.stringMatching(/^1 message could/),
    });
    await store.publish('t', { body: 'fine', reliability: 'assured' });
    await got(events).toContain('WRITE_FAILED');
    await db.query(allow);
    await expect.poll(() => store.flush()).toBeUndefined();
    expect((await consumeAll(store, 'a')).sort()).toEqual(['fine', 'poison']);
  });

  test('a store that has moved accepts nothing that it could not write later', async () => {
    const { store } = await storeAt(engine, 'reliable-persistent');
    const target = await sqlite.create();
    await store.publish('t', { body: 'before' });
    await store.copyTo(target.address, { move: true });
    await expect(store.publish('t', { body: 'after' })).rejects.toMatchObject({ code: 'STORE_MOVED' });
    expect(await consumeAll(await target.open(), 'a')).toEqual(['before']);
  });

  test('a message can be held as soon as publish has returned, though it is not yet written', async () => {
    const { store } = await storeAt(engine, 'reliable-persistent');
    const ids = [];
    for (const body of numbered(20)) ids.push((await store.publish('t', { body })).id);
    expect(await store.hold(ids.at(-1), 'audit')).toBe(true);
  });

  test('every byte of a small message in memory arrives, in each part, also after a spill', async () => {
    const { store } = await storeAt(engine, 'express');
    const data = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
    const partsOf = (delivery) => Promise.all(delivery.parts.map((part) => part.bytes()));
    let seen;
    store.work('a', async (delivery) => {
      seen = await partsOf(delivery);
      throw new PermanentFailure('set aside');
    });
    const { id, stored } = await store.publish('t', {
      parts: [
        { name: 'all', data },
        { name: 'text', data: 'größer 😀' },
      ],
    });
    await expect.poll(() => store.suspended()).toHaveLength(1);
    const expected = [Buffer.alloc(0), data, Buffer.from('größer 😀')];
    expect([stored, seen, await partsOf(await store.get(id))]).toEqual([false, expected, expected]);
  });

  test('subscribers in one process read a body once, and get reads the database', async () => {
    const { store } = await storeAt(engine, 'assured', { subscribers: ['a', 'b', 'c'] });
    const { id } = await store.publish('t', { body: 'shared' });
    for (const name of 'abc') expect(await consumeAll(store, name)).toEqual(['shared']);
    expect(store.stats()).toMatchObject({ cacheMisses: 1, cacheHits: 2 });
    await store.purge();
    expect(await store.get(id)).toBeUndefined();
  });

  test("the CLI sets a topic's level, refuses best-effort, and writes at any other", async () => {
    const { store, db } = await storeAt(engine, 'assured');
    const cli = (...args) => runCli(args, { store: db.address, input: 'hello' });
    expect((await cli('topic', 't', '--reliability', 'best-effort')).stdout).toMatch(/t +best-effort/);
    for (const args of [[], ['--reliability', 'best-effort']])
      expect((await cli('publish', 't', ...args)).stderr).toMatch(/only workers in the publishing process/);
    await cli('publish', 't', '--reliability', 'express');
    expect(await consumeAll(store, 'a')).toEqual(['hello']);
  });
});
