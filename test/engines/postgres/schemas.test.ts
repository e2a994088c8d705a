import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { builders } from '../../support/builders.js';
import { runCli } from '../../support/cli.js';
import { consumeAll } from '../../support/consume.js';
import { postgres } from '../../support/engines.js';
import { expectRefusal, expectRoundTrip, openForTest } from '../support.js';

const MIGRATE = { migrate: true };

async function schemasWithStore(db) {
  const rows = await db.query(
    "SELECT schemaname FROM pg_tables WHERE tablename LIKE 'spoolgc%' GROUP BY 1 ORDER BY 1",
  );
  return rows.map(({ schemaname }) => schemaname);
}

test('a schema may have any name, under every kind of call', async () => {
  const schema = `It's "größe" $1 $& $$ ?;\\.% FROM spoolgc_refs --`;
  const db = await postgres.create();
  const { name } = await openForTest(`${db.address}?schema=${encodeURIComponent(schema)}`, MIGRATE);
  const store = await openForTest(name);
  await expectRoundTrip(store);

  await store.subscribe('a', { topic: 't' });
  for (const builder of builders) {
    const app = await builder.open(db.address);
    await app.transaction((trx) =>
      store.publish('t', { body: builder.name }, { connection: builder.adapt(trx) }),
    );
  }
  expect(await consumeAll(store, 'a')).toEqual(builders.map((builder) => builder.name));
  await store.broker.enable();
  await store.report();
  await store.compact();
  expect((await store.check()).findings).toEqual([]);
  expect(await schemasWithStore(db)).toEqual([schema]);
});

test("stores in two schemas keep apart, whatever a caller's search path", async () => {
  const db = await postgres.create();
  const stores = [await db.open()];
  await expectRefusal('STORE_NOT_FOUND', `${db.address}?schema=jobs`);
  stores.push(await openForTest(`${db.address}?schema=jobs`, MIGRATE));
  for (const store of stores) await store.subscribe('a', { topic: 't' });

  const { connection, query, commit } = await db.begin();
  await query('SET LOCAL search_path = jobs');
  for (const [index, store] of stores.entries())
    await store.publish('t', { body: `${index}` }, { connection });
  await commit();

  expect(await Promise.all(stores.map((store) => consumeAll(store, 'a')))).toEqual([['0'], ['1']]);
});

test('a store is found anywhere on the search path, or made in its first schema', async () => {
  const db = await postgres.create();
  const withPath = (path) => `${db.address}?options=${encodeURIComponent(`-c search_path=${path}`)}`;
  await db.query('CREATE SCHEMA app');
  await openForTest(withPath('$user,"Not\\ Yet"'), MIGRATE);
  await openForTest(`${db.address}?currentSchema=app,"Not Yet"`, MIGRATE);
  expect(await schemasWithStore(db)).toEqual(['Not Yet']);
  await openForTest(withPath('missing,app,public'), MIGRATE);
  expect(await schemasWithStore(db)).toEqual(['Not Yet', 'app']);
});

test('the printed SQL makes the store in the schema that the address names', async () => {
  const db = await postgres.create();
  const store = `${db.address}?schema=My%22Jobs`;
  await db.query((await runCli(['init', '--print-sql'], { store })).stdout);
  expect(await schemasWithStore(db)).toEqual(['My"Jobs']);
  await openForTest(store);
});

const SET_PATH = (client) => client.query('SET search_path = app');

test.each([
  ['options', (config) => new pg.Pool({ ...config, options: '-c search_path=app' })],
  ['onConnect', (config) => new pg.Pool({ ...config, onConnect: SET_PATH })],
  ['connect listener', (config) => new pg.Pool(config).on('connect', (client) => void SET_PATH(client))],
])("the search path in a pool's %s places the store, and holds for handlers", async (_, makePool) => {
  const db = await postgres.create();
  await db.query('CREATE SCHEMA app CREATE TABLE effects (n int)');
  const pool = makePool({ connectionString: db.address });
  onTestFinished(() => pool.end());
  const store = await openForTest(pool, MIGRATE);
  expect(await schemasWithStore(db)).toEqual(['app']);

  await store.subscribe('a', { topic: 't' });
  await store.publish('t', { body: 'x' });
  store.work('a', (_, { connection }) => connection.query('INSERT INTO effects VALUES (1)'), {
    transactional: true,
  });
  await expect.poll(() => db.query('SELECT n FROM app.effects')).toEqual([{ n: 1 }]);
  await store.close();
  expect((await pool.query('SELECT n FROM effects')).rows).toEqual([{ n: 1 }]);
});
