import { describe, expect, test } from 'vitest';
import { engines, freshStore } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';

describe.each(engines)('$name', (engine) => {
  /** Three retained messages. Lapsed references remain to the first two, and a hold keeps the third. */
  async function retainedBesideLapsed() {
    const { store, db } = await freshStore(engine);
    await store.topic('t', { retention: { age: '7d' } });
    await store.subscribe('removed', { topic: 't' });
    const [, ended, held] = await store.publishMany('t', [{ body: 'a' }, { body: 'b' }, { body: 'c' }]);
    await store.hold(ended.id, 'audit', { for: '1h' });
    for (const table of ['refs', 'deadlines']) {
      await db.query(`UPDATE spoolgc_${table} SET expires_at = expires_at - 7200000`);
    }
    await store.hold(held.id, 'audit');
    // In a caller's transaction it leaves the references to the collector.
    const caller = await db.begin();
    await store.unsubscribe('removed', { force: true }, { connection: caller.connection });
    await caller.commit();
    return { store, held };
  }

  test('what drop says becomes free is what the next purge deletes', async () => {
    const { store, held } = await retainedBesideLapsed();
    const freed = { messages: 2, bytes: 2 };
    expect(await store.drop('retention:t', { all: true })).toMatchObject({ freed });
    expect(await store.drop('retention:t', { all: true, force: true })).toMatchObject({ freed });
    expect(await store.purge()).toMatchObject(freed);
    expect(await store.get(held.id)).toBeDefined();
  });

  test('a deadline that has outlived its reference goes once it is due', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('s', { topic: 't' });
    await store.publish('t', { body: 'a', ttl: '1h' });
    const delivery = await store.receive('s');
    // The acknowledgement looks for the deadline that the delivery had when it was leased.
    for (const table of ['refs', 'deadlines']) await db.query(`UPDATE spoolgc_${table} SET expires_at = 1`);
    await store.ack(delivery);

    expect(await store.purge()).toMatchObject({ messages: 1, complete: true });
    expect(await leftoverRows(db)).toEqual({});
  });

  test('an ended hold or a removed subscription saves no message from the size mark', async () => {
    const { store, held } = await retainedBesideLapsed();
    await store.configure({ sizeMark: 1 });
    expect((await store.runJob('size-mark')).figures).toEqual({ released: 2 });
    expect(await store.purge()).toMatchObject({ messages: 2 });
    expect(await store.get(held.id)).toBeDefined();
  });
});
