import { describe, expect, test } from 'vitest';
import { builders, typeOrm } from '../support/builders.js';
import { consumeAll } from '../support/consume.js';
import { engines, freshStore, mysql, postgres } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';

// An application may run its own statements on a connection while a call is under way there.

async function shop(engine) {
  const { store, db } = await freshStore(engine);
  await store.subscribe('billing', { topic: 'orders' });
  await db.query('CREATE TABLE orders (id INT)');
  return { store, db };
}

/** How a publish ended. One that its transaction did not outlast is refused. */
const outcomeOf = (publishing) =>
  publishing.then(
    () => 'published',
    (error) => error.code ?? error,
  );
const BOTH_OUTCOMES = new Set(['published', 'INVALID_CONNECTION']);

describe.each(engines)('$name', (engine) => {
  test.each(builders)('a write of $name beside a publish is kept', async (builder) => {
    const { store, db } = await shop(engine);
    const app = await builder.open(db.address);
    await app.transaction((trx) =>
      Promise.all([
        store.publish('orders', { body: 'a' }, { connection: builder.adapt(trx) }),
        app.run(trx, 'INSERT INTO orders VALUES (1)'),
      ]),
    );
    expect(await db.query('SELECT id FROM orders')).toEqual([{ id: 1 }]);
    expect(await consumeAll(store, 'billing')).toEqual(['a']);
  });
});

test.each([mysql, postgres])("$name: a caller's write beside a publish is kept", async (engine) => {
  const { store, db } = await shop(engine);
  const { connection, query, commit } = await db.begin();
  await Promise.all([
    store.publish('orders', { body: 'a' }, { connection }),
    query('INSERT INTO orders VALUES (1)'),
  ]);
  await commit();
  expect(await db.query('SELECT id FROM orders')).toEqual([{ id: 1 }]);
  expect(await consumeAll(store, 'billing')).toEqual(['a']);
});

test.each([mysql, postgres])(
  '$name: a publish that waits for its turn stays out of the transaction after a rollback',
  async (engine) => {
    const { store, db } = await shop(engine);
    const outcomes = new Set();
    for (let statements = 0; statements < 20; statements++) {
      const { connection, query, rollback, commit } = await db.begin();
      const publish = (body) => store.publish('orders', { body }, { connection });
      const abandoned = Promise.all([publish('a'), publish('b')].map(outcomeOf));
      for (let done = 0; done < statements; done++) await query('SELECT 1');
      await rollback();
      await query('BEGIN');
      await Promise.all([publish('c'), publish('d'), abandoned]);
      await commit();
      expect(await consumeAll(store, 'billing')).toEqual(['c', 'd']);
      for (const outcome of await abandoned) outcomes.add(outcome);
    }
    expect(outcomes).toEqual(BOTH_OUTCOMES);
  },
);

// Its transaction still counts as open while the ROLLBACK is on its way.
test.each([typeOrm])('a transaction of $name that fails beside a publish leaves nothing', async (builder) => {
  const { store, db } = await shop(mysql);
  const app = await builder.open(db.address);
  const outcomes = new Set();
  for (let statements = 0; statements < 18; statements++) {
    let publishing;
    const failing = app.transaction(async (trx) => {
      publishing = outcomeOf(store.publish('orders', { body: 'a' }, { connection: builder.adapt(trx) }));
      for (let done = 0; done < statements; done++) await app.run(trx, 'DO 0');
      throw new Error('Out of stock.');
    });
    await expect(failing).rejects.toThrow('Out of stock.');
    outcomes.add(await publishing);
    expect(await leftoverRows(db)).toEqual({});
  }
  expect(outcomes).toEqual(BOTH_OUTCOMES);
});
