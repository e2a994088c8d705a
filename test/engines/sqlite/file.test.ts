import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, chownSync, cpSync, existsSync, mkdirSync, readFileSync } from 'node:fs';
import { realpathSync, renameSync, rmSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import Sqlite from 'better-sqlite3';
import { describe, expect, onTestFinished, test } from 'vitest';
import { openStore } from '../../../src/index.js';
import { bodiesFor, expectRefusal, storeWithCli, succeeded } from '../../cli/support.js';
import { sqlite } from '../../support/engines.js';
import { startListeningDaemon } from '../../support/http.js';
import { secondCopyOfSqlite } from '../../support/second-copy.js';
import { tempDir } from '../../support/temp-dir.js';

const BUILT = new URL('../../../dist/src/index.js', import.meta.url).href;

function startProgram(code: string) {
  const child = spawn(process.execPath, ['--input-type=module', '-e', code], {
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  onTestFinished(() => void child.kill('SIGKILL'));
  return child;
}

/** The built package in a folder that every user can read, beside the given node_modules. */
function installedCopy(modules = realpathSync('node_modules')): string {
  const dir = tempDir();
  chmodSync(dir, 0o755);
  for (const part of ['dist', 'schema', 'package.json']) cpSync(part, join(dir, part), { recursive: true });
  symlinkSync(modules, join(dir, 'node_modules'));
  return dir;
}

describe('a second copy of SQLite in the process', () => {
  /** Runs `steps` in a process that is then killed. Gives what it noted, and the messages that survive. */
  async function runAndKill(steps: string) {
    const { store, db } = await storeWithCli();
    await store.close();
    const child = startProgram(`
      import { writeSync } from 'node:fs';
      import { createRequire } from 'node:module';
      import { fromKysely, openStore } from '${BUILT}';
      const Other = createRequire(process.cwd() + '/')(${JSON.stringify(secondCopyOfSqlite())});
      const path = ${JSON.stringify(db.address)};
      const noted = [];
      const note = async (call) => {
        try { await call(); noted.push('ok'); } catch (error) { noted.push(error.message); }
      };
      ${steps}
      writeSync(1, JSON.stringify(noted));
      process.kill(process.pid, 'SIGKILL');`);
    const noted = JSON.parse(await text(child.stdout));
    return { noted, db, bodies: await bodiesFor(await db.open(), 'a') };
  }
  const REFUSED = expect.stringMatching(/^A second copy of SQLite in this process has opened/);
  const LOST_WAL = expect.stringMatching(/^The -wal or -shm file of .* was deleted/);

  test("is refused as a connection, and the application's later commits survive the store's close", async () => {
    const { noted, bodies, db } = await runAndKill(`
      const store = await openStore(path);
      await store.publish('t', { body: 'before' });
      const db = new Other(path);
      await note(db.transaction(() => store.publishSync('t', { body: 'x' }, { connection: db })));
      await note(() => store.publish('t', { body: 'y' }));
      await store.close();
      db.exec('CREATE TABLE orders AS SELECT 7 AS id');`);
    expect({ noted, bodies }).toEqual({ noted: [REFUSED, REFUSED], bodies: ['before'] });
    expect(await db.query('SELECT id FROM orders')).toEqual([{ id: 7 }]);
  });

  test('is refused behind a query builder', async () => {
    const { noted, bodies } = await runAndKill(`
      const { Kysely, SqliteDialect } = await import('kysely');
      const store = await openStore(path);
      const db = new Kysely({ dialect: new SqliteDialect({ database: new Other(path) }) });
      await note(() =>
        db.transaction().execute((trx) => store.publish('t', { body: 'x' }, { connection: fromKysely(trx) })));`);
    expect({ noted, bodies }).toEqual({ noted: [REFUSED], bodies: [] });
  });

  test('that has the file open keeps the store from opening, and loses nothing by that', async () => {
    const { noted, db } = await runAndKill(`
      const db = new Other(path).exec('CREATE TABLE orders AS SELECT 7 AS id');
      await note(() => openStore(path));
      db.exec('INSERT INTO orders VALUES (8)');`);
    expect(noted).toEqual([REFUSED]);
    expect(await db.query('SELECT id FROM orders')).toEqual([{ id: 7 }, { id: 8 }]);
  });

  test('that opens the file later is noticed, though it is never passed', async () => {
    const { noted, bodies } = await runAndKill(`
      const store = await openStore(path);
      const db = new Other(path).exec('SELECT 1 FROM spoolgc_store');
      do await note(() => store.publish('t', { body: 'x' }).then(() => new Promise((go) => setTimeout(go, 200))));
      while (noted.at(-1) === 'ok');`);
    expect(noted.at(-1)).toEqual(REFUSED);
    expect(bodies).toHaveLength(noted.length - 1);
  });

  test('that came and went has deleted the WAL, and no publish is confirmed into that', async () => {
    const { noted, bodies } = await runAndKill(`
      const store = await openStore(path);
      await store.publish('t', { body: 'before' });
      new Other(path).exec('SELECT 1 FROM spoolgc_store').close();
      await note(() => store.publish('t', { body: 'after' }));`);
    expect({ noted, bodies }).toEqual({ noted: [LOST_WAL], bodies: ['before'] });
  });

  test('may use another file', async () => {
    const { store } = await storeWithCli();
    const Other = createRequire(import.meta.url)(secondCopyOfSqlite());
    const other = new Other(join(tempDir(), 'other.db'));
    onTestFinished(() => void other.close());
    other.exec('PRAGMA journal_mode = WAL; CREATE TABLE orders (id)');
    const again = await openStore(store.name);
    onTestFinished(() => again.close());
    expect(await again.publish('t', { body: 'x' })).toMatchObject({ stored: true });
  });
});

describe('a file that goes while the store is open', () => {
  const GONE = { code: 'STORE_NOT_FOUND', message: expect.stringMatching(/deleted, moved or replaced/) };
  const removeAll = (path) => ['', '-wal', '-shm'].forEach((ending) => rmSync(path + ending));

  async function storeWithBackup() {
    const { store, db, cli } = await storeWithCli();
    await store.publish('t', { body: 'backed up' });
    await db.query('VACUUM INTO ?', [`${db.address}.backup`]);
    return { store, db, cli, restore: () => renameSync(`${db.address}.backup`, db.address) };
  }

  test('fails publishers and the probe of a daemon, which leave the restored file alone', async () => {
    const { store, db, cli, restore } = await storeWithBackup();
    const { daemon, statusOf } = await startListeningDaemon(db.address);
    await expect.poll(() => statusOf('healthz')).toBe(200);

    removeAll(db.address);
    await expect(store.publish('t', { body: 'x' })).rejects.toMatchObject(GONE);
    await expect.poll(() => statusOf('healthz')).toBe(503);
    expect(existsSync(db.address)).toBe(false);

    restore();
    await expect(store.publish('t', { body: 'x' })).rejects.toMatchObject(GONE);
    await expect(store.receive('a')).rejects.toMatchObject(GONE);
    await expect.poll(() => daemon.stderr).toMatch(/deleted, moved or replaced/);
    const restored = await db.open();
    await restored.publish('t', { body: 'new' });
    expect(await statusOf('healthz')).toBe(503);
    daemon.signal('SIGTERM');
    await Promise.all([daemon.exited, store.close()]);
    expect(await bodiesFor(restored, 'a')).toEqual(['backed up', 'new']);
    succeeded(await cli(['check']));
  });

  test("fails a call on the application's old connection, also once the store has been opened anew", async () => {
    const { store, db, restore } = await storeWithBackup();
    const { connection } = await db.begin();
    removeAll(db.address);
    restore();
    await expect(async () => store.publish('t', { body: 'x' }, { connection })).rejects.toMatchObject(GONE);
    await expect(async () => (await db.open()).publish('t', { body: 'x' }, { connection })).rejects.toThrow(
      /leads to a copy of the store/,
    );
  });

  test("fails a handler's transaction that had begun", async () => {
    const { store, db } = await storeWithBackup();
    const worker = store.work('a', () => renameSync(db.address, `${db.address}.away`), {
      transactional: true,
    });
    expect(await new Promise((resolve) => worker.on('error', resolve))).toMatchObject(GONE);
    const stopped = worker.stop();
    renameSync(`${db.address}.away`, db.address);
    await stopped;
    expect(await db.count('refs')).toBe(1);
  });

  test('a WAL that is deleted fails later writes, and close saves what it had', async () => {
    const { store, db, cli } = await storeWithCli();
    await store.publish('t', { body: 'only in the WAL' });
    rmSync(`${db.address}-wal`);
    await expect(store.publish('t', { body: 'x' })).rejects.toThrow(/-wal or -shm file .* was deleted/);
    await store.close();
    rmSync(`${db.address}-shm`);
    expect(succeeded(await cli(['receive', 'a', '--max', '9'])).stdout).toContain('only in the WAL');
  });
});

test("publish refuses the store's own files, whose closing would drop its locks", async () => {
  const { db, cli } = await storeWithCli();
  for (const file of [db.address, `${db.address}-shm`])
    expectRefusal(
      await cli(['publish', 't', 'package.json', file], { cwd: '.' }),
      2,
      /a file of the store itself/,
    );
  expect(await db.count('spool')).toBe(0);
});

test("a handler's write through another path to its file is refused, not left to wait for the handler", async () => {
  const { store, db } = await storeWithCli();
  symlinkSync(db.address, `${db.address}.link`);
  const linked = await openStore(`${db.address}.link`);
  onTestFinished(() => linked.close());
  await store.publish('t', { body: 'x' });
  const outcome = await new Promise((resolve) =>
    store.work('a', () => linked.publish('t', { body: 'y' }).then(resolve, resolve), { transactional: true }),
  );
  expect(outcome).toMatchObject({ code: 'INVALID_CONNECTION' });
});

test("the store syncs a handler's transaction, and leaves the application's own setting alone", async () => {
  const { store, db } = await storeWithCli();
  const [NORMAL, FULL] = [1, 2];
  const own = new Sqlite(db.address);
  onTestFinished(() => void own.close());
  own.transaction(() => store.publishSync('t', { body: 'x' }, { connection: own })).immediate();
  expect(own.pragma('synchronous', { simple: true })).toBe(NORMAL);
  const lent = await new Promise((resolve) =>
    store.work<Sqlite.Database>(
      'a',
      (_, { connection }) => resolve(connection.pragma('synchronous', { simple: true })),
      { transactional: true },
    ),
  );
  expect(lent).toBe(FULL);
});

test('better-sqlite3 13 is refused on a Node that it would crash', async () => {
  const dir = installedCopy();
  const driver = join(dir, 'dist/node_modules/better-sqlite3');
  mkdirSync(driver, { recursive: true });
  writeFileSync(join(driver, 'package.json'), '{"version":"13.2.0"}');
  const child = startProgram(`
    Object.defineProperty(process.versions, 'node', { value: '20.19.0' });
    const { openStore } = await import(${JSON.stringify(join(dir, 'dist/src/index.js'))});
    await openStore(${JSON.stringify(join(dir, 'store.db'))}, { migrate: true }).catch((error) => console.log(error.message));`);
  expect(await text(child.stdout)).toMatch(/^better-sqlite3 13 needs Node 22/);
});

describe('the mode of a new file', () => {
  test('lets the users of the service and of the application share it, whichever is first', async () => {
    const unit = readFileSync('deploy/spoolgc.service', 'utf8');
    const setting = (name) => parseInt(new RegExp(`^${name}=(\\d+)`, 'm').exec(unit)![1], 8);
    // Only root can become other users. For anyone else, the modes have to show it.
    const isRoot = process.getuid?.() === 0;
    const GROUP = 61_001;
    const service = { id: GROUP, umask: setting('UMask') };
    const application = { id: 61_002, umask: 0o022 };
    const dir = installedCopy();

    async function publishAs({ id, umask }, path) {
      const child = startProgram(`
        const { openStore } = await import(${JSON.stringify(join(dir, 'dist/src/index.js'))});
        // Loads the driver, from a folder that the user may be unable to read.
        await (await openStore(${JSON.stringify(join(tempDir(), 'first.db'))}, { migrate: true })).close();
        if (${isRoot}) process.setgroups([${GROUP}]), process.setgid(${id}), process.setuid(${id});
        process.umask(${umask});
        try {
          const store = await openStore(${JSON.stringify(path)}, { migrate: true });
          await store.subscribe('a', { topic: 't' });
          await store.publish('t', { body: 'x' });
          console.log('published');
          process.stdin.on('end', () => store.close()).resume();
        } catch (error) {
          console.log(error.message);
        }`);
      return String((await once(child.stdout, 'data'))[0]).trim();
    }

    for (const users of [
      [service, application],
      [application, service],
    ]) {
      const folder = join(dir, `state-${users[0].id}`);
      mkdirSync(folder);
      if (isRoot) chownSync(folder, service.id, GROUP);
      chmodSync(folder, setting('StateDirectoryMode'));
      const path = join(folder, 'store.db');
      for (const user of users) expect(await publishAs(user, path)).toBe('published');
      for (const ending of ['', '-wal', '-shm']) {
        const { mode, gid } = statSync(path + ending);
        expect([mode & 0o062, gid]).toEqual([0o060, statSync(folder).gid]);
      }
    }
  });

  test('lets no group write in an ordinary folder', async () => {
    const db = await sqlite.create();
    chmodSync(join(db.address, '..'), 0o1777);
    await db.open();
    expect(statSync(db.address).mode & 0o022).toBe(0);
  });
});
