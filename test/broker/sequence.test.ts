import { describe, expect, test } from 'vitest';
import { PermanentFailure } from '../../src/index.js';
import { consumeAll, textsOf } from '../support/consume.js';
import { engines, freshStore, sqlite } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';

/** "a1" has the key "a", and "1" has none. */
const messages = (...bodies) => bodies.map((body) => ({ body, orderingKey: /^\D/.exec(body)?.[0] }));

describe.each(engines)('$name', (engine) => {
  /** No daemon runs, so the test is the subscription's only consumer. */
  async function subscribed() {
    const { store, db } = await freshStore(engine);
    await store.subscribe('s', { topic: 't' });
    await db.query(
      {
        sqlite: 'CREATE TABLE effects (n INTEGER)',
        mysql: 'CREATE PROCEDURE s() DO 1',
        postgres: "CREATE PROCEDURE s() LANGUAGE sql AS ''",
      }[engine.name],
    );
    const target = engine === sqlite ? { statement: 'INSERT INTO effects VALUES (1)' } : {};
    const setReaders = (maxReaders) => store.broker.activate('s', { ...target, maxReaders });
    return { store, db, setReaders, next: () => store.receive('s', { max: 100 }) };
  }

  test('a backlog with and without keys is put in sequence in the order of its publishing', async () => {
    const { store, setReaders } = await subscribed();
    const bodies = ['a1', '2', 'b3', '4', 'a5', '6'];
    await store.publishMany('t', messages(...bodies));
    for (const readers of [1, 4, 1]) await setReaders(readers);
    expect(await consumeAll(store, 's')).toEqual(bodies);
  });

  test('a subscription cannot be removed from under its activation', async () => {
    const { store, setReaders } = await subscribed();
    await setReaders(1);
    await expect(store.unsubscribe('s')).rejects.toMatchObject({ code: 'SUBSCRIPTION_CONFLICT' });
    await store.broker.remove('activation', 's');
    expect(await store.unsubscribe('s')).toMatchObject({ dropped: 0 });
  });

  test.each([1, 4])(
    'what a sequence suspended is resumed into its line, with %i readers',
    async (readers) => {
      const { store, db, setReaders, next } = await subscribed();
      await setReaders(1);
      await store.publishMany('t', messages('a1', 'a2', 'a3', 'a4'));
      for (let n = 0; n < 2; n++) await store.nack(await next(), { error: new PermanentFailure('no') });
      await setReaders(readers);
      const underWay = await next();
      expect(await textsOf(underWay)).toEqual(['a3']);

      expect(await store.resume({ all: true })).toEqual({ resumed: 2 });
      expect(await textsOf(await next())).toEqual([]);
      await store.ack(underWay);
      expect(await consumeAll(store, 's')).toEqual(['a1', 'a2', 'a4']);
      await store.purge();
      expect(await leftoverRows(db)).toEqual({});
    },
  );
});
