import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { postgres } from '../../support/engines.js';
import { changeAddress } from '../../support/mysql-address.js';
import { startPgBouncer } from '../../support/pgbouncer.js';
import { startWorker } from '../../support/workers.js';
import { expectRefusal, expectRoundTrip, openForTest, PASSWORD } from '../support.js';

async function throughPgBouncer(address: string, settings = {}) {
  const bouncer = await startPgBouncer(address, settings);
  onTestFinished(() => bouncer.stop());
  return bouncer.address;
}

const SESSION_STATE = `SELECT pg_backend_pid() AS pid,
  ARRAY(SELECT name || '=' || setting FROM pg_settings WHERE source = 'session' AND name <> 'application_name') AS settings,
  ARRAY(SELECT name FROM pg_prepared_statements) AS prepared, ARRAY(SELECT pg_listening_channels()) AS channels,
  ARRAY(SELECT objid::text FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()) AS locks`;

test('a store works over one connection to the server, and leaves nothing on it for other clients', async () => {
  const db = await postgres.create();
  const address = await throughPgBouncer(db.address, { default_pool_size: 1 });
  const other = new pg.Client(address).on('error', () => {});
  await other.connect();
  onTestFinished(() => other.end());
  const before = (await other.query(SESSION_STATE)).rows;

  const store = await openForTest(`${address}?schema=jobs`, { migrate: true });
  await expectRoundTrip(store);
  await store.subscribe('billing', { topic: 'orders' });
  await store.publish('orders', { body: 'first' });
  const worker = startWorker(store.name, 'crash');
  await expect.poll(() => worker.bodies('finished')).toEqual(['first']);
  await store.publish('orders', { body: 'by polling' });
  await expect.poll(() => worker.bodies('finished')).toEqual(['first', 'by polling']);
  await store.broker.enable();
  await store.purge();
  await store.report();
  await store.compact();
  expect((await store.check()).findings).toEqual([]);

  expect((await other.query(SESSION_STATE)).rows).toEqual(before);
  expect(await worker.end('SIGTERM')).toMatchObject({ code: 0, stderr: '' });
});

test("callers' and handlers' transactions work while connections change hands", async () => {
  const db = await postgres.create();
  const address = await throughPgBouncer(db.address, { default_pool_size: 4, server_round_robin: 1 });
  const pool = new pg.Pool({ connectionString: address }).on('error', () => {});
  onTestFinished(() => pool.end());
  const store = await openForTest(pool, { migrate: true });
  await db.query('CREATE TABLE effects (body text)');
  await store.subscribe('a', { topic: 't' });
  const record = async (delivery, { connection }) =>
    connection.query('INSERT INTO effects VALUES ($1)', [await delivery.text()]);
  store.work('a', record, { transactional: true, concurrency: 2 });

  const connection = await pool.connect();
  onTestFinished(() => connection.release());
  for (let index = 0; index < 20; index++) {
    await connection.query('BEGIN');
    await store.publish('t', { body: `${index}` }, { connection });
    await connection.query(index % 2 ? 'ROLLBACK' : 'COMMIT');
  }

  await expect
    .poll(() => db.query('SELECT count(*) AS n, sum(body::int) AS sum FROM effects'))
    .toEqual([{ n: 10, sum: 90 }]);
});

test("PgBouncer's own refusals are explained", async () => {
  const db = await postgres.create();
  const right = changeAddress(db.address, { password: new URL(db.address).password || 'right' });
  const address = await throughPgBouncer(right, { auth_type: 'scram-sha-256' });
  await expectRefusal('ACCESS_DENIED', changeAddress(address, { password: PASSWORD }));
  await expectRefusal('STORE_NOT_FOUND', changeAddress(address, { pathname: '/spoolgc_missing' }));
  const { hint } = await expectRefusal('INVALID_ADDRESS', `${address}?options=-c search_path=jobs`);
  expect(hint).toContain('?schema=');
});
