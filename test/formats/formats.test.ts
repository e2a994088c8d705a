import { execFileSync } from 'node:child_process';
import { copyFileSync, readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { knownMigrations, statementsOf } from '../../src/db/migrations.js';
import { startDaemonIn } from '../broker/support.js';
import { runCli, startCli } from '../support/cli.js';
import { consumeAll } from '../support/consume.js';
import { contentsOf, tableNames } from '../support/contents.js';
import { mysql, postgres, sqlite } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { clientArgs } from '../support/mysql-address.js';
import { psql } from '../support/private-postgres.js';
import { privateServer } from '../support/private-server.js';
import { sessionsWhere } from '../support/sessions.js';
import { waitFor } from '../support/wait.js';
import { SCAN, SHARED } from './contents.js';

// Every release must pass this with the files as they are. make.ts wrote them.

const here = (name) => new URL(name, import.meta.url);

async function restore(file) {
  if (file.endsWith('.db')) {
    const db = await sqlite.create();
    copyFileSync(here(file), db.address);
    return db;
  }
  if (file.endsWith('.pgsql')) {
    const db = await postgres.create();
    psql(db.address, readFileSync(here(file)));
    return db;
  }
  const db = await mysql.create((await privateServer()).address);
  execFileSync('mariadb', clientArgs(db.address), { input: readFileSync(here(file)) });
  return db;
}

/** `tables` are those that the fixture came with. */
async function expectWholeThenDrain(db, tables) {
  const unrouted = tables.includes('spoolgc_arrivals') ? ['not yet routed'] : [];
  const shared = Number(tables.includes('spoolgc_shares'));
  const stored = 8 + unrouted.length + shared;
  expect(tables.length).toBeGreaterThanOrEqual(29);
  for (const name of tables) expect(await db.query(`SELECT 1 FROM ${name} LIMIT 1`), name).toHaveLength(1);

  const store = await db.open();
  const { broker } = store;
  expect(await store.check()).toMatchObject({ ok: true, findings: [], messages: stored });
  expect(await store.report()).toMatchObject({
    messages: { stored, collectable: 1 },
    purged: { messages: 1 + shared },
  });
  expect(await store.settings()).toMatchObject({ sizeMark: 40e9 });
  expect(await store.topics()).toContainEqual(
    expect.objectContaining({ name: 'orders', subscriptions: ['billing', 'europe'] }),
  );
  const [{ id }] = (await store.list({ holder: 'audit' })).messages;
  const message = await store.get(id);
  expect([message.properties, message.part('scan').contentType]).toEqual([{ region: 'eu' }, 'image/png']);
  expect(SCAN.equals(await message.part('scan').bytes())).toBe(true);
  expect(await store.publish('orders', { idempotencyKey: 'once' })).toMatchObject({ id, duplicate: true });
  expect(await store.suspended()).toMatchObject([{ subscription: 'note', attempts: 1 }]);
  expect(await broker.events()).not.toEqual([]);
  expect(await broker.rejected()).toMatchObject([{ topic: 'nowhere' }]);

  const billed = await consumeAll(store, 'billing');
  expect(billed.toSorted()).toEqual(['first', 'größer 😀', 'in one log', 'in the other log', 'second']);
  expect(billed.indexOf('first')).toBeLessThan(billed.indexOf('second'));
  expect(await consumeAll(store, 'europe')).toEqual(['größer 😀']);
  if (tables.includes('spoolgc_stories'))
    expect((await store.trace({ filter: { region: 'eu' } })).messages).toMatchObject([{ id, stored: true }]);
  if (shared) {
    const [forwarded] = (await store.list({ holder: 'legal' })).messages;
    expect(SHARED.equals(await (await store.get(forwarded.id)).bytes())).toBe(true);
    expect(await store.archive.locate(forwarded.id)).toMatchObject([{ archive: 'vault' }]);
    await store.release(forwarded.id, 'legal');
  }
  const [order] = await store.receive('warehouse');
  expect(await order.json()).toEqual({ item: 7 });
  await store.ack(order);
  await broker.end(order.properties.conversation);
  await consumeAll(store, 'shop');

  expect(await consumeAll(store, 'alone')).toEqual(unrouted);

  await db.query('DELETE FROM effects');
  await store.resume({ all: true });
  const collector = startDaemonIn(store);
  await expect.poll(() => db.query('SELECT n FROM effects')).toEqual([{ n: 1 }]);
  await expect.poll(() => consumeAll(store, 'alone')).toEqual(['from SQL']);
  await collector.stop();
  await store.release(id, 'audit');
  await store.topic('orders', { retention: null });
  await store.runJob('conversations');
  await store.purge();
  expect([await leftoverRows(db), await broker.conversations()]).toEqual([{}, []]);
}

const ownTables = async (db) => (await tableNames(db)).filter((name) => name.startsWith('spoolgc_'));

test.each(readdirSync(here('.')).filter((name) => /^format-\d+\.(db|sql|pgsql)$/.test(name)))(
  '%s opens whole, and drains',
  async (file) => {
    const db = await restore(file);
    await expectWholeThenDrain(db, await ownTables(db));
  },
);

async function killOnSqlite(db, statement: string) {
  const env = { NODE_OPTIONS: `--import=${here('die-at-statement.mjs')}`, DIE_AT: statement };
  expect(await runCli(['init'], { store: db.address, env })).toMatchObject({ signal: 'SIGKILL' });
}

/** The server is sent all statements at once. So a lock stops it at this one, and there both ends are killed. */
async function killOnMariaDb(db, statement: string) {
  const [table] = /spoolgc_\w+/.exec(statement);
  const sessionIn = async (state) =>
    (await sessionsWhere(db, (session) => session.state.startsWith(state)))[0];
  async function killSession(id) {
    await db.query('KILL ?', [id]).catch((error) => expect(error.code).toBe('ER_NO_SUCH_THREAD'));
    await waitFor(async () => !(await sessionsWhere(db, (session) => session.id === id))[0]);
  }

  const blocker = await db.begin();
  if (statement.trim().startsWith('CREATE TABLE')) {
    blocker.query(`CREATE TABLE ${table} AS SELECT SLEEP(600) AS n`).catch(() => {});
    await waitFor(() => sessionIn('User sleep'));
  } else {
    await blocker.query(`LOCK TABLES ${table} READ`);
  }
  const init = startCli(['init'], { store: db.address });
  const migrating = await waitFor(() => sessionIn('Waiting for table'));
  init.signal('SIGKILL');
  await init.exited;
  await killSession(migrating.id);
  await killSession(blocker.connection.threadId);
}

test.each([
  ['sqlite', 'format-1.db', killOnSqlite],
  ['mysql', 'format-1.sql', killOnMariaDb],
])(
  'on %s, an upgrade of %s that is killed at any statement finishes on the next run',
  async (engine, file, kill) => {
    const db = await restore(file);
    const [tables, original] = [await ownTables(db), await contentsOf(db)];
    async function upgraded() {
      await (await db.open()).close();
      const contents = await contentsOf(db);
      // The note of the upgrade has its time.
      const notes = contents.spoolgc_notes.map((note) => note.replace(/ \d{13} /, ''));
      return { ...contents, spoolgc_notes: notes };
    }
    /** Much quicker than to load the fixture again. */
    async function undoUpgrade() {
      for (const table of await ownTables(db))
        if (!tables.includes(table)) await db.query(`DROP TABLE ${table}`);
      await db.query('DELETE FROM spoolgc_migrations WHERE version > 1');
      await db.query("DELETE FROM spoolgc_notes WHERE name = 'upgraded'");
      expect(await contentsOf(db)).toEqual(original);
    }
    const expected = await upgraded();

    const createdBefore = [];
    for (const statement of knownMigrations(engine).slice(1).flatMap(statementsOf)) {
      await undoUpgrade();
      await kill(db, statement);
      // SQLite migrates in one transaction, and MariaDB commits each statement.
      const kept = engine === 'sqlite' ? [] : createdBefore;
      expect(await ownTables(db), statement).toEqual([...tables, ...kept].sort());
      await expect(db.open({ migrate: false })).rejects.toMatchObject({ code: 'MIGRATION_NEEDED' });
      expect(await upgraded(), statement).toEqual(expected);
      createdBefore.push(...(/(?<=CREATE TABLE IF NOT EXISTS )\w+/.exec(statement) ?? []));
    }
    // All have ended with the same rows, so one stands for them.
    await expectWholeThenDrain(db, tables);
  },
  300_000,
);
