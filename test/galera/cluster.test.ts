import { expect, inject, onTestFinished, test } from 'vitest';
import { createConnection } from 'mysql2/promise';
import { int } from '../../src/db/columns.js';
import { sql } from '../../src/db/sql.js';
import { openStore } from '../../src/index.js';
import { consumeAll } from '../support/consume.js';
import { mysql } from '../support/engines.js';
import { makeGarbage } from '../support/garbage.js';
import { leftoverRows } from '../support/leftovers.js';
import { changeAddress } from '../support/mysql-address.js';
import { runRace } from '../support/race-workload.js';
import { seed } from '../support/seed.js';

/** `open` gives a store on the next node each time. */
async function onEveryNode() {
  const db = await mysql.create();
  await db.open();
  const addresses = inject('galeraPorts').map((port) => changeAddress(db.address, { port: String(port) }));
  await db.query('SET SESSION wsrep_sync_wait = 1');
  let opened = 0;
  async function open() {
    const store = await openStore(addresses[opened++ % 3], { connections: 4 });
    onTestFinished(() => store.close());
    return store;
  }
  return { db, open, addresses };
}

test(
  `writers and collectors on every node lose nothing and leak nothing (seed ${seed})`,
  { timeout: 120_000 },
  async () => {
    const { db, open } = await onEveryNode();
    const isEnough = ({ holds, holdsTooLate, unsubscribes }) =>
      Math.min(holds, holdsTooLate) >= 20 && unsubscribes >= 3;
    const { faults, figures } = await runRace({
      open,
      query: db.query,
      writers: 6,
      seconds: 20,
      seed,
      isEnough,
    });
    expect(faults, JSON.stringify(figures)).toEqual({ lost: 0, leaked: 0, errors: [], leftovers: {} });
    expect(figures).toSatisfy(isEnough);
  },
);

test('what commits on one node is there at once on the next', async () => {
  const { db, open } = await onEveryNode();
  const [one, two, three] = [await open(), await open(), await open()];
  for (let round = 0; round < 30; round++) {
    await one.subscribe(`s${round}`, { topic: `t${round}` });
    // Enough rows to keep the other nodes busy applying them.
    const results = await two.publishMany(`t${round}`, Array(300).fill({ body: 'x' }));
    await three.hold(results.at(-1).id, 'audit');
    await one.release(results.at(-1).id, 'audit');
    expect(await consumeAll(two, `s${round}`)).toHaveLength(300);
    expect(await three.purge()).toMatchObject({ messages: 300, complete: true });
  }
  expect(await leftoverRows(db)).toEqual({});
});

test("every node has the same store, for a caller's connection and for a delivery", async () => {
  const { open, addresses } = await onEveryNode();
  const [one, two] = [await open(), await open()];
  await one.subscribe('s', { topic: 't' });
  const connection = await createConnection(addresses[2]);
  onTestFinished(() => connection.end());
  await connection.query('SET SESSION wsrep_sync_wait = 1');
  await connection.beginTransaction();
  await one.publish('t', { body: 'x' }, { connection });
  await connection.commit();
  expect(await two.ack(await one.receive('s'))).toEqual({ acknowledged: 1 });
});

test('workers on every node handle each key in order, and each message once', async () => {
  const { open } = await onEveryNode();
  const stores = [await open(), await open(), await open()];
  await stores[0].subscribe('s', { topic: 't' });
  const handled = { a: [], b: [], c: [] };
  for (const store of stores)
    store.work('s', async (delivery) => handled[delivery.orderingKey].push(await delivery.json()), {
      concurrency: 2,
    });
  for (let n = 0; n < 60; n++) {
    await stores[n % 3].publishMany(
      't',
      Object.keys(handled).map((orderingKey) => ({ body: `${n}`, orderingKey })),
    );
  }
  const all = [...Array(60).keys()];
  await expect.poll(() => handled).toEqual({ a: all, b: all, c: all });
});

test('the collector holds back while a node keeps the cluster in flow control', async () => {
  const { db, open, addresses } = await onEveryNode();
  const store = await open();
  await store.subscribe('a', { topic: 't' });
  await makeGarbage(store, 100);
  await db.query('CREATE TABLE filler (id INT PRIMARY KEY)');

  // A node that holds this lock applies nothing, and with desync off again it asks the others to wait.
  const slow = await createConnection(addresses[2]);
  onTestFinished(() => slow.destroy());
  await slow.query('SET SESSION wsrep_sync_wait = 1');
  await slow.query('SELECT * FROM filler');
  await slow.query('FLUSH TABLES filler WITH READ LOCK');
  const writer = await createConnection(addresses[0]);
  onTestFinished(() => writer.destroy());
  const filling = (async () => {
    for (let id = 0; id < 100; id++) await writer.query('INSERT INTO filler VALUES (?)', [id]);
  })();
  const isActive = async () =>
    (await db.query("SHOW GLOBAL STATUS LIKE 'wsrep_flow_control_active'"))[0].Value;
  await expect.poll(isActive).toBe('true');

  const result = await store.purge({ budget: '1s' });
  await slow.query('UNLOCK TABLES');
  await filling;
  expect(result).toMatchObject({
    messages: 0,
    stoppedBy: 'paused',
    reason: expect.stringContaining('flow control'),
  });
  expect(await store.purge()).toMatchObject({ messages: 100, complete: true });
});

test('a purge shrinks its batches to fit the largest writeset', async () => {
  const { db, open } = await onEveryNode();
  const store = await open();
  await store.subscribe('a', { topic: 't' });
  await makeGarbage(store, 3_000);
  await db.query('SET GLOBAL wsrep_max_ws_rows = 500');
  const result = await store.purge().finally(() => db.query('SET GLOBAL wsrep_max_ws_rows = 0'));
  expect(result).toMatchObject({ messages: 3_000, complete: true });
});

test('compact refuses to stop the whole cluster, and says what to do', async () => {
  const store = await (await onEveryNode()).open();
  await store.subscribe('a', { topic: 't' });
  await makeGarbage(store, 200, { body: Buffer.alloc(100_000) });
  await store.purge();
  await expect(store.compact()).rejects.toMatchObject({
    hint: expect.stringContaining('ALTER TABLE spoolgc_parts FORCE'),
  });
});

test('a transaction that another node aborts between two statements takes no effect at all', async () => {
  const { db, open } = await onEveryNode();
  const stores = [await open(), await open(), await open()];
  await db.query('CREATE TABLE hot (id INT PRIMARY KEY, n INT)');
  await db.query('CREATE TABLE marks (id INT AUTO_INCREMENT PRIMARY KEY)');
  await db.query('INSERT INTO hot VALUES (1, 0)');
  const MARKS = 10;
  function* countAndMark(tx) {
    yield* tx.defer(sql`UPDATE hot SET n = n + 1 WHERE id = 1`);
    for (let mark = 0; mark < MARKS; mark++) yield* tx.defer(sql`INSERT INTO marks VALUES ()`);
  }
  await Promise.all(
    stores.map(async ({ context }) => {
      for (let round = 0; round < 400; round++) await context.db.transaction(countAndMark);
    }),
  );
  const [totals] = await stores[0].context.db.read((tx) =>
    tx.rows({ n: int, marks: int }, sql`SELECT n, (SELECT COUNT(*) FROM marks) AS marks FROM hot`),
  );
  expect(totals).toEqual({ n: 1_200, marks: 1_200 * MARKS });
});
