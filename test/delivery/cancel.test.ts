import { describe, expect, test } from 'vitest';
import { consumeAll } from '../support/consume.js';
import { engines, freshStore } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';

const outcomesOf = ({ subscriptions }) =>
  Object.fromEntries(subscriptions.map((one) => [one.name, one.outcome]));

describe.each(engines)('$name', (engine) => {
  async function subscribed(...names: string[]) {
    const fresh = await freshStore(engine);
    for (const name of names) await fresh.store.subscribe(name, { topic: 't', retry: { delay: 0 } });
    return fresh;
  }

  test('it says who had the message already, and a running head keeps its key', async () => {
    const { store, db } = await subscribed('done', 'busy', 'first', 'idle');
    await store.subscribe('choosy', { topic: 't', filter: { region: 'eu' } });
    await store.topic('t', { tracking: { for: '1d' } });
    const [{ id }] = await store.publishMany(
      't',
      ['a1', 'a2'].map((body) => ({ body, orderingKey: 'a' })),
    );
    await store.ack(await store.receive('done'));
    const running = await store.receive('busy');

    expect(outcomesOf(await store.cancel(id, { subscription: 'first' }))).toEqual({ first: 'cancelled' });
    const result = await store.cancel(id);
    expect(result).toMatchObject({ id, stored: true, cancelled: 1 });
    expect(outcomesOf(result)).toEqual({
      done: 'finished',
      busy: 'handling',
      first: 'cancelled-earlier',
      idle: 'cancelled',
    });
    await store.purge();
    expect(await store.receive('busy')).toEqual([]);
    await store.nack(running);
    for (const name of ['done', 'busy', 'first', 'idle'])
      expect(await consumeAll(store, name)).toEqual(['a2']);
    await store.purge();
    expect(await store.cancel(id)).toEqual({ id, stored: false, cancelled: 0, subscriptions: [] });
    const [{ events }] = (await store.trace({ id })).messages;
    const told = events.filter(({ kind }) => kind === 'cancelled').map(({ holder }) => holder);
    expect(told.sort()).toEqual(['busy', 'first', 'idle']);
    expect(await db.count('spool')).toBe(0);
  });

  test('a retained message that was cancelled comes back only by its id', async () => {
    const { store } = await subscribed('s');
    await store.topic('t', { retention: { age: '1d' } });
    const { id } = await store.publish('t', { body: 'x', contentType: 'text/plain' });
    await store.cancel(id);
    expect(await store.subscribe('late', { topic: 't', from: 'retained' })).toMatchObject({ replayed: 0 });
    expect(await store.replay('s', { force: true })).toMatchObject({
      replayed: 0,
      skipped: { cancelled: 1 },
    });
    await store.replay('s', { id, force: true });
    expect((await store.get(id))?.contentType).toBe('text/plain');
    expect(await consumeAll(store, 's')).toEqual(['x']);
  });

  test("in a caller's transaction it commits or rolls back, also for that transaction's own message", async () => {
    const { store, db } = await subscribed('a', 'b');
    const kept = await store.publish('t', { body: 'kept' });
    const withdrawn = await store.publish('t', { body: 'withdrawn' });
    const undone = await db.begin();
    await store.cancel(kept.id, { connection: undone.connection });
    await undone.rollback();

    const { connection, commit } = await db.begin();
    const forOne = await store.publish('t', { body: 'for b' }, { connection });
    const forNone = await store.publish('t', { body: 'for none' }, { connection });
    expect(await store.cancel(withdrawn.id, { connection })).toMatchObject({ cancelled: 2 });
    expect(await store.cancel(forOne.id, { subscription: 'a', connection })).toMatchObject({ cancelled: 1 });
    expect(await store.cancel(forNone.id, { connection })).toMatchObject({ cancelled: 2 });
    expect(await store.cancel(forNone.id, { connection })).toMatchObject({ cancelled: 0 });
    await commit();
    expect(await consumeAll(store, 'a')).toEqual(['kept']);
    expect(await consumeAll(store, 'b')).toEqual(['kept', 'for b']);
    await store.purge();
    expect(await leftoverRows(db)).toEqual({});
  });
});
