import { execFile } from 'node:child_process';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { inspect, promisify } from 'node:util';
import { createPool as createCallbackPool } from 'mysql2';
import { createConnection, createPool, escapeId } from 'mysql2/promise';
import ts from 'typescript';
import { describe, expect, inject, onTestFinished, test } from 'vitest';
import * as column from '../../src/db/columns.js';
import { checkVersion } from '../../src/engines/mysql/server.js';
import { sql } from '../../src/db/sql.js';
import { contentsOf, tableNames } from '../support/contents.js';
import { engines, freshStore, isMariaDb, mysql, postgres, sqlite } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { NOT_DURABLE, startMariaDb } from '../support/mariadb.js';
import { changeAddress, connectionOptions } from '../support/mysql-address.js';
import { startProxy } from '../support/proxy.js';
import { bodies, digest, noise } from '../support/samples.js';
import { tempDir } from '../support/temp-dir.js';
import { addressForRowsOnly } from '../support/users.js';
import { expectRefusal, expectRoundTrip, openForTest, PASSWORD } from './support.js';

describe('an address', () => {
  test.each([
    '',
    ' ',
    ':memory:',
    'store\0.db',
    `mysql://app:${PASSWORD}@127.0.0.1:port/db`,
    `mysql://app:${PASSWORD}@127.0.0.1:99999/db`,
    `mysql://app:${PASSWORD}@127.0.0.1`,
    `mysql://app:${PASSWORD}@/db`,
    `mysql://app:${PASSWORD}/db`,
    `mysql://app:${PASSWORD}#1@127.0.0.1/db`,
    `mysql://app:1#${PASSWORD}@127.0.0.1/db`,
    `mysql://app:1/${PASSWORD}@127.0.0.1/db`,
    `mysql://app:1?${PASSWORD}@127.0.0.1/db`,
    `mysql://app:${PASSWORD}%@127.0.0.1/db`,
    `mysql://app:1/${PASSWORD}@127.0.0.1`,
    `mysql://app:p@127.0.0.1/${PASSWORD}@127.0.0.1/db`,
    `mysql://app:1?${PASSWORD}=1@127.0.0.1/db`,
    `mysql://app:${PASSWORD}@127.0.0.1/db?password=${PASSWORD}`,
    `mysql://app@127.0.0.1/db?password=a&${PASSWORD}=b`,
    `mysql://app@127.0.0.1/db?ssl={"passphrase":"${PASSWORD}"}`,
    `mysql://app@127.0.0.1/db?sslpassword=${PASSWORD}`,
    `mysql://app:${PASSWORD}@127.0.0.1/ends%20`,
    `mysql://app:${PASSWORD}@127.0.0.1/📦`,
    `mysql://app:${PASSWORD}@127.0.0.1/${'n'.repeat(65)}`,
    `//app:${PASSWORD}@127.0.0.1/db`,
    `sqlite://app:${PASSWORD}@127.0.0.1/db`,
    `DATABASE_URL=mysql://app:${PASSWORD}@127.0.0.1/db`,
    `mysql:/app:${PASSWORD}@127.0.0.1/db`,
    `mysql//app:${PASSWORD}@127.0.0.1/db`,
    `mssql://app:${PASSWORD}@127.0.0.1/db`,
    `postgres://app:${PASSWORD}@127.0.0.1`,
    `postgres://app:${PASSWORD}/db`,
    `postgres://app:${PASSWORD}#1@127.0.0.1/db`,
    `postgres://app:1/${PASSWORD}@127.0.0.1/db`,
    `postgres://app:1?${PASSWORD}=1@127.0.0.1/db`,
    `postgres://app:${PASSWORD}@127.0.0.1/${'n'.repeat(64)}`,
    `postgres://app@127.0.0.1/db?password=a&${PASSWORD}=b`,
    `postgres://app@127.0.0.1/db?sslpassword=${PASSWORD}`,
    `app:${PASSWORD}@tcp(127.0.0.1)/db`,
    `Server=127.0.0.1;Database=db;Uid=app;Pwd=${PASSWORD}`,
    `host=127.0.0.1 user=app password=${PASSWORD}`,
  ])('%j is refused without showing its password', async (address) => {
    await expectRefusal('INVALID_ADDRESS', address);
  });

  test('that is neither text nor a pool is refused, as are unknown options', async () => {
    for (const address of [undefined, null, 7, { password: PASSWORD }]) {
      await expectRefusal('INVALID_ARGUMENT', address);
    }
    const dir = tempDir();
    for (const options of [{ migrat: true }, { migrate: 'yes' }, { migrate: true, connections: 0 }, null]) {
      await expectRefusal('INVALID_ARGUMENT', join(dir, 'store.db'), options);
    }
    expect(readdirSync(dir)).toEqual([]);
  });
});

describe('a SQLite file', () => {
  test('that is missing is not created, and neither is a missing folder', async () => {
    const dir = tempDir();
    const { hint } = await expectRefusal('STORE_NOT_FOUND', join(dir, 'store.db'));
    expect(hint).toContain('spoolgc init');
    const { message } = await expectRefusal('STORE_NOT_FOUND', join(dir, 'no', 'x.db'), { migrate: true });
    expect(message).toContain(`folder ${join(dir, 'no')}`);
    await expectRefusal('NOT_A_STORE', dir, { migrate: true });
    expect(readdirSync(dir)).toEqual([]);
  });

  test.each([
    { what: 'text', content: 'Dear reader,\n'.repeat(100), migrate: false },
    { what: 'text', content: 'Dear reader,\n'.repeat(100), migrate: true },
    { what: 'one byte', content: '\n', migrate: true },
    { what: 'nothing', content: '', migrate: false },
  ])('that holds $what is left as it is (migrate: $migrate)', async ({ content, migrate }) => {
    const dir = tempDir();
    writeFileSync(join(dir, 'notes'), content);
    await expectRefusal('NOT_A_STORE', join(dir, 'notes'), { migrate });
    expect(readFileSync(join(dir, 'notes'), 'utf8')).toBe(content);
    expect(readdirSync(dir)).toEqual(['notes']);
  });

  test('of another program is left as it is', async () => {
    const db = await sqlite.create();
    await db.query('CREATE TABLE orders (id INT)');
    const before = digest(readFileSync(db.address));
    await expectRefusal('NOT_A_STORE', db.address);
    expect(digest(readFileSync(db.address))).toBe(before);
  });

  test('is in WAL mode, and syncs every commit after reopening too', async () => {
    const { store, db } = await freshStore(sqlite);
    for (const { context } of [store, await db.open({ migrate: false })]) {
      const settings = await context.db.transaction((tx) =>
        tx.row(
          { journal_mode: column.text, synchronous: column.int },
          sql`SELECT * FROM pragma_journal_mode, pragma_synchronous`,
        ),
      );
      expect(settings).toEqual({ journal_mode: 'wal', synchronous: 2 });
    }
  });
});

describe('a MySQL server', () => {
  test('gets a missing database only from a migration', async () => {
    const db = await mysql.create();
    const { database } = connectionOptions(db.address);
    const server = await createConnection(connectionOptions(inject('mysqlServer')));
    onTestFinished(() => server.end());
    await server.query('DROP DATABASE ??', [database]);

    await expectRefusal('STORE_NOT_FOUND', db.address);
    expect((await server.query('SHOW DATABASES LIKE ?', [database]))[0]).toEqual([]);
    await expectRoundTrip(await db.open());
  });

  test('whose database belongs to another program is left as it is', async () => {
    const db = await mysql.create();
    await db.query('CREATE TABLE orders (id INT)');
    await expectRefusal('STORE_NOT_FOUND', db.address);
    expect(await tableNames(db)).toEqual(['orders']);
  });

  test('takes a password with any characters, refuses a wrong one, and shows neither', async () => {
    const { db } = await freshStore(mysql);
    const address = await addressForRowsOnly(db, `${PASSWORD}#/?%@: x`);
    const store = await openForTest(address.replace('mysql:', 'mariadb:'));
    expect(store.name + inspect(store, { depth: null, showHidden: true })).not.toContain(PASSWORD);
    for (const migrate of [false, true]) {
      await expectRefusal('ACCESS_DENIED', changeAddress(address, { password: PASSWORD }), { migrate });
    }
  });

  test('is asked for its public key only if the address or the pool allows it', async () => {
    const { db } = await freshStore(mysql);
    const allowing = await addressForRowsOnly(db, PASSWORD);
    const plain = changeAddress(allowing, { search: '' });
    for (const [address, allowed] of [
      [plain, false],
      [allowing, true],
    ]) {
      const pool = createPool(address);
      onTestFinished(() => pool.end());
      // MariaDB has no use for the key, so there both addresses work.
      const errors = [];
      for (const where of [pool, address]) {
        const store = await openForTest(where).catch((error) => void errors.push(error));
        if (store) expect(Boolean(store.context.db.address.options.allowPublicKeyRetrieval)).toBe(allowed);
      }
      const refusal = {
        code: 'ACCESS_DENIED',
        hint: expect.stringContaining('?allowPublicKeyRetrieval=true'),
      };
      expect(errors).toMatchObject(allowed || (await isMariaDb(db)) ? [] : [refusal, refusal]);
    }
  });

  test('that cannot be reached is named, without the password', async () => {
    const proxy = await startProxy((await mysql.create()).address);
    await proxy.close();
    const address = changeAddress(proxy.address, { password: PASSWORD });
    for (const migrate of [false, true]) {
      const { message } = await expectRefusal('UNREACHABLE', address, { migrate });
      expect(message).toContain(`127.0.0.1:${proxy.port}`);
    }
  });

  test('that is too old is refused before anything is made', async () => {
    const server = await startMariaDb({ args: [...NOT_DURABLE, '--version=10.5.27-MariaDB'] });
    onTestFinished(() => server.stop());
    const db = await mysql.create(server.address);
    const error = await expectRefusal('UNSUPPORTED_SERVER', db.address, { migrate: true });
    expect(error.message).toContain('10.5.27');
    expect(error.hint).toContain('10.6');
    expect(await tableNames(db)).toEqual([]);
  });

  test('is judged by the version of its own kind', () => {
    for (const version of [
      '5.7.44-log',
      '8.0.3-rc-log',
      '8.0.21',
      '5.5.5-10.5.27-MariaDB',
      '10.3.39-MariaDB-0+deb10u1',
    ]) {
      expect(() => checkVersion(version), version).toThrow('too old');
    }
    for (const version of [
      '8.0.22',
      '8.0.36-28',
      '8.4.0',
      '9.1.0',
      '5.5.5-10.6.4-MariaDB',
      '10.11.6-MariaDB',
      '11.0.2-MariaDB',
    ]) {
      expect(() => checkVersion(version), version).not.toThrow();
    }
  });

  test('that only looks like MySQL is refused by its name', () => {
    for (const [version, comment, name] of [
      ['8.0.11-TiDB-v8.5.0', '', 'TiDB'],
      ['8.0.36', 'TiDB Server (Apache License 2.0) Community Edition', 'TiDB'],
      ['8.0.40-Vitess', '', 'Vitess'],
      ['5.7.25-OceanBase_CE-v4.3.5', '', 'OceanBase'],
      ['8.0.33', 'Dolt', 'Dolt'],
    ]) {
      expect(() => checkVersion(version, comment), version).toThrow(`The server is ${name} `);
    }
  });

  test.each(['my-shop', 'shop.v2', 'a@b', 'my shop', 'a`b', "it's", 'größe_店', '50%/?#'])(
    'makes a store in a database named %s, and prints a name that opens it',
    async (ending) => {
      const database = `spoolgc_test_${process.pid}${ending}`;
      const server = await createConnection(connectionOptions(inject('mysqlServer')));
      onTestFinished(async () => {
        await server.query(`DROP DATABASE IF EXISTS ${escapeId(database, true)}`);
        await server.end();
      });
      const pool = createPool({ ...connectionOptions(inject('mysqlServer')), database });
      onTestFinished(() => pool.end());
      const { name } = await openForTest(pool, { migrate: true });
      expect((await pool.query('SELECT DATABASE() AS name FROM spoolgc_store'))[0]).toEqual([
        { name: database },
      ]);
      const { password, search } = new URL(inject('mysqlServer'));
      await expectRoundTrip(await openForTest(changeAddress(name, { password, search })));
    },
  );

  test('lets a user who may only read and write rows do everything but migrate', async () => {
    const db = await mysql.create();
    const address = await addressForRowsOnly(db, PASSWORD);
    await expectRefusal('ACCESS_DENIED', address, { migrate: true });
    await db.open();
    const store = await openForTest(address, { migrate: true });
    const connection = await createConnection(address);
    onTestFinished(() => connection.end());

    for (const options of [{}, { connection }]) {
      await connection.beginTransaction();
      for (const name of ['a', 'b']) await store.subscribe(name, { topic: 't' }, options);
      const [{ id }] = await store.publishMany('t', [...bodies(2), { body: noise(600_000) }], options);
      await store.hold(id, 'audit', options);
      await connection.query('COMMIT AND CHAIN');
      expect(await store.ack(await store.receive('a', { max: 9 }, options), options)).toEqual({
        acknowledged: 3,
      });
      await store.release(id, 'audit', options);
      await store.unsubscribe('b', { force: true }, options);
      await store.configure({ maxMessageSize: '1 MB' }, options);
      await connection.commit();
      expect((await store.report()).messages.stored).toBe(3);
      await store.runJob('rollup');
      expect(await store.purge()).toMatchObject({ complete: true });
      expect(await leftoverRows(db)).toEqual({});
    }
  });
});

test('a driver is loaded only for a store on its engine', async () => {
  const script = `
    import { createRequire } from 'node:module';
    const { openStore } = await import(${JSON.stringify(new URL('../../dist/src/index.js', import.meta.url))});
    for (const address of process.argv.slice(1)) {
      await (await openStore(address, { migrate: true })).close();
      const loaded = Object.keys(createRequire(import.meta.url).cache).join();
      console.log(['better-sqlite3', 'mysql2', 'pg'].filter((name) => loaded.includes('node_modules/' + name)).join());
    }`;
  async function loadedAfterEach(...order) {
    const addresses = await Promise.all(order.map(async (engine) => (await engine.create()).address));
    const args = ['--input-type=module', '--eval', script, ...addresses];
    return (await promisify(execFile)(process.execPath, args)).stdout.split('\n').slice(0, -1);
  }
  expect(await loadedAfterEach(mysql, sqlite)).toEqual(['mysql2', 'better-sqlite3,mysql2']);
  expect(await loadedAfterEach(postgres)).toEqual(['pg']);
});

test("the published types import no driver's", () => {
  const files = new Set([fileURLToPath(new URL('../../dist/src/index.d.ts', import.meta.url))]);
  const packages = new Set();
  for (const file of files) {
    for (const { fileName } of ts.preProcessFile(readFileSync(file, 'utf8')).importedFiles) {
      if (fileName.startsWith('.')) files.add(join(file, '..', fileName.replace(/js$/, 'd.ts')));
      else packages.add(fileName);
    }
  }
  expect(packages).toContain('node:events');
  expect([...packages].filter((name) => /^(pg|mysql2|better-sqlite3)/.test(name))).toEqual([]);
});

describe("an application's pool", () => {
  const ODD_OPTIONS = {
    rowsAsArray: true,
    nestTables: true,
    typeCast: () => 'cast',
    supportBigNumbers: true,
    bigNumberStrings: true,
    namedPlaceholders: true,
    flags: ['-FOUND_ROWS'],
    charset: 'latin1',
    timezone: '+13:00',
  };

  async function poolFor(options = {}) {
    const pool = createPool({ ...connectionOptions((await mysql.create()).address), ...options });
    onTestFinished(() => pool.end());
    return pool;
  }

  test('works whatever its options', async () => {
    await expectRoundTrip(await openForTest(await poolFor(ODD_OPTIONS), { migrate: true }));
  });

  test('works through the callback API, made from a URL', async () => {
    const pool = createCallbackPool((await mysql.create()).address);
    onTestFinished(() => pool.promise().end());
    await expectRoundTrip(await openForTest(pool, { migrate: true }));
  });

  test('works while the application has every connection, and stays open after close', async () => {
    const pool = await poolFor({ connectionLimit: 1 });
    const connection = await pool.getConnection();
    const store = await openForTest(pool, { migrate: true });
    await expectRoundTrip(store);
    await connection.beginTransaction();
    const { id } = await store.publish('📦', { body: 'x' }, { connection });
    expect(await store.hold(id, 'audit', { connection })).toBe(true);
    await connection.commit();
    connection.release();

    await store.close();
    expect((await pool.query('SELECT COUNT(*) AS n FROM spoolgc_refs'))[0]).toEqual([{ n: 2 }]);
  });

  test('from a mysql2 that always fetches the public key logs in as it does', async () => {
    const { db } = await freshStore(mysql);
    const pool = createPool(connectionOptions(await addressForRowsOnly(db, PASSWORD)));
    onTestFinished(() => pool.end());
    // As in version 3.14, which has no such option.
    delete pool.pool.config.connectionConfig.allowPublicKeyRetrieval;
    const store = await openForTest(pool);
    expect(store.context.db.address.options.allowPublicKeyRetrieval).toBe(true);
  });

  test('that names no database is refused', async () => {
    await expectRefusal('INVALID_ADDRESS', await poolFor({ database: undefined, password: PASSWORD }));
  });
});

describe.each(engines)('closing a store on $name', (engine) => {
  test('lets calls that have begun finish, and may be repeated', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('a', { topic: 't' });
    const published = Promise.all(bodies(30).map((message) => store.publish('t', message)));
    await Promise.all([store.close(), store.close()]);
    await store.close();
    expect(await published).toHaveLength(30);
    expect(await db.count('spool')).toBe(30);
  });

  test('makes every later call fail with STORE_CLOSED and change nothing', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('a', { topic: 't' });
    const { id } = await store.publish('t', { body: noise(600_000) });
    const [delivery] = await store.receive('a');
    const before = await contentsOf(db);
    await store.close();

    const caller = await db.begin();
    const writes = [{}, { connection: caller.connection }].flatMap((options) => [
      () => store.subscribe('b', { topic: 't' }, options),
      () => store.unsubscribe('a', { force: true }, options),
      () => store.publish('t', { body: 'x' }, options),
      () => store.receive('a', options),
      () => store.ack(delivery, options),
      () => store.hold(id, 'audit', options),
      () => store.release(id, 'audit', options),
      () => store.configure({ maxMessageSize: 1 }, options),
    ]);
    const others = [() => store.get(id), () => delivery.bytes(), () => store.purge(), () => store.report()];
    for (const call of [...writes, ...others]) {
      await expect(async () => call(), String(call)).rejects.toMatchObject({ code: 'STORE_CLOSED' });
    }
    await caller.commit();
    expect(await contentsOf(db)).toEqual(before);
  });
});
