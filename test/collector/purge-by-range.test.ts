import { describe, expect, test } from 'vitest';
import { deleteRange } from '../../src/collector/delete-range.js';
import { fold } from '../../src/collector/fold.js';
import { Tally } from '../../src/collector/tally.js';
import { HIGHEST_ID, LOWEST_ID, newId } from '../../src/core/ids.js';
import { pack } from '../../src/store/ledger/packed.js';
import { countErrors, nominatedIds, runOn, storedIds } from '../support/collecting.js';
import { consumeAll, doBookkeeping } from '../support/consume.js';
import { engines, freshStore, mysql, postgres } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';

const many = (count) => Array(count).fill({ body: 'x' });

async function subscribed(engine) {
  const fresh = await freshStore(engine);
  await fresh.store.subscribe('a', { topic: 't' });
  await fresh.store.subscribe('other', { topic: 'u' });
  return fresh;
}

describe.each(engines)('$name', (engine) => {
  test('a held message in the middle of dense garbage stays, whether it was nominated or not', async () => {
    const { store, db } = await subscribed(engine);
    const first = await store.publishMany('t', many(200));
    await consumeAll(store, 'a');
    await store.hold(first[100].id, 'audit');
    expect(await store.purge()).toMatchObject({ messages: 199, bytes: 199, complete: true });

    await store.publishMany('t', many(100));
    const { id } = await store.publish('u', { body: 'in between' });
    await store.publishMany('t', many(100));
    await consumeAll(store, 'a');
    expect(await store.purge()).toMatchObject({ messages: 200, complete: true });
    expect(await storedIds(db)).toEqual([first[100].id, id]);
    expect(await db.count('parts')).toBe(2);
  });

  test('a backlog published and acknowledged in batches of other sizes drains exactly', async () => {
    const { store, db } = await subscribed(engine);
    await store.subscribe('b', { topic: 't' });
    for (let n = 0; n < 9; n++) await store.publishMany('t', many(1_300));
    await consumeAll(store, 'a', 700);
    await store.ack(await store.receive('b', { max: 9_001 }));
    expect(await store.purge()).toMatchObject({ messages: 9_001, bytes: 9_001, complete: true });
    expect(await countErrors(db)).toEqual({});
    await consumeAll(store, 'b');
    expect(await store.purge()).toMatchObject({ messages: 2_699, complete: true });
    expect(await leftoverRows(db)).toEqual({});
  });

  test('releases of the same messages are folded together, though the first fills the batch', async () => {
    const { store, db } = await subscribed(engine);
    await store.subscribe('b', { topic: 't' });
    await store.publishMany('t', many(100));
    await store.purge();
    for (const name of ['a', 'b']) await store.ack(await store.receive(name, { max: 100 }));
    let batches = 0;
    await fold(runOn(store, { rows: 100, afterBatch: () => batches++ }), 1, {
      promotes: true,
    });
    expect(batches).toBe(1);
    expect(await nominatedIds(db)).toEqual(await storedIds(db));
    expect(await countErrors(db)).toEqual({});
  });

  test('subscriptions in one process share a cached message, and none can change it for the others', async () => {
    const { store } = await subscribed(engine);
    await store.subscribe('b', { topic: 't' });
    await store.publish('t', { body: 'shared', properties: { n: 1 } });
    const [[a], [b]] = await Promise.all([store.receive('a'), store.receive('b')]);
    expect(store.context.cache).toMatchObject({ hits: 1, misses: 1 });
    (await a.bytes()).fill(0);
    for await (const chunk of a.stream()) chunk.fill(0);
    a.properties.n = 2;
    expect([await b.text(), b.properties]).toEqual(['shared', { n: 1 }]);

    await store.publishMany('t', Array(300).fill({ body: Buffer.alloc(100_000) }));
    await store.receive('a', { max: 300 });
    expect(store.context.cache.bytes).toBeLessThanOrEqual(10_000_000);
  });
});

describe.each([mysql, postgres])('$name', (engine) => {
  test('a long list of keys that is most of the table waits for no open publish', async () => {
    const { store, db } = await subscribed(engine);
    await store.subscribe('b', { topic: 't' });
    await store.subscribe('another', { topic: 'u' });
    const open = await db.begin();
    for (let n = 0; n < 5; n++) {
      await store.publishMany('t', many(100));
      // Large, so that it is written to the spool before the commit.
      await store.publish('u', { body: Buffer.alloc(300_000) }, { connection: open.connection });
      await store.publish('u', { body: 'in between' });
    }
    await store.purge();
    for (const name of ['a', 'b']) await consumeAll(store, name);
    await db.query(
      `ANALYZE ${engine === mysql ? 'TABLE' : ''} spoolgc_spool, spoolgc_parts, spoolgc_refcount_totals`,
    );

    expect(await store.purge()).toMatchObject({ messages: 500, bytes: 500, complete: true });
    await open.commit();
    await doBookkeeping(store);
    expect([await db.count('spool'), await db.count('parts')]).toEqual([10, 15]);
    expect(await countErrors(db)).toEqual({});
  });

  test('open publishes inside a range and right after it neither stop the purge nor lose their messages', async () => {
    const { store, db } = await subscribed(engine);
    const [inside, after] = [await db.begin(), await db.begin()];
    await store.publishMany('t', many(100));
    // Large, so that they are written to the spool before the commit.
    const parts = [{ name: 'large', data: Buffer.alloc(300_000) }];
    await store.publish('u', { body: 'inside', parts }, { connection: inside.connection });
    await store.publishMany('t', many(100));
    await store.publish('u', { body: 'after', parts }, { connection: after.connection });
    await consumeAll(store, 'a');

    expect(await store.purge()).toMatchObject({ messages: 200, complete: true });
    await Promise.all([inside.commit(), after.commit()]);
    expect(await consumeAll(store, 'other')).toEqual(['inside', 'after']);
  });

  test('a publish that commits into a range after the guard undoes the whole batch', async () => {
    const { store, db } = await subscribed(engine);
    await store.publishMany('t', many(1));
    // Its id is taken now, and its stream keeps it from the database until the guard has run.
    let flow;
    const gate = new Promise((resolve) => (flow = resolve));
    const late = store.publish('u', {
      body: (async function* () {
        yield await gate;
      })(),
    });
    await store.publishMany('t', many(1));
    await consumeAll(store, 'a');

    let attempts = 0;
    const deleted = await store.context.db.transaction((tx) => {
      attempts++;
      const change = tx.change.bind(tx);
      tx.change = function* (statement) {
        flow('late');
        yield late;
        return yield* change(statement);
      };
      return deleteRange(tx, { lowest: LOWEST_ID, highest: HIGHEST_ID }, { rows: 10, bytes: 1e6 });
    });
    expect({ attempts, deleted }).toEqual({ attempts: 2, deleted: undefined });
    expect(await db.count('parts')).toBe(3);
    expect(await consumeAll(store, 'other')).toEqual(['late']);
  });
});

test('the tally sums packed ids as a Map would', () => {
  const ids = [LOWEST_ID, ...Array.from({ length: 3_000 }, newId), HIGHEST_ID];
  const rows = [
    [ids.filter((_, n) => n % 3 === 1), 1],
    [ids.filter((_, n) => n % 3 !== 1), 1],
    [ids, 2],
    [ids.slice(1_000), -1],
    [ids.slice(0, 2_000), -2],
  ] as const;
  const tally = new Tally(10_000);
  const expected = new Map();
  for (const [listed, delta] of rows) {
    // Off the alignment of words, as a driver's buffer may be.
    tally.add(Buffer.concat([Buffer.alloc(1), pack(listed)]).subarray(1), delta);
    for (const id of listed) expected.set(id, (expected.get(id) ?? 0) + delta);
  }
  const sums = ids.toSorted().map((id) => [id, expected.get(id)]);
  expect(tally.changed()).toEqual(sums.filter(([, sum]) => sum !== 0));
  expect(tally.cancelled()).toEqual(pack(ids.slice(1_000, 2_000).toSorted()));
  expect(tally.open).toBe(ids.length - 1_000);
});
