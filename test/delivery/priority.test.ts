import { describe, expect, test } from 'vitest';
import { textsOf } from '../support/consume.js';
import { engines, freshStore, sqlite } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';

async function backlog(engine) {
  const { store, db } = await freshStore(engine);
  await store.topic('mail', { retention: { age: '1h' }, tracking: { for: '1h' } });
  await store.subscribe('sender', { topic: 'mail', retry: { attempts: 2, delay: 0 } });
  await store.publishMany(
    'mail',
    Array.from({ length: 50 }, () => ({ body: 'plain' })),
  );
  const next = async (body) => {
    const [delivery] = await store.receive('sender');
    expect(await delivery.text()).toBe(body);
    return delivery;
  };
  async function drain() {
    await store.drop('sender', { all: true, force: true });
    await store.topic('mail', { retention: null });
    await store.purge();
    expect([await leftoverRows(db), (await store.check()).findings]).toEqual([{}, []]);
  }
  return { store, db, next, drain };
}

describe.each(engines)('$name', (engine) => {
  test('urgent messages come first, the highest first, and a key keeps its order', async () => {
    const { store, db, next, drain } = await backlog(engine);
    const caller = await db.begin();
    await store.publishMany(
      'mail',
      [
        { body: 'low', priority: 1 },
        { body: 'high', priority: 9 },
      ],
      { connection: caller.connection },
    );
    await caller.commit();
    await store.publishMany('mail', [
      { body: 'later', priority: 9, delay: '1h' },
      { body: 'first of key', priority: 2, orderingKey: 'k' },
      { body: 'second of key', priority: 8, orderingKey: 'k' },
      { body: 'high too', priority: 9 },
    ]);
    const batch = await store.receive('sender', { max: 6 });
    expect(await textsOf(batch)).toEqual(['high', 'high too', 'first of key', 'low', 'plain', 'plain']);
    expect(batch.map(({ priority }) => priority)).toEqual([9, 9, 2, 1, undefined, undefined]);
    await store.ack(batch);
    const receiver = await db.begin();
    const [inTransaction] = await store.receive('sender', { connection: receiver.connection });
    expect(inTransaction.priority).toBe(8);
    await store.ack(inTransaction, { connection: receiver.connection });
    await receiver.commit();
    await next('plain');
    await drain();
  });

  test('a message keeps its priority through a retry, a lost lease, a resume and a replay', async () => {
    const { store, next, drain } = await backlog(engine);
    const { id } = await store.publish('mail', { body: 'urgent', priority: 5 });
    await store.giveBack(await next('urgent'));
    await store.nack(await next('urgent'));
    await store.nack(await next('urgent'));
    await next('plain');
    await store.resume({ all: true });
    await store.giveBack(await next('urgent'));
    await store.receive('sender', { lease: 1 });
    await new Promise((resolve) => setTimeout(resolve, 5));
    await store.ack(await next('urgent'));
    await store.replay('sender', { id, force: true });
    await next('urgent');
    await store.subscribe('late', { topic: 'mail', from: 'retained' });
    expect(await store.receive('late')).toMatchObject([{ id }]);
    await store.unsubscribe('late', { force: true });
    await drain();
  });
});

test.each([-1, 10, 1.5, '9'])('the priority %j is refused', async (priority) => {
  const { store } = await freshStore(sqlite);
  await expect(store.publish('mail', { priority })).rejects.toThrow('from 0 to 9');
});

test('urgent messages that have expired do not let the backlog pass a live one', async () => {
  const { store, next } = await backlog(sqlite);
  await store.publishMany('mail', [
    ...Array.from({ length: 1_100 }, () => ({ priority: 9, ttl: 1 })),
    { body: 'urgent', priority: 5 },
  ]);
  await new Promise((resolve) => setTimeout(resolve, 5));
  await next('urgent');
});
