import { randomBytes } from 'node:crypto';
import { Readable } from 'node:stream';
import { describe, expect, test } from 'vitest';
import { engines, freshStore } from './support/engines.js';
import { leftoverRows } from './support/leftovers.js';

describe.each(engines)('$name', (engine) => {
  test('a message is stored once, and goes when its last subscriber lets go', async () => {
    const { store, db } = await freshStore(engine);
    for (const name of ['a', 'b', 'c']) await store.subscribe(name, { topic: 'orders' });
    const pdf = randomBytes(600_000);
    const { id, subscriptions } = await store.publish('orders', {
      body: 'héllo',
      properties: { region: 'eu' },
      parts: [{ name: 'invoice.pdf', contentType: 'application/pdf', data: pdf }],
    });
    expect(subscriptions).toEqual(['a', 'b', 'c']);
    expect(await db.count('spool')).toBe(1);
    expect(await db.count('parts')).toBe(4);

    for (const name of ['a', 'b', 'c']) {
      expect(await store.purge()).toMatchObject({ messages: 0, complete: true });
      const [delivery] = await store.receive(name);
      expect(delivery).toMatchObject({ id, topic: 'orders', properties: { region: 'eu' }, attempt: 1 });
      expect(await delivery.text()).toBe('héllo');
      expect((await delivery.part('invoice.pdf').bytes()).equals(pdf)).toBe(true);
      expect(await store.ack(delivery)).toEqual({ acknowledged: 1 });
    }

    expect((await store.report()).messages).toEqual({ stored: 1, held: 0, collectable: 1 });
    expect(await store.purge({ dryRun: true })).toMatchObject({ messages: 1, bytes: 600_006 });
    expect(await store.purge()).toMatchObject({ messages: 1, bytes: 600_006, complete: true });
    expect(await store.get(id)).toBeUndefined();
    expect(await leftoverRows(db)).toEqual({});
  });

  test("a hold in the caller's transaction keeps a large streamed message", async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('a', { topic: 't' });
    const body = randomBytes(20_000_000);
    const { id } = await store.publish('t', {
      body: Readable.from([body]),
      orderingKey: 'k',
      ttl: '1h',
      idempotencyKey: 'i',
    });
    const caller = await db.begin();
    await store.hold(id, 'audit', { connection: caller.connection });
    await caller.commit();
    await store.ack(await store.receive('a'));

    expect(await store.purge()).toMatchObject({ messages: 0 });
    expect((await (await store.get(id)).bytes()).equals(body)).toBe(true);
    expect(await store.release(id, 'audit')).toBe(true);
    expect(await store.purge()).toMatchObject({ messages: 1, bytes: body.length, complete: true });
    await expect(store.hold(id, 'audit')).rejects.toMatchObject({ code: 'MESSAGE_GONE' });
    expect(await db.count('parts')).toBe(0);
  });
});
