import { describe, expect, onTestFinished, test } from 'vitest';
import { knownMigrations, statementsOf } from '../../src/db/migrations.js';
import { openStore } from '../../src/index.js';
import { runCli, startCli } from '../support/cli.js';
import { contentsOf, tableNames } from '../support/contents.js';
import { engines, freshStore, mysql, postgres, sqlite } from '../support/engines.js';
import { changeAddress } from '../support/mysql-address.js';
import { waitFor } from '../support/wait.js';

const COLUMNS = {
  mysql: `SELECT table_name AS t, column_name AS c, is_nullable = 'YES' AS nullable
          FROM information_schema.columns WHERE table_schema = DATABASE() ORDER BY ordinal_position`,
  postgres: `SELECT table_name AS t, column_name AS c, is_nullable = 'YES' AS nullable
             FROM information_schema.columns WHERE table_schema = current_schema() ORDER BY ordinal_position`,
  sqlite: `SELECT m.name AS t, i.name AS c, NOT i."notnull" AS nullable
           FROM sqlite_master m, pragma_table_info(m.name) i WHERE m.type = 'table' ORDER BY i.cid`,
};

async function columnsOf(engine, db) {
  const tables = {};
  for (const { t, c, nullable } of await db.query(COLUMNS[engine.name])) {
    (tables[t] ??= []).push({ name: c, nullable: Boolean(nullable) });
  }
  return tables;
}

async function expectUsable(store) {
  await store.subscribe('a', { topic: 't' });
  const { id } = await store.publish('t', { body: 'x' });
  expect(await store.receive('a')).toMatchObject([{ id }]);
}

test('all engines have the same tables and columns', async () => {
  const inFile = await columnsOf(sqlite, (await freshStore(sqlite)).db);
  expect(Object.keys(inFile)).toContain('spoolgc_spool');
  expect(Object.keys(inFile).filter((table) => !table.startsWith('spoolgc_'))).toEqual([]);
  expect(await columnsOf(mysql, (await freshStore(mysql)).db)).toEqual(inFile);
  expect(await columnsOf(postgres, (await freshStore(postgres)).db)).toEqual({
    ...inFile,
    spoolgc_arrivals: [...inFile.spoolgc_arrivals, { name: 'written_by', nullable: false }],
  });
});

test("a new SQLite file can shrink, and an application's file keeps its own vacuum mode", async () => {
  const { db } = await freshStore(sqlite);
  expect(await db.query('PRAGMA auto_vacuum')).toEqual([{ auto_vacuum: 2 }]);

  const shared = await sqlite.create();
  await shared.query('PRAGMA auto_vacuum = FULL');
  await shared.query('CREATE TABLE orders (id INT)');
  await expectUsable(await shared.open());
  expect(await shared.query('PRAGMA auto_vacuum')).toEqual([{ auto_vacuum: 1 }]);
});

describe.each(engines)('$name', (engine) => {
  test('every table and every column is explained', async () => {
    const { db } = await freshStore(engine);
    const schema = knownMigrations(engine.name)
      .map(({ text }) => text)
      .join('\n');
    const tables = await columnsOf(engine, db);
    expect(tables).toHaveProperty('spoolgc_spool');
    for (const [table, columns] of Object.entries(tables)) {
      const definition = new RegExp(`^-- \\S.*\\nCREATE TABLE IF NOT EXISTS ${table} \\([^]*?^\\)`, 'm');
      expect(schema, table).toMatch(definition);
      for (const { name } of columns) {
        expect(definition.exec(schema)[0]).toMatch(new RegExp(`^  ${name} .* -- \\S`, 'm'));
      }
    }
  });

  test('migrating again changes nothing', async () => {
    const { store, db } = await freshStore(engine);
    await expectUsable(store);
    const before = await contentsOf(db);
    await db.open({ migrate: true });
    expect(await contentsOf(db)).toEqual(before);
  });

  test('several processes may migrate at once', async () => {
    const db = await engine.create();
    const results = await Promise.all([1, 2, 3, 4].map(() => runCli(['init'], { store: db.address })));
    expect(results).toMatchObject(Array(4).fill({ code: 0, stderr: '' }));
    expect(await db.count('migrations')).toBe(knownMigrations(engine.name).length);
    await expectUsable(await db.open({ migrate: false }));
  });

  test('migrations that start in the same instant agree on one store', async () => {
    const db = await engine.create();
    const stores = await Promise.all([1, 2, 3, 4].map(() => db.open()));
    expect(new Set(stores.map((store) => store.context.id)).size).toBe(1);
    expect(await db.count('holders')).toBe(1);
  });

  test('a migration stopped after any statement is no store, and the next one finishes it', async () => {
    const statements = knownMigrations(engine.name).flatMap(statementsOf);
    const shapeOf = async (db) => ({
      columns: await columnsOf(engine, db),
      rows: Object.values(await contentsOf(db)).map((rows) => rows.length),
    });
    const whole = await shapeOf((await freshStore(engine)).db);

    // PostgreSQL migrates in one transaction, so only a script that is run by hand can stop half way.
    const step = engine === postgres ? 7 : 1;
    for (let done = statements.length - 1; done > 0; done -= step) {
      const db = await engine.create();
      const migration = await db.begin();
      for (const statement of statements.slice(0, done)) await migration.query(statement);
      await migration.commit();
      await expect(db.open({ migrate: false }), `after ${done}`).rejects.toMatchObject({
        hint: expect.stringContaining('spoolgc init'),
      });
      const store = await db.open();
      expect(await shapeOf(db), `after ${done}`).toEqual(whole);
      await expectUsable(store);
      await db.dispose();
    }
  }, 900_000);

  test.each([
    ['every table but that of the migrations', /migrations$/],
    ['every table', /^$/],
  ])('after a cleaner has emptied %s, migrating brings the store back', async (_, spared) => {
    const { store, db } = await freshStore(engine);
    const rowCounts = async () => Object.values(await contentsOf(db)).map((rows) => rows.length);
    const whenNew = await rowCounts();
    await expectUsable(store);
    const migrations = [
      async () => expect(await runCli(['init'], { store: db.address })).toMatchObject({ code: 0 }),
      () => Promise.all([1, 2, 3].map(() => db.open())),
    ];
    for (const migrate of migrations) {
      for (const table of await tableNames(db))
        if (!spared.test(table)) await db.query(`DELETE FROM ${table}`);
      await migrate();
      expect(await rowCounts()).toEqual(whenNew);
      const revived = await db.open({ migrate: false });
      await expectUsable(revived);
      expect(await revived.check()).toMatchObject({ ok: true });
    }
  });

  test('an unknown migration is refused only if it is breaking', async () => {
    const { db } = await freshStore(engine);
    await db.query('INSERT INTO spoolgc_migrations (version, breaking) VALUES (900, 0)');
    await expectUsable(await db.open({ migrate: false }));

    await db.query('INSERT INTO spoolgc_migrations (version, breaking) VALUES (901, 1)');
    const before = await contentsOf(db);
    for (const migrate of [false, true]) {
      await expect(db.open({ migrate })).rejects.toMatchObject({
        code: 'STORE_TOO_NEW',
        message: expect.stringContaining('901'),
        hint: 'Upgrade spoolgc.',
      });
    }
    expect(await contentsOf(db)).toEqual(before);
  });

  test("migrating leaves an application's tables alone", async () => {
    const db = await engine.create();
    await db.query('CREATE TABLE orders (id INT)');
    await db.query('INSERT INTO orders VALUES (7)');
    await expectUsable(await db.open());
    expect((await tableNames(db)).filter((name) => !name.startsWith('spoolgc_'))).toEqual(['orders']);
    expect(await db.query('SELECT id FROM orders')).toEqual([{ id: 7 }]);
  });
});

describe('on postgres', () => {
  const waiting = (db) =>
    db.query(
      "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
    );

  test('an init that is killed half way leaves no table', async () => {
    const db = await postgres.create();
    const blocker = await db.begin();
    await blocker.query('CREATE TABLE spoolgc_arrivals (id int)');
    const init = startCli(['init'], { store: db.address });
    await waitFor(async () => (await waiting(db)).length);
    init.signal('SIGKILL');
    await init.exited;
    // The server has been sent the COMMIT too, and would finish the whole migration if it got the lock in time.
    await waitFor(async () => (await waiting(db)).length === 0);
    await blocker.rollback();
    expect(await tableNames(db)).toEqual([]);
    await expectUsable(await db.open());
  });

  test('a migration that has lost the race locks no table of the store', async () => {
    const { store, db } = await freshStore(postgres);
    await store.subscribe('a', { topic: 't' });
    const { connection } = await db.begin();
    await store.publish('t', { body: 'holds its lock until the test ends' }, { connection });
    await store.context.db.maintenance.migrate(statementsOf(knownMigrations('postgres')[0]));
  });

  test('a database or a schema that is missing is no store, and migrations that start at once create it', async () => {
    const db = await postgres.create();
    const name = `${new URL(db.address).pathname.slice(1)}_New`;
    onTestFinished(() => db.query(`DROP DATABASE IF EXISTS "${name}" WITH (FORCE)`));
    for (const parts of [{ pathname: `/${name}` }, { search: 'schema=Queue' }]) {
      const address = changeAddress(db.address, parts);
      await expect(openStore(address)).rejects.toMatchObject({
        code: 'STORE_NOT_FOUND',
        hint: expect.stringContaining('spoolgc init'),
      });
      const stores = await Promise.all([1, 2, 3].map(() => openStore(address, { migrate: true })));
      onTestFinished(() => Promise.all(stores.map((store) => store.close())));
      expect(new Set(stores.map((store) => store.context.id)).size).toBe(1);
      await expectUsable(stores[0]);
    }
    expect(await tableNames(db)).toEqual([]);
  });
});
