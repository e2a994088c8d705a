import { randomBytes } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { parseId } from '../../src/core/ids.js';
import { nominate } from '../../src/store/ledger/logs.js';
import { engines, freshStore, mysql, postgres, sqlite } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';

const SCAN = randomBytes(700_000);
const withScan = (body = 'first') => ({
  body,
  parts: [{ name: 'scan', contentType: 'image/png', data: SCAN }],
});
const forward = (message, body = 'next') => ({ body, parts: [{ name: 'scan', data: message.part('scan') }] });
const storedBytes = async (store) => (await store.report()).bytes.stored;

/** A store with one delivery of a message that has a large part. */
async function hub(engine) {
  const { store, db } = await freshStore(engine);
  for (const name of ['in', 'a', 'b']) await store.subscribe(name, { topic: name });
  await store.publish('in', withScan());
  const [first] = await store.receive('in');
  return { store, db, first };
}

async function expectScan(message) {
  expect((await message.part('scan').bytes()).equals(SCAN)).toBe(true);
}

/** A purge, which must delete what its dry run said. */
async function purge(store) {
  const { messages, bytes } = await store.purge({ dryRun: true });
  expect(await store.purge()).toMatchObject({ messages, bytes, complete: true });
  expect((await store.check()).findings).toEqual([]);
  return { messages, bytes };
}

async function expectDrained(store, db) {
  for (const name of ['in', 'a', 'b']) await store.drop(name, { all: true, force: true });
  await purge(store);
  expect(await leftoverRows(db)).toEqual({});
  expect([await db.count('shares'), await db.count('detached_parts')]).toEqual([0, 0]);
}

describe.each(engines)('$name', (engine) => {
  test('a repeated forward is a duplicate, even after its source is purged', async () => {
    const { store, db, first } = await hub(engine);
    const once = { ...forward(first), idempotencyKey: 'once' };
    const { id } = await store.publish('a', once);
    await store.ack(first);
    await store.purge();
    expect(await store.publish('a', once)).toMatchObject({ id, duplicate: true });
    const { connection, commit } = await db.begin();
    expect(await store.publish('a', once, { connection })).toMatchObject({ id, duplicate: true });
    await commit();
    await expectDrained(store, db);
  });

  test('a forwarded part is stored once, outlives the rest of its message, and goes with its last', async () => {
    const { store, db, first } = await hub(engine);
    await store.publish('a', { ...forward(first), delay: 1, orderingKey: 'k' });
    expect(await storedBytes(store)).toBe(SCAN.length + 9);
    const [{ id: next }] = (await store.list({ topic: 'a' })).messages;
    expect((await store.why(first.id)).sharedParts).toMatchObject([{ name: 'scan', sharedWith: [next] }]);
    expect(await store.why(next)).toMatchObject({
      holders: [{ name: 'a' }],
      sharedParts: [{ size: SCAN.length, sharedWith: [first.id], more: 0 }],
    });
    await store.ack(first);
    expect(await purge(store)).toEqual({ messages: 1, bytes: 5 });
    expect(await store.get(first.id)).toBeUndefined();
    expect(await db.count('parts')).toBe(4);

    const [second] = await store.receive('a');
    expect([second.size, second.part('scan').contentType]).toEqual([SCAN.length + 4, 'image/png']);
    const { id } = await store.publish('b', {
      body: second.part('scan'),
      parts: second.parts.slice(1),
      orderingKey: 'k',
    });
    await store.ack(second);
    expect(await purge(store)).toEqual({ messages: 1, bytes: 4 });
    await store.context.db.transaction((tx) => nominate(tx, [parseId(first.id), parseId(id)]));
    expect(await purge(store)).toEqual({ messages: 0, bytes: 0 });

    const [third] = await store.receive('b');
    await expectScan(third);
    expect((await third.bytes()).equals(SCAN)).toBe(true);
    expect((await store.list()).messages).toMatchObject([{ size: 2 * SCAN.length, references: 1 }]);
    await store.ack(third);
    expect(await purge(store)).toEqual({ messages: 1, bytes: SCAN.length });
    await expectDrained(store, db);
  });

  test('exclusive bytes are what dropping a holder frees', async () => {
    const { store, db, first } = await hub(engine);
    await store.publishMany('a', [forward(first), forward(first)]);
    await store.publish('b', forward(first));
    for (const [name, freed] of [
      ['in', 5],
      ['b', 4],
      ['a', SCAN.length + 8],
    ]) {
      const { holders } = await store.report({ exact: true });
      expect(holders.find((holder) => holder.name === name).exclusiveBytes).toBe(freed);
      expect((await store.drop(name, { all: true })).freed.bytes).toBe(freed);
      expect((await store.drop(name, { all: true, force: true })).freed.bytes).toBe(freed);
      expect((await purge(store)).bytes).toBe(freed);
    }
    await expectDrained(store, db);
  });

  test("in a caller's transaction a share commits or rolls back, and a duplicate takes none", async () => {
    const { store, db, first } = await hub(engine);
    const undone = await db.begin();
    await store.publish('a', forward(first), { connection: undone.connection });
    await undone.rollback();
    const { connection, commit } = await db.begin();
    const once = { ...forward(first), idempotencyKey: 'once' };
    const large = { ...forward(first), body: randomBytes(300_000) };
    await store.publishMany('a', [once, once, large], { connection });
    await store.ack(first, { connection });
    await commit();
    expect(await purge(store)).toEqual({ messages: 1, bytes: 5 });
    expect([await db.count('shares'), await storedBytes(store)]).toEqual([2, SCAN.length + 300_004]);

    const worker = store.work(
      'a',
      (delivery, { connection }) => store.publish('b', forward(delivery), { connection }),
      { transactional: true },
    );
    await expect.poll(async () => (await store.list({ topic: 'b' })).messages.length).toBe(2);
    await worker.stop();
    await purge(store);
    expect(await storedBytes(store)).toBe(SCAN.length + 8);
    await expectScan((await store.receive('b'))[0]);
    await expectDrained(store, db);
  });

  test('a part of a purged message fails with MESSAGE_GONE, and a race with the purge ends one way or the other', async () => {
    const { store, db, first } = await hub(engine);
    await store.ack(first);
    await store.purge();
    await expect(store.publish('a', forward(first))).rejects.toMatchObject({ code: 'MESSAGE_GONE' });
    const caller = await db.begin();
    await expect(async () =>
      store.publish('a', forward(first), { connection: caller.connection }),
    ).rejects.toMatchObject({ code: 'MESSAGE_GONE' });
    await caller.commit();

    const other = await db.open();
    for (let round = 0; round < 8; round++) {
      await store.publish('in', withScan());
      const [source] = await store.receive('in');
      await store.ack(source);
      const later = new Promise((resolve) => setTimeout(resolve, 2 * round));
      const [, published] = await Promise.allSettled([
        other.purge(),
        later.then(() => store.publish('a', forward(source))),
      ]);
      if (published.status === 'rejected') expect(published.reason.code).toBe('MESSAGE_GONE');
      else await expectScan(await store.get(published.value.id));
    }
    await expectDrained(store, db);
  });

  test('a purge by range spares a shared part among dense garbage, and deletes a large one in steps', async () => {
    const { store, db } = await freshStore(engine);
    for (const name of ['in', 'a', 'b']) await store.subscribe(name, { topic: name });
    const small = Array.from({ length: 100 }, () => ({ body: 'x' }));
    const large = randomBytes(9_000_000);
    const published = await store.publishMany('in', [...small, { body: large }, ...small]);
    await store.publish('a', { body: (await store.get(published[100].id)).part('body') });
    await store.drop('in', { all: true, force: true });
    expect(await purge(store)).toEqual({ messages: 201, bytes: 200 });
    expect((await (await store.receive('a'))[0].bytes()).equals(large)).toBe(true);
    await expectDrained(store, db);
  });

  test('check finds each missing row of the sharing, and a repair makes the store drain', async () => {
    const { store, db, first } = await hub(engine);
    const { id } = await store.publish('a', forward(first));
    await store.ack(first);
    await store.purge();
    for (const damage of ['spoolgc_shares', 'spoolgc_detached_parts', 'spoolgc_refs WHERE holder_id < 0']) {
      await db.query(`DELETE FROM ${damage}`);
      expect((await store.check()).findings.map(({ kind }) => kind)).toContain('unprotected-part');
      expect((await store.check({ repair: true })).ok).toBe(true);
      expect(await purge(store)).toEqual({ messages: 0, bytes: 0 });
      await expectScan(await store.get(id));
    }
    await db.query('DELETE FROM spoolgc_parts WHERE fragment_no = 1');
    expect((await store.check()).findings).toMatchObject([{ kind: 'missing-part', ids: [id] }]);

    // As a collector that knows nothing of shares would leave it.
    await store.drop('a', { all: true, force: true });
    await db.query('DELETE FROM spoolgc_zero_sum');
    await db.query('DELETE FROM spoolgc_spool');
    await db.query('DELETE FROM spoolgc_parts WHERE part_no = 0');
    expect((await store.check({ repair: true })).findings.map(({ kind }) => kind)).toContain('leaked-part');
    await expectDrained(store, db);
  });

  test('a copy of the store shares too, and a part from another store is copied', async () => {
    const { store, first } = await hub(engine);
    const { id } = await store.publish('a', forward(first));
    await store.ack(first);
    await store.purge();
    const db = await sqlite.create();
    await store.copyTo(db.address);
    const copy = await db.open();
    await expectScan(await copy.get(id));
    await copy.publish('b', forward(await store.get(id)));
    expect(await storedBytes(copy)).toBe(2 * SCAN.length + 8);
    await expectDrained(copy, db);
  });
});

test.each([mysql, postgres])(
  '$name: open forwards of one part wait neither for each other nor for a purge',
  async (engine) => {
    const { store, db, first } = await hub(engine);
    const callers = [await db.begin(), await db.begin({ isolation: 'REPEATABLE READ' })];
    // On Galera a forward changes its source's row, so a second one does wait.
    for (const { connection } of callers.slice(Number(store.context.db.isCluster)))
      await store.publish('a', forward(first), { connection });
    await store.ack(first);
    await store.runJob('rollup');
    await store.runJob('purge');
    await callers[0].rollback();
    await callers[1].commit();
    expect(await purge(store)).toEqual({ messages: 1, bytes: 5 });
    await expectScan((await store.receive('a'))[0]);
    await expectDrained(store, db);
  },
);

test('a part is forwarded at every level, from db.transaction, and past a message type', async () => {
  const { store, db, first } = await hub(sqlite);
  const seen = [];
  const worker = store.work(
    'a',
    async (delivery) => void seen.push((await delivery.part('scan').bytes()).equals(SCAN)),
  );
  const levels = ['assured', 'reliable-persistent', 'express', 'best-effort'];
  for (const [index, reliability] of levels.entries()) {
    await store.publish('a', { ...forward(first), reliability });
    await expect.poll(() => seen.length).toBe(index + 1);
  }
  await worker.stop();
  expect(seen).toEqual(levels.map(() => true));

  const json = JSON.stringify({ text: 'x'.repeat(100_000) });
  const source = await store.get(
    (await store.publish('in', { body: json, parts: [{ name: 'note', data: 'small' }] })).id,
  );
  await store.broker.messageType('Document', { schema: { type: 'object' } });
  await store.topic('b', { messageType: 'Document' });
  const before = await storedBytes(store);
  const { connection, commit } = await db.begin();
  const { id } = store.publishSync(
    'b',
    { body: source.part('body'), parts: [source.part('note')] },
    { connection },
  );
  await commit();
  await store.publish('b', { body: source.part('body'), parts: [source.part('note')] });
  expect(await storedBytes(store)).toBe(before + 'small'.length);
  expect(await (await store.get(id)).part('note').text()).toBe('small');
  await expect(store.publish('b', { body: first.part('scan') })).rejects.toMatchObject({
    code: 'INVALID_MESSAGE',
  });
  await expectDrained(store, db);
});

test.each([mysql, postgres])(
  '$name: forwards that wait for an open hold block no other publisher',
  async (engine) => {
    const { store, db, first } = await hub(engine);
    const holding = await db.begin();
    await store.hold(first.id, 'dispute', { connection: holding.connection });
    const waiting = Promise.all(Array.from({ length: 20 }, () => store.publish('a', forward(first))));
    for (let round = 0; round < 3; round++) await store.publish('b', { body: 'plain' });
    await holding.rollback();
    expect(await waiting).toHaveLength(20);

    const forwarding = await db.begin();
    await store.publish('a', forward(first), { connection: forwarding.connection });
    const beside = store.publish('a', forward(first));
    if (!store.context.db.isCluster) await beside;
    await forwarding.commit();
    await expectScan(await store.get((await beside).id));
    await expectDrained(store, db);
  },
);

test('a forward is refused if its topic becomes best-effort while its body is read', async () => {
  const { store, first } = await hub(sqlite);
  async function* body() {
    await store.topic('a', { reliability: 'best-effort' });
    yield 'next';
  }
  await expect(store.publish('a', forward(first, body()))).rejects.toMatchObject({
    code: 'RELIABILITY_REFUSED',
  });
});
