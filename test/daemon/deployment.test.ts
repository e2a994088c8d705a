import { execFile, execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { inspect, promisify } from 'node:util';
import Sqlite from 'better-sqlite3';
import { expect, test } from 'vitest';
import { int } from '../../src/db/columns.js';
import { sql } from '../../src/db/sql.js';
import { openStore } from '../../src/index.js';
import { fileWith, storeWithCli, succeeded } from '../cli/support.js';
import { runCli } from '../support/cli.js';
import { consumeAll } from '../support/consume.js';
import { mysql, postgres, sqlite } from '../support/engines.js';
import { makeGarbage } from '../support/garbage.js';
import { leftoverRows } from '../support/leftovers.js';
import { changeAddress, clientArgs } from '../support/mysql-address.js';
import { findPostgresProgram } from '../support/postgres.js';
import { psql } from '../support/private-postgres.js';
import { privateServer } from '../support/private-server.js';
import { tempDir } from '../support/temp-dir.js';

function certificate(names) {
  const dir = tempDir();
  const [key, cert] = [join(dir, 'key.pem'), join(dir, 'cert.pem')];
  const args = [
    'req',
    '-x509',
    '-newkey',
    'rsa:2048',
    '-nodes',
    '-subj',
    '/CN=test',
    '-addext',
    `subjectAltName=${names}`,
  ];
  execFileSync('openssl', [...args, '-keyout', key, '-out', cert], { stdio: 'ignore' });
  return { key, cert };
}

/** Opens the store, does some work as a transactional worker too, and closes it. */
async function use(address) {
  const store = await openStore(address, { migrate: true });
  try {
    await store.subscribe('a', { topic: 't' });
    await store.publish('t', { body: 'x' });
    await new Promise((resolve, reject) =>
      store.work('a', resolve, { transactional: true }).on('error', reject),
    );
    return await store.context.db.read(function* (tx) {
      const { length } = yield* tx.onlyRow(
        { length: int },
        sql`SELECT LENGTH(variable_value) AS length FROM information_schema.session_status WHERE variable_name = 'Ssl_cipher'`,
      );
      return length > 0 ? 'encrypted' : 'plain';
    });
  } finally {
    await store.close();
  }
}

test('TLS, a socket and a password file work from the address, and a wrong certificate is refused', async () => {
  const [ours, stranger, client] = [
    certificate('IP:127.0.0.1'),
    certificate('DNS:localhost'),
    certificate('DNS:client'),
  ];
  const server = await privateServer(
    `--ssl-cert=${ours.cert}`,
    `--ssl-key=${ours.key}`,
    `--ssl-ca=${client.cert}`,
  );
  const db = await mysql.create(server.address);
  await db.query("GRANT ALL ON *.* TO app@localhost IDENTIFIED BY 'p#ss wörd' REQUIRE X509");
  const withOptions = (search, parts = {}) => changeAddress(db.address, { search, ...parts });

  expect(await use(db.address)).toBe('plain');
  expect(await use(withOptions(`ssl-ca=${ours.cert}`))).toBe('encrypted');
  expect(await use(withOptions('ssl=unverified'))).toBe('encrypted');
  expect(await use(withOptions(`socket=${server.socket}`, { host: 'localhost:1' }))).toBe('plain');
  expect(await use(withOptions(`ssl=verify-ca&ssl-ca=${ours.cert}`, { hostname: 'localhost' }))).toBe(
    'encrypted',
  );
  for (const address of [
    withOptions('ssl=true'),
    withOptions(`ssl-ca=${stranger.cert}`),
    withOptions(`ssl-ca=${ours.cert}`, { hostname: 'localhost' }),
  ]) {
    await expect(use(address)).rejects.toMatchObject({
      code: 'ACCESS_DENIED',
      message: expect.stringMatching(/^TLS could not/),
    });
  }

  const utf16 = fileWith(Buffer.from(readFileSync(ours.cert, 'utf8'), 'utf16le'));
  await expect(use(withOptions(`ssl-ca=${utf16}`))).rejects.toThrow(/ssl-ca that is not a PEM file/);

  const asApp = (password) =>
    withOptions(
      `ssl-ca=${ours.cert}&ssl-cert=${client.cert}&ssl-key=${client.key}&password-file=${fileWith(password)}`,
      { username: 'app' },
    );
  for (const saved of ['p#ss wörd', '\ufeffp#ss wörd\r\n', '\np#ss wörd\n\n'])
    expect(await use(asApp(saved))).toBe('encrypted');
  for (const [saved, words] of [
    ['hunter2\nmore\n', /more than one line/],
    ['\n', /is empty/],
    ['hunter2', /Access was denied/],
  ]) {
    const error = await use(asApp(saved)).catch((thrown) => thrown);
    expect(error.message).toMatch(words);
    expect(inspect(error)).not.toContain('hunter2');
  }
});

test('an address that asks for TLS never falls back to plain text', async () => {
  const db = await mysql.create((await privateServer()).address);
  await expect(use(changeAddress(db.address, { search: 'ssl=unverified' }))).rejects.toThrow(
    /^TLS could not/,
  );
});

test("init --print-sql gives what a team's own tool needs, on every engine", async () => {
  const [onMysql, onSqlite] = [await mysql.create((await privateServer()).address), await sqlite.create()];
  const printed = async (store) => succeeded(await runCli(['init', '--print-sql'], { store })).stdout;
  execFileSync('mariadb', clientArgs(onMysql.address), {
    input: await printed('mysql://nobody@127.0.0.1:1/any'),
  });
  new Sqlite(onSqlite.address).exec(await printed('absent.db')).close();
  const onPostgres = await postgres.create();
  psql(onPostgres.address, await printed('postgres://nobody@127.0.0.1:1/any'));

  for (const db of [onMysql, onSqlite, onPostgres]) {
    const store = await db.open({ migrate: false });
    await store.subscribe('a', { topic: 't' });
    await makeGarbage(store, 2);
    expect(await store.purge()).toMatchObject({ messages: 2 });
  }
  expect(await onSqlite.query('SELECT * FROM pragma_journal_mode, pragma_auto_vacuum')).toEqual([
    { journal_mode: 'wal', auto_vacuum: 2 },
  ]);
});

test("the printed script makes the address's schema, can run twice, and leaves the search path as it was", async () => {
  const db = await postgres.create();
  const address = changeAddress(db.address, { search: `schema=${encodeURIComponent(`It's "$$"`)}` });
  const { stdout: script } = succeeded(await runCli(['init', '--print-sql'], { store: address }));
  expect(psql(db.address, `SET search_path TO mine, public; ${script} ${script} SHOW search_path`)).toMatch(
    /\nmine, public\n$/,
  );
  await (await openStore(address)).close();
  await expect(db.open({ migrate: false })).rejects.toMatchObject({ code: 'STORE_NOT_FOUND' });
});

const outputOf = async (program, args) =>
  (await promisify(execFile)(program, args, { maxBuffer: 1e9, encoding: 'buffer' })).stdout;

const DUMP_TOOLS = {
  async mysql() {
    const server = await privateServer();
    return {
      create: () => mysql.create(server.address),
      dump: (address) =>
        outputOf('mariadb-dump', clientArgs(address).toSpliced(1, 0, '--single-transaction', '--hex-blob')),
      restore: (address, input) => execFileSync('mariadb', clientArgs(address), { input }),
    };
  },
  postgres: () => ({
    create: () => postgres.create(),
    dump: (address) => outputOf(findPostgresProgram('pg_dump'), ['-d', address]),
    restore: psql,
  }),
};

test.each(Object.keys(DUMP_TOOLS))(
  'a dump of %s taken during collection restores to a store that checks clean and carries on',
  async (engine) => {
    const tools = await DUMP_TOOLS[engine]();
    const { store, db } = await storeWithCli(['a', 'b'], tools);
    await store.subscribe('slow', { topic: 'kept' });
    await store.publishMany('kept', Array(500).fill({ body: 'kept' }));
    await makeGarbage(store, 6_000, { subscribers: ['a', 'b'] });

    let isDumping = true;
    const traffic = (async () => {
      while (isDumping) {
        await makeGarbage(store, 50, { subscribers: ['a', 'b'] });
        await store.runJob('rollup');
        await store.purge({ rate: 2_000, budget: '100ms' });
      }
    })();
    await expect.poll(async () => (await store.report()).purged.messages).toBeGreaterThan(0);
    const dump = await tools.dump(db.address);
    isDumping = false;
    await traffic;

    const restored = await tools.create();
    tools.restore(restored.address, dump);
    const again = await restored.open({ migrate: false });
    expect((await again.report()).messages.collectable).toBeGreaterThan(0);
    expect(await again.check()).toMatchObject({ ok: true });
    expect(await consumeAll(again, 'slow')).toHaveLength(500);
    await restored.query('UPDATE spoolgc_refs SET available_at = 0');
    for (const name of ['a', 'b']) await consumeAll(again, name);
    await again.purge();
    expect(await leftoverRows(restored)).toEqual({});
  },
);
