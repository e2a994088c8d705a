import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { succeeded } from '../cli/support.js';
import { launchBrowser } from '../support/browser.js';
import { freshStore, sqlite } from '../support/engines.js';
import { request, startListeningDaemon } from '../support/http.js';
import { changeAddress } from '../support/mysql-address.js';
import { onPostgresServer } from '../support/postgres-driver.js';
import { waitFor } from '../support/wait.js';
import { openForRowsOnly, openSnapshot, ownServer, passTransactions } from './vacuum-support.js';

const HOUR = 3_600_000;
const { server, create, newStore } = ownServer({ max_prepared_transactions: '2' });

const blockerOf = async (store) => (await store.report()).deadRows.keptBy;
const alarmOf = async (store) => (await store.report()).alarms.find(({ kind }) => kind === 'dead-rows');

/** A session hands in its counts when it ends. */
async function makeDeadRows(db, count: number) {
  const session = await db.begin();
  await session.query(`INSERT INTO spoolgc_deadlines SELECT n, '', 1 FROM generate_series(1, ${count}) n`);
  await session.rollback();
  await session.connection.end();
}

/** As a daemon leaves one every few seconds. */
const addPointOfHistory = (db, age: number) =>
  db.query('INSERT INTO spoolgc_history VALUES (?, 0, 0, 0, 0)', [Date.now() - age]);

test('an engine that does not count dead rows reports none', async () => {
  expect((await (await freshStore(sqlite)).store.report()).deadRows).toBeUndefined();
});

test('a snapshot is named once it is old, as text and without its query, and is no alarm while it is short', async () => {
  const { store, db, cli } = await newStore();
  const snapshot = await openSnapshot(db);
  await snapshot.query(`SET application_name = '<b>"export"'; SELECT 'secret query'`);
  await makeDeadRows(db, 100_000);
  await expect.poll(async () => (await store.report()).deadRows.count).toBeGreaterThanOrEqual(100_000);
  expect(await blockerOf(store)).toBeUndefined();

  await passTransactions(db);
  expect(await blockerOf(store)).toMatchObject({
    kind: 'transaction',
    name: String(snapshot.pid),
    user: 'postgres',
    application: '<b>"export"',
    ageMs: expect.any(Number),
  });
  expect(await alarmOf(store)).toBeUndefined();
  const words = succeeded(await cli(['report'])).stdout.replace(/\s+/g, ' ');
  expect(words).toMatch(/100,\d+ dead rows wait for vacuum\. Vacuum has been held back for [^.]* by the/);
  expect(words).toContain(`application "<b>\\"export\\""`);
  expect(words).toContain(`SELECT pg_terminate_backend(${snapshot.pid}).`);
  expect(words + JSON.stringify(await store.report())).not.toContain('secret');

  await snapshot.commit();
  expect(await blockerOf(store)).toBeUndefined();
});

test('without pg_read_all_stats the age comes from the history, and many dead rows raise the alarm everywhere', async () => {
  const { db } = await newStore();
  const { store, address } = await openForRowsOnly(db);
  await addPointOfHistory(db, 5 * HOUR);
  const { pid, commit } = await openSnapshot(db);
  await addPointOfHistory(db, 2 * HOUR);
  const blocker = await blockerOf(store);
  expect(blocker).toMatchObject({ kind: 'transaction', name: String(pid), user: 'postgres' });
  expect(Math.round(blocker.ageMs / HOUR)).toBe(2);
  expect(await alarmOf(store)).toBeUndefined();

  await makeDeadRows(db, 100_000);
  expect((await waitFor(() => alarmOf(store))).message).toMatch(
    `held back for 2 hours by the transaction of process ${pid} (user "postgres"`,
  );
  const { url } = await startListeningDaemon(address);
  const { body } = await request(`${url}metrics`);
  expect(body).toMatch(/^spoolgc_dead_rows 100\d{3}$/m);
  expect(body).toContain(`spoolgc_vacuum_blocker_age_seconds{kind="transaction",name="${pid}"} 7`);
  expect(body).toMatch(/^spoolgc_vacuum_blocked\{blocker="the transaction of .*\\"postgres\\".*"\} 1$/m);
  const browser = await launchBrowser();
  onTestFinished(() => browser.close());
  const page = await browser.newPage();
  await page.goto(url);
  await expect
    .poll(() => page.locator('#tiles').innerText())
    .toMatch(new RegExp(`Dead rows\\s+100,\\d+\\s+kept by transaction ${pid}`));
  expect(await page.locator('#alarms').innerText()).toContain(`pg_terminate_backend(${pid})`);

  await commit();
  expect(await alarmOf(store)).toBeUndefined();
});

test('in another database only a transaction that has written counts, and no snapshot is blamed for it', async () => {
  const { store, db } = await newStore();
  const other = await openSnapshot(await create());
  await passTransactions(db);
  expect(await blockerOf(store)).toBeUndefined();
  await other.commit();

  const bystander = await db.begin();
  await other.query('BEGIN; SELECT pg_current_xact_id()');
  await bystander.query('DECLARE open CURSOR FOR SELECT * FROM spoolgc_store');
  await passTransactions(db);
  expect(await blockerOf(store)).toMatchObject({ name: String(other.pid) });
});

test('a prepared transaction is named, with a statement that ends it', async () => {
  const { db } = await newStore();
  const { store } = await openForRowsOnly(db);
  const caller = await db.begin();
  await caller.query("SELECT pg_current_xact_id(); PREPARE TRANSACTION 'it''s \\ mine'");
  await passTransactions(db);
  const blocker = await blockerOf(store);
  expect(blocker).toMatchObject({ kind: 'prepared-transaction', name: "it's \\ mine" });
  await db.query(/ROLLBACK PREPARED .*'/.exec(blocker.remedy)[0]);
  expect(await blockerOf(store)).toBeUndefined();
});

test("a standby's feedback is named, then its slot, and the slot still when the standby has gone", async () => {
  const { db } = await newStore();
  const { store } = await openForRowsOnly(db);
  const standby = await server().startReplica({
    fsync: 'off',
    max_prepared_transactions: '2',
    hot_standby_feedback: 'on',
    wal_receiver_status_interval: '1',
    wal_retrieve_retry_interval: '50',
    cluster_name: 'reports',
  });
  onTestFinished(() => standby.stop());
  const reader = new pg.Client(changeAddress(standby.address, { pathname: '/postgres' }));
  await reader.on('error', () => {}).connect();
  await reader.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
  await passTransactions(db);
  await expect.poll(() => blockerOf(store)).toMatchObject({ kind: 'standby', application: 'reports' });

  await db.query("SELECT pg_create_physical_replication_slot('reports')");
  await onPostgresServer(standby.address, "ALTER SYSTEM SET primary_slot_name = 'reports'");
  await onPostgresServer(standby.address, 'SELECT pg_reload_conf()');
  await expect
    .poll(() => blockerOf(store))
    .toMatchObject({
      kind: 'replication-slot',
      description: 'the standby on the replication slot "reports"',
    });

  await standby.kill();
  await expect.poll(async () => (await blockerOf(store)).description).toMatch(/^the unused replication slot/);
  await db.query(/SELECT .*\)/.exec((await blockerOf(store)).remedy)[0]);
  expect(await blockerOf(store)).toBeUndefined();
});

test('a report does without the blocker where the host has closed the views', async () => {
  const { db } = await newStore();
  const { store } = await openForRowsOnly(db);
  await db.query('REVOKE SELECT ON pg_stat_activity FROM PUBLIC');
  expect((await store.report()).deadRows).toEqual({ count: expect.any(Number) });
});
