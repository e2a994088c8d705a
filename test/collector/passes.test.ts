import { randomBytes } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { readDepths } from '../../src/collector/depths.js';
import { fold } from '../../src/collector/fold.js';
import { collectAll, purgeAndAccount, rollUp, swapLogs } from '../../src/collector/passes.js';
import { promote } from '../../src/collector/promote.js';
import { purgeNominated } from '../../src/collector/purge.js';
import { parseId } from '../../src/core/ids.js';
import { FRAGMENT_BYTES } from '../../src/core/limits.js';
import { appendToLog, nominate } from '../../src/store/ledger/logs.js';
import { countErrors, nominatedIds, runOn, storedIds } from '../support/collecting.js';
import { doBookkeeping } from '../support/consume.js';
import { engines, freshStore, mysql, postgres, sqlite } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';

/** A store whose topic `shared` has the subscriptions a and b, and whose topic `single` has only `solo`. */
async function setUp(engine) {
  const { store, db } = await freshStore(engine);
  for (const [name, topic] of Object.entries({ a: 'shared', b: 'shared', solo: 'single' })) {
    await store.subscribe(name, { topic });
  }
  async function publish(topic, count = 1, body: string | Buffer = 'hello') {
    return (await store.publishMany(topic, Array(count).fill({ body }))).map(({ id }) => id);
  }
  async function consume(...names) {
    for (const name of names) await store.ack(await store.receive(name, { max: 100_000 }));
    await doBookkeeping(store);
  }
  return {
    store,
    db,
    publish,
    consume,
    /** Messages that are nominated and have no reference. */
    async garbage(count = 1, body?) {
      const ids = await publish('single', count, body);
      await consume('solo');
      return ids;
    },
    /** What the daemon does on each tick. */
    async pass() {
      const run = runOn(store);
      await rollUp(run);
      return { ...(await purgeAndAccount(run)), ...run.shortfall };
    },
    depths: () => store.context.db.read(readDepths).then(({ depths }) => depths),
    totals: () => db.query('SELECT total, last_log FROM spoolgc_refcount_totals ORDER BY message_id'),
    forgeNomination: (ids) => store.context.db.transaction((tx) => nominate(tx, ids.map(parseId))),
  };
}

/** The messages that each batch of a purge deleted. */
async function purgeByBatch(store, limits) {
  const sofar = [0];
  await purgeNominated(runOn(store, limits), ({ messages }) => sofar.push(messages));
  return sofar.slice(1).map((messages, index) => messages - sofar[index]);
}

describe.each(engines)('$name', (engine) => {
  describe('the logs', () => {
    test('writers append to the active log, and a fold takes only the log that it is given', async () => {
      const { store, publish, consume, depths, totals } = await setUp(engine);
      await publish('shared', 3);
      expect(await depths()).toEqual({ arrivals: 0, activeLog: 1, log1: 3, log2: 0, totals: 0, zeroSum: 0 });
      await swapLogs(runOn(store), 2);
      await consume('a');
      expect(await depths()).toEqual({ arrivals: 0, activeLog: 2, log1: 3, log2: 3, totals: 0, zeroSum: 0 });

      await fold(runOn(store), 1);
      expect(await depths()).toMatchObject({ log1: 0, log2: 3 });
      expect(await totals()).toEqual(Array(3).fill({ total: 2, last_log: 1 }));
      await fold(runOn(store), 2);
      expect(await totals()).toEqual(Array(3).fill({ total: 1, last_log: 2 }));
    });

    test('a zero total is promoted only once the other log has been folded', async () => {
      const { db, publish, consume, pass, totals } = await setUp(engine);
      const ids = await publish('shared');
      await pass();
      await consume('a', 'b');

      expect(await pass()).toEqual({ messages: 0, bytes: 0 });
      expect(await totals()).toEqual([{ total: 0, last_log: 2 }]);
      expect(await storedIds(db)).toEqual(ids);
      expect(await pass()).toEqual({ messages: 1, bytes: 5 });
      expect(await leftoverRows(db)).toEqual({});
    });

    test('changes that cancel out within a batch go to zero_sum without a total', async () => {
      const { store, db, publish, consume, totals } = await setUp(engine);
      const ids = await publish('shared', 2);
      await consume('a', 'b');

      expect(await fold(runOn(store), 1)).toEqual({ changes: 6, nominated: 2 });
      expect(await totals()).toEqual([]);
      expect(await nominatedIds(db)).toEqual(ids);
    });

    test('a release folded before its reference makes a negative total, which comes right', async () => {
      const { store, db, publish, consume, totals } = await setUp(engine);
      await publish('shared');
      await swapLogs(runOn(store), 2);
      await consume('a', 'b');
      await fold(runOn(store), 2);

      expect(await totals()).toEqual([{ total: -2, last_log: 2 }]);
      expect(await promote(runOn(store))).toBe(0);
      expect(await store.purge({ dryRun: true })).toMatchObject({ messages: 1 });
      expect(await store.purge()).toMatchObject({ messages: 1, complete: true });
      expect(await leftoverRows(db)).toEqual({});
    });

    test('a message with one holder skips the logs', async () => {
      const { store, db, publish, consume, depths } = await setUp(engine);
      await publish('single', 2);
      expect(await depths()).toMatchObject({ log1: 0, log2: 0, totals: 0, zeroSum: 0 });
      await consume('solo');
      expect(await depths()).toMatchObject({ log1: 0, log2: 0, totals: 0, zeroSum: 2 });

      expect(await purgeAndAccount(runOn(store))).toEqual({ messages: 2, bytes: 10 });
      expect(await leftoverRows(db)).toEqual({});
    });
  });

  describe('the guard', () => {
    test('a count that is too low loses no message', async () => {
      const { store, db, publish, consume, pass } = await setUp(engine);
      const [id] = await publish('shared');
      await pass();
      await store.context.db.transaction((tx) => appendToLog(tx, 1, -2, [parseId(id)]));
      expect(await countErrors(db)).toEqual({ [id]: -2 });

      expect(await store.purge({ dryRun: true })).toMatchObject({ messages: 0 });
      expect(await store.purge()).toMatchObject({ messages: 0, complete: true });
      await consume('a');
      expect(await store.purge()).toMatchObject({ messages: 0, complete: true });
      expect(await (await store.receive('b'))[0].text()).toBe('hello');
    });

    test('false, repeated and unknown nominations delete only what has no reference', async () => {
      const { store, db, publish, garbage, forgeNomination } = await setUp(engine);
      const free = await garbage();
      const kept = [...(await publish('shared')), ...(await publish('single'))];
      await forgeNomination([...kept, ...free, ...free, '0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71']);

      expect(await store.purge({ dryRun: true })).toMatchObject({ messages: 1, bytes: 5 });
      expect(await store.purge()).toMatchObject({ messages: 1, bytes: 5, complete: true });
      expect(await storedIds(db)).toEqual(kept);
      expect(await db.count('parts')).toBe(2);
      expect(await nominatedIds(db)).toEqual([]);
    });

    test('a message referenced again mid-purge survives, and goes when it is released', async () => {
      const { store, db, garbage } = await setUp(engine);
      const [, , last] = await garbage(3);

      const run = runOn(store, { rows: 1, afterBatch: () => store.hold(last, 'audit') });
      expect(await purgeNominated(run)).toMatchObject({ messages: 2 });
      expect(await (await store.get(last)).text()).toBe('hello');
      await store.release(last, 'audit');
      expect(await store.purge()).toMatchObject({ messages: 1 });
      expect(await leftoverRows(db)).toEqual({});
    });
  });

  describe('batches', () => {
    test('a purge deletes no more rows at once than its pace allows', async () => {
      const { store, garbage } = await setUp(engine);
      await garbage(10);
      expect(await purgeByBatch(store, { rows: 4 })).toEqual([4, 4, 2]);
    });

    test('a purge deletes no more bytes at once than its pace allows', async () => {
      const { store, garbage } = await setUp(engine);
      await garbage(7, Buffer.alloc(100));
      expect(await purgeByBatch(store, { bytes: 350 })).toEqual([3, 3, 1]);
    });

    test('a fold and a promotion write no more totals at once than their pace allows', async () => {
      const { store, db, publish, consume } = await setUp(engine);
      for (let n = 0; n < 5; n++) await publish('shared');
      const totals = [];
      const run = runOn(store, {
        rows: 2,
        afterBatch: async () => totals.push(await db.count('refcount_totals')),
      });
      await fold(run, 1);
      await consume('a', 'b');
      await fold(runOn(store), 1);
      await promote(run);
      expect(totals).toEqual([2, 4, 5, 3, 1, 0]);
    });

    test('a large message does not shrink the batches of false nominations behind it', async () => {
      const { store, publish, garbage, forgeNomination } = await setUp(engine);
      await garbage(1, Buffer.alloc(1_000));
      await forgeNomination(await publish('shared', 500));

      let batches = 0;
      const run = runOn(store, { rows: 400, bytes: 1_000, afterBatch: () => batches++ });
      expect(await purgeNominated(run)).toMatchObject({ messages: 1 });
      expect(batches).toBeLessThan(15);
    });

    test('a message larger than a batch goes in steps, unseen, and the next purge finishes it', async () => {
      const { store, db, publish, garbage } = await setUp(engine);
      const body = randomBytes(7 * FRAGMENT_BYTES);
      const [id] = await garbage(1, body);
      const [kept] = await publish('shared');

      const stop = new AbortController();
      const fragments = [];
      const run = runOn(store, {
        bytes: 2 * FRAGMENT_BYTES,
        signal: stop.signal,
        afterBatch: async () => fragments.push((await db.count('parts')) - 1) === 2 && stop.abort(),
      });
      expect(await purgeNominated(run)).toEqual({ messages: 0, bytes: 0 });
      expect(fragments).toEqual([5, 3]);
      expect(await store.get(id)).toBeUndefined();
      await expect(store.hold(id, 'audit')).rejects.toMatchObject({ code: 'MESSAGE_GONE' });

      expect(await store.purge({ dryRun: true })).toMatchObject({ messages: 1, bytes: body.length });
      expect(await store.purge()).toMatchObject({ messages: 1, bytes: body.length, complete: true });
      expect(await storedIds(db)).toEqual([kept]);
      expect(await db.count('parts')).toBe(1);
      expect((await store.report()).bytes).toMatchObject({ stored: 5, held: 5, collectable: 0 });
    });
  });

  describe('a manual purge', () => {
    test('leaves nothing beside a busy collector', async () => {
      const { db, publish, consume, store } = await setUp(engine);
      const other = await db.open();
      let isDone = false;
      const collecting = (async () => {
        while (!isDone) {
          const run = runOn(other, { rows: 40 });
          await rollUp(run);
          await purgeAndAccount(run);
        }
      })();
      try {
        for (let round = 0; round < 8; round++) {
          for (let n = 0; n < 5; n++) await publish(n % 2 ? 'single' : 'shared', 60);
          await consume('a', 'b', 'solo');
          expect(await store.purge()).toMatchObject({ complete: true });
          expect(await db.count('spool')).toBe(0);
        }
      } finally {
        isDone = true;
        await collecting;
      }
    });

    test('does nothing if its signal has already aborted', async () => {
      const { store, db, garbage } = await setUp(engine);
      const ids = await garbage(2);
      const result = await store.purge({ signal: AbortSignal.abort() });
      expect(result).toMatchObject({ messages: 0, complete: false, stoppedBy: 'aborted' });
      expect(await storedIds(db)).toEqual(ids);
    });

    test('stops after the current batch when its signal aborts, and the next does the rest', async () => {
      const { store, db, garbage } = await setUp(engine);
      await garbage(4_100);
      const stop = new AbortController();
      const progress = [];
      const onProgress = (figures) => progress.push(figures) && stop.abort();

      const result = await store.purge({ signal: stop.signal, onProgress });
      // The batches that were under way finish.
      expect(result.messages).toSatisfy((messages) => messages >= 1_000 && messages <= 4_000);
      expect(result).toMatchObject({ complete: false, stoppedBy: 'aborted' });
      expect(progress.at(-1)).toEqual({
        messages: result.messages,
        bytes: 5 * result.messages,
        nominated: 4_100,
      });
      expect(await store.purge()).toMatchObject({ messages: 4_100 - result.messages, complete: true });
      expect(await leftoverRows(db)).toEqual({});
    });

    test.each([{ signal: 'soon' }, { onProgress: true }, { dryrun: true }])(
      'refuses %o and deletes nothing',
      async (options) => {
        const { store, db, garbage } = await setUp(engine);
        const ids = await garbage();
        await expect(store.purge(options)).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
        expect(await storedIds(db)).toEqual(ids);
      },
    );
  });

  test('a dry run over a backlog of many pages gives the figures of the purge that follows', async () => {
    const { store, db, publish, consume, garbage, forgeNomination, depths } = await setUp(engine);
    // Zero totals, nominations and both logs each fill more than a page. Nominations overlap the others.
    const zeroTotals = await publish('shared', 20_500, 'z');
    await fold(runOn(store), 1);
    await consume('a', 'b');
    await fold(runOn(store), 1);
    const inLogs = await publish('shared', 20_500, 'll');
    await swapLogs(runOn(store), 2);
    await consume('a', 'b');
    const nominated = await garbage(17_000, 'nnn');
    await forgeNomination([...zeroTotals, ...inLogs].filter((_, index) => index % 4 === 0));
    await store.subscribe('leaver', { topic: 'left' });
    const abandoned = await publish('left', 2_500, 'aaaa');
    // In a caller's transaction, so that its references are left to the collector.
    const caller = await db.begin();
    await store.unsubscribe('leaver', { force: true, connection: caller.connection });
    await caller.commit();
    const held = [zeroTotals, inLogs, nominated, abandoned].flatMap((ids) => [ids[0], ids.at(-1)]);
    for (const id of held) await store.hold(id, 'audit');

    const before = await depths();
    const expected = {
      messages: 60_492,
      bytes: 20_498 + 20_498 * 2 + 16_998 * 3 + 2_498 * 4,
      complete: true,
    };
    expect(await store.purge({ dryRun: true })).toMatchObject(expected);
    expect(await depths()).toEqual(before);
    expect(await store.purge()).toMatchObject(expected);
    expect(await storedIds(db)).toEqual(held);
  });
});

describe.each([mysql, postgres])("$name, beside a caller's open transaction", (engine) => {
  test('an acknowledgement that commits late is collected by the passes after it', async () => {
    const { store, db, publish, consume, pass, depths } = await setUp(engine);
    await publish('shared');
    await consume('a');
    const deliveries = await store.receive('b');
    const caller = await db.begin();
    await store.ack(deliveries, { connection: caller.connection });
    expect(await pass()).toEqual({ messages: 0, bytes: 0 });
    await caller.commit();

    expect(await countErrors(db)).toEqual({});
    expect(await pass()).toEqual({ messages: 0, bytes: 0 });
    expect(await depths()).toMatchObject({ log1: 0, log2: 0, totals: 1 });
    expect(await pass()).toEqual({ messages: 1, bytes: 5 });
    expect(await leftoverRows(db)).toEqual({});
  });

  test('passes go on around an open publish, whose message is then delivered', async () => {
    const { store, db, publish, consume, pass } = await setUp(engine);
    await publish('shared');
    const caller = await db.begin();
    const { id } = await store.publish('shared', { body: 'late' }, { connection: caller.connection });
    await consume('a', 'b');
    expect(await pass()).toEqual({ messages: 1, bytes: 5 });
    for (let n = 0; n < 3; n++) {
      await publish('shared');
      await consume('a', 'b');
      expect(await pass()).toEqual({ messages: 1, bytes: 5 });
    }
    expect(await store.purge()).toMatchObject({ messages: 0, complete: true });
    await caller.commit();

    expect(await store.purge()).toMatchObject({ messages: 0, complete: true });
    const deliveries = await store.receive('a');
    expect([deliveries[0].id, await deliveries[0].text()]).toEqual([id, 'late']);
    await store.ack(deliveries);
    await consume('b');
    expect(await store.purge()).toMatchObject({ messages: 1 });
    expect(await leftoverRows(db)).toEqual({});
  });

  test.each([true, false])(
    'a delivery that reaches a removed subscription goes only if that was forced (%s)',
    async (force) => {
      const { store, db, pass } = await setUp(engine);
      const caller = await db.begin();
      await store.unsubscribe('solo', { force, connection: caller.connection });
      const { id } = await store.publish('single', { body: 'late' });
      await caller.commit();

      expect(await store.purge({ dryRun: true })).toMatchObject({ messages: Number(force) });
      expect(await pass()).toMatchObject({ messages: Number(force) });
      expect(await store.release(id, 'spoolgc:set-aside')).toBe(!force);
      await store.purge();
      expect(await leftoverRows(db)).toEqual({});
    },
  );

  test('a locked message stays nominated, and purge says that it is incomplete and why', async () => {
    const { store, db, garbage } = await setUp(engine);
    const [, locked] = await garbage(3);
    const caller = await db.begin();
    await store.hold(locked, 'audit', { connection: caller.connection });

    expect(await store.purge()).toMatchObject({
      messages: 2,
      complete: false,
      stoppedBy: 'locked',
      reason: expect.stringContaining('Another transaction has locked'),
    });
    expect(await nominatedIds(db)).toEqual([locked]);
    await caller.rollback();
    expect(await store.purge()).toMatchObject({ messages: 1, complete: true });
    expect(await leftoverRows(db)).toEqual({});
  });

  test.each([
    { end: 'commit', survives: true },
    { end: 'rollback', survives: false },
  ])('a purge that waits for a hold follows its $end', async ({ end, survives }) => {
    const { store, db, garbage } = await setUp(engine);
    const [id] = await garbage(2);
    const caller = await db.begin();
    await store.hold(id, 'audit', { connection: caller.connection });

    let ended;
    const result = await store.purge({ onProgress: () => (ended ??= caller[end]()) });
    await ended;
    expect(result).toMatchObject({ messages: survives ? 1 : 2, complete: true });
    expect(await storedIds(db)).toEqual(survives ? [id] : []);
    expect(await nominatedIds(db)).toEqual([]);
  });

  test.each(['refcount_log_1', 'refcount_totals', 'zero_sum'])(
    'a manual purge waits for rows of %s that another collector has locked',
    async (table) => {
      const { store, db, publish, consume } = await setUp(engine);
      await publish('shared', 3);
      await fold(runOn(store), 1);
      await consume('a', 'b');
      if (table !== 'refcount_log_1') await fold(runOn(store), 1);
      if (table === 'zero_sum') await promote(runOn(store));
      const other = await db.begin({ isolation: 'READ COMMITTED' });
      await other.query(`SELECT * FROM spoolgc_${table} FOR UPDATE`);

      const run = runOn(store, { waitsForLocks: true, afterBatch: () => other.rollback() });
      expect(await collectAll(run)).toMatchObject({ messages: 3 });
      expect(run.shortfall).toBeUndefined();
    },
  );
});

test('sqlite: a publish left open delays a pass, which then keeps its message', async () => {
  const { store, db, garbage, pass } = await setUp(sqlite);
  await garbage();
  const caller = await db.begin();
  const { id } = await store.publish('shared', { body: 'late' }, { connection: caller.connection });

  const passing = pass();
  expect(await store.purge({ dryRun: true })).toMatchObject({ messages: 1 });
  await caller.commit();
  expect(await passing).toEqual({ messages: 1, bytes: 5 });
  expect(await storedIds(db)).toEqual([id]);
});

test.each(engines)('$name: of totals that fall alike, only those that reach zero go', async (engine) => {
  const { store, db } = await freshStore(engine);
  for (const name of ['a', 'b']) await store.subscribe(name, { topic: 't' });
  const [held] = await store.publishMany('t', [{ body: 'held' }, { body: 'free' }]);
  await store.hold(held.id, 'audit');
  await store.purge();
  for (const name of ['a', 'b']) await store.ack(await store.receive(name, { max: 2 }));

  expect(await store.purge()).toMatchObject({ messages: 1 });
  expect(await db.query('SELECT total FROM spoolgc_refcount_totals')).toEqual([{ total: 1 }]);
});
