import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import pg from 'pg';
import { expect, inject, onTestFinished, test } from 'vitest';
import { openStore } from '../../src/index.js';
import { expectRefusal, succeeded } from '../cli/support.js';
import { runCli } from '../support/cli.js';
import { consumeAll } from '../support/consume.js';
import { postgres, sqlite } from '../support/engines.js';
import { startListeningDaemon } from '../support/http.js';
import { changeAddress } from '../support/mysql-address.js';
import { onPostgresServer } from '../support/postgres-driver.js';
import { psql } from '../support/private-postgres.js';

const manual = readFileSync(new URL('../../docs/postgres.md', import.meta.url), 'utf8');
const section = /^## Privileges$[^]*?(?=^##)/m.exec(manual)[0];
const [AS_OWNER, AS_MIGRATOR] = [...section.matchAll(/```sql\n([^]*?)```/g)].map(([, script]) => script);
const ROLES = ['migrator', 'app', 'collector'];

test("the manual's grants are enough for an application, the daemon and the one who migrates", async () => {
  const server = inject('postgresServer');
  const ending = `_${randomBytes(6).toString('hex')}`;
  const named = (text) => text.replace(new RegExp(`\\b(${ROLES.join('|')})\\b`, 'g'), `$1${ending}`);
  for (const role of ROLES) await onPostgresServer(server, named(`CREATE ROLE ${role} LOGIN PASSWORD 'p'`));
  onTestFinished(() => onPostgresServer(server, named(`DROP ROLE ${ROLES.join(', ')}`)));
  const db = await postgres.create();
  const plain = (role) => changeAddress(db.address, { username: named(role), password: 'p' });
  const as = (role) => changeAddress(plain(role), { search: 'schema=spoolgc' });
  const run = (role, ...args) => runCli(args, { store: as(role) });

  await expect(openStore(as('migrator'), { migrate: true })).rejects.toMatchObject({ code: 'ACCESS_DENIED' });
  psql(db.address, named(AS_OWNER));
  succeeded(await run('migrator', 'init'));
  await expect(openStore(as('app'))).rejects.toMatchObject({ code: 'ACCESS_DENIED' });
  psql(plain('migrator'), named(AS_MIGRATOR));

  // With nothing to migrate, it asks for no more.
  const store = await openStore(as('app'), { migrate: true });
  onTestFinished(() => store.close());
  await store.topic('t', { ttl: '1d' });
  for (const name of ['a', 'b']) await store.subscribe(name, { topic: 't' });
  const { id } = await store.publish('t', {
    body: randomBytes(600_000),
    idempotencyKey: 'k',
    orderingKey: 'o',
  });
  const connection = new pg.Client({ connectionString: plain('app') }).on('error', () => {});
  await connection.connect();
  onTestFinished(() => connection.end());
  await connection.query('BEGIN');
  await store.publish('t', { body: 'with the order' }, { connection });
  await connection.query('COMMIT');
  await store.hold(id, 'audit');
  await store.why(id);
  expect(await store.report()).toMatchObject({ messages: { stored: 2 } });
  expect(await store.check()).toMatchObject({ ok: true });
  expect(await store.copyTo((await sqlite.create()).address)).toMatchObject({ messages: 2 });
  await store.release(id, 'audit');
  expect(await consumeAll(store, 'a')).toHaveLength(2);
  expect(await store.purge()).toMatchObject({ messages: 0, complete: true });

  const owner = await openStore(as('migrator'));
  onTestFinished(() => owner.close());
  await owner.broker.enable();
  await connection.query("INSERT INTO spoolgc.spoolgc_inbox (topic, body) VALUES ('t', 'from SQL')");
  // A dead row, large enough to be worth a TRUNCATE. Vacuum would shrink the table too, but would keep its file.
  const logs = [1, 2].map((number) => `spoolgc.spoolgc_refcount_log_${number}`);
  for (const log of logs)
    await db.query(
      `BEGIN; INSERT INTO ${log} VALUES ('', 0, '', 0, 0, repeat('x', 2000000)::bytea); ROLLBACK`,
    );
  const filesOfLogs = async () =>
    (await db.query(`SELECT pg_relation_filenode(log) AS file FROM unnest('{${logs}}'::regclass[]) log`)).map(
      ({ file }) => file,
    );
  const firstFiles = await filesOfLogs();
  const { daemon } = await startListeningDaemon(as('collector'));
  for (const name of ['a', 'b']) store.work(name, () => {}, { transactional: name === 'b' });
  await expect.poll(async () => (await store.report()).purged.messages).toBe(3);
  await expect
    .poll(async () => (await filesOfLogs()).filter((file) => firstFiles.includes(file)))
    .toEqual([]);
  daemon.signal('SIGTERM');
  await daemon.exited;
  expect(daemon.stderr).not.toMatch(/failed|ACCESS_DENIED/);
  await store.close();

  const target = (await sqlite.create()).address;
  expectRefusal(await run('app', 'copy', '--to', target, '--move'), 1, /nothing was copied.*TRIGGER/);
  await owner.compact();
  expect(await owner.copyTo(target, { move: true })).toMatchObject({ moved: true });
  expect(await owner.unseal()).toBe(true);
});
