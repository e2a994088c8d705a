import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import Sqlite from 'better-sqlite3';
import { sql } from 'drizzle-orm';
import { drizzle } from 'drizzle-orm/better-sqlite3';
import { createConnection } from 'mariadb';
import { Sequelize, Transaction } from 'sequelize';
import ts from 'typescript';
import { describe, expect, onTestFinished, test } from 'vitest';
import { fromDrizzle, fromSequelize } from '../../src/index.js';
import { consumeAll } from '../support/consume.js';
import { freshStore, mysql, postgres, sqlite } from '../support/engines.js';
import { connectionOptions } from '../support/mysql-address.js';
import { drizzleOnPostgresJs, serverBuilders } from '../support/server-builders.js';

const REFUSED = { code: 'INVALID_CONNECTION' };
const pathOf = (relative) => fileURLToPath(new URL(relative, import.meta.url));

async function shop(engine) {
  const { store, db } = await freshStore(engine);
  await store.subscribe('billing', { topic: 'orders' });
  await db.query('CREATE TABLE orders (id INTEGER PRIMARY KEY)');
  return { store, db };
}

describe('Drizzle on better-sqlite3', () => {
  async function setUp() {
    const { store, db } = await shop(sqlite);
    const logged = [];
    const app = drizzle(new Sqlite(db.address), { logger: { logQuery: (text) => logged.push(text) } });
    onTestFinished(() => app.$client.close());
    const order = (tx, id, connection = fromDrizzle(tx)) => {
      tx.run(sql`INSERT INTO orders VALUES (${id})`);
      return store.publishSync('orders', { body: `order ${id}` }, { connection });
    };
    return { store, db, app, order, logged };
  }

  test('messages commit and roll back with its transactions and savepoints', async () => {
    const { store, db, app, order, logged } = await setUp();

    app.transaction((tx) => {
      expect(order(tx, 1)).toMatchObject({ subscriptions: ['billing'] });
      expect(() => tx.transaction((inner) => (order(inner, 2), inner.rollback()))).toThrow('Rollback');
      tx.transaction(
        (inner) => void store.publish('orders', { body: 'nested' }, { connection: fromDrizzle(inner) }),
      );
    });
    expect(() => app.transaction((tx) => (order(tx, 3), tx.rollback()))).toThrow('Rollback');

    expect(await db.query('SELECT id FROM orders')).toEqual([{ id: 1 }]);
    expect((await consumeAll(store, 'billing')).sort()).toEqual(['nested', 'order 1']);
    expect(logged.join()).not.toContain('spoolgc');
  });

  test('a refusal is thrown, so that the transaction rolls back', async () => {
    const { store, db, app, order } = await setUp();
    const [ended] = app.transaction((tx) => [fromDrizzle(tx)]);
    expect(() => store.publish('orders', { body: 'late' }, { connection: ended })).toThrow(
      'not an open Drizzle',
    );

    for (const wrong of [
      () => ended,
      (tx) => tx.transaction((inner) => fromDrizzle(inner)),
      () => fromDrizzle(app),
      (tx) => tx,
    ]) {
      const publish = (tx) => {
        order(tx, 1);
        void store.publish('orders', { body: 'stray' }, { connection: wrong(tx) });
      };
      expect(() => app.transaction(publish)).toThrow(expect.objectContaining(REFUSED));
    }

    expect(await db.query('SELECT id FROM orders')).toEqual([]);
    expect(await consumeAll(store, 'billing')).toEqual([]);
  });
});

test('lists of keys with any characters reach PostgreSQL through postgres.js', async () => {
  const { store, db } = await shop(postgres);
  const app = await drizzleOnPostgresJs.open(db.address);
  const keys = ['NULL', 'a"b', 'c\\d', '{e,f}', ' 🧵 '];
  const messages = keys.map((key) => ({ body: key, idempotencyKey: key, orderingKey: key }));
  await store.publishMany('orders', messages.slice(1));

  await app.transaction(async (tx) => {
    const results = await store.publishMany('orders', messages, { connection: fromDrizzle(tx) });
    expect(results.map(({ duplicate }) => duplicate)).toEqual([false, true, true, true, true]);
  });
  await app.transaction(async (tx) => {
    const joined = { connection: fromDrizzle(tx) };
    expect(await store.ack(await store.receive('billing', { max: 9 }, joined), joined)).toEqual({
      acknowledged: 5,
    });
  });
});

describe.each([mysql, postgres])('on $name', (engine) => {
  const sequelizes = serverBuilders[engine.name].filter(({ adapt }) => adapt === fromSequelize);

  test.each(sequelizes)('an unmanaged transaction of $name is joined', async (builder) => {
    const { store, db } = await shop(engine);
    const { sequelize } = await builder.open(db.address);

    for (const ending of ['rollback', 'commit']) {
      const transaction = await sequelize.transaction();
      const joined = { connection: fromSequelize(transaction) };
      await store.publish('orders', { body: ending }, joined);
      // On MySQL, Sequelize's connections do not count a row that an UPDATE leaves as it was.
      for (const call of ['pause', 'pause', 'resume', 'resume']) await store[call]('billing', joined);
      const ended = transaction[ending]();
      await expect(store.publish('orders', { body: 'late' }, joined)).rejects.toMatchObject(REFUSED);
      await ended;
    }

    expect(await consumeAll(store, 'billing')).toEqual(['commit']);
  });
});

test('Sequelize on SQLite is refused, with the cause and the way out', async () => {
  const { store, db } = await shop(sqlite);
  // The refusal needs no connection, so node-sqlite3 need not be compiled.
  const sequelize = new Sequelize({ dialect: 'sqlite', storage: db.address, dialectModule: {} });
  const connection = fromSequelize(new Transaction(sequelize, {}));

  await expect(store.publish('orders', { body: 'x' }, { connection })).rejects.toMatchObject({
    ...REFUSED,
    message: expect.stringContaining('second copy of SQLite'),
    hint: expect.stringContaining('a file of its own'),
  });
});

test("the manual's own adapter works", async () => {
  const { store, db } = await shop(mysql);
  const manual = readFileSync(pathOf('../../docs/orms.md'), 'utf8');
  const [, example] = /## Write an adapter.*?```js\n(.*?)```/s.exec(manual);
  const run = new (async () => {}).constructor('store', 'connection', 'id', example);
  const connection = await createConnection({
    ...connectionOptions(db.address),
    allowPublicKeyRetrieval: true,
  });
  onTestFinished(() => connection.end());

  await run(store, connection, 1);
  await connection.rollback();
  await run(store, connection, 2);
  await connection.commit();

  expect(await consumeAll(store, 'billing')).toEqual(['order 2']);
});

test("the ORMs' own types are accepted under strict, and their other objects are not", () => {
  const program = ts.createProgram([pathOf('adapters.types.ts')], {
    strict: true,
    exactOptionalPropertyTypes: true,
    skipLibCheck: true,
    module: ts.ModuleKind.NodeNext,
    types: [],
  });
  const problems = program.getSemanticDiagnostics(program.getSourceFile(pathOf('adapters.types.ts')));
  expect(problems.map(({ messageText }) => ts.flattenDiagnosticMessageText(messageText, '\n'))).toEqual([]);
});
