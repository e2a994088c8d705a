import pg from 'pg';
import { expect, inject, onTestFinished, test } from 'vitest';
import { openStore } from '../../src/index.js';
import { storeWithCli, succeeded } from '../cli/support.js';
import { runCli } from '../support/cli.js';
import { postgres, sqlite } from '../support/engines.js';
import { makeGarbage } from '../support/garbage.js';
import { startListeningDaemon } from '../support/http.js';
import { leftoverRows } from '../support/leftovers.js';
import { changeAddress } from '../support/mysql-address.js';
import { onPostgresServer } from '../support/postgres-driver.js';
import { privatePair } from '../support/private-postgres.js';
import { startProxy } from '../support/proxy.js';
import { waitFor } from '../support/wait.js';

async function replicated() {
  const { primary, replica } = await privatePair();
  const fresh = await storeWithCli(['a'], {
    name: 'postgres',
    create: () => postgres.create(primary.address),
  });
  const onReplica = (statement) => onPostgresServer(replica.address, statement);
  async function caughtUp() {
    const [{ lsn }] = await fresh.db.query('SELECT pg_current_wal_flush_lsn() AS lsn');
    await waitFor(
      async () => (await onReplica(`SELECT 1 WHERE pg_last_wal_replay_lsn() >= '${lsn}'`)).length,
    );
  }
  async function configure(change) {
    await onReplica(`ALTER SYSTEM ${change}`);
    await onReplica('SELECT pg_reload_conf()');
  }
  const standby = changeAddress(fresh.db.address, { port: `${replica.port}` });
  return { ...fresh, primary, replica, standby, onReplica, caughtUp, configure };
}

async function opened(address) {
  const store = await openStore(address);
  onTestFinished(() => store.close());
  return store;
}

test('collecting pauses while a standby lags, is paused or is cut off, and not because the primary was idle', async () => {
  const { store, db, cli, primary, replica, onReplica, caughtUp, configure } = await replicated();
  await db.query('CREATE ROLE plain LOGIN');
  const asPlain = changeAddress(replica.address, { username: 'plain' });
  const pacing = { replicas: [asPlain], maxLag: '500ms' };
  const pauseNow = async () => {
    const watch = store.context.db.maintenance.watchLag([asPlain], 500);
    return Promise.all(watch.look()).finally(() => watch.close());
  };
  await makeGarbage(store, 100);
  await caughtUp();

  const lastCommitIsOld = "SELECT 1 WHERE pg_last_xact_replay_timestamp() < now() - interval '1s'";
  await waitFor(async () => (await onReplica(lastCommitIsOld)).length);
  expect(await pauseNow()).toEqual([undefined]);

  for (const other of [primary.address, `${inject('postgresServer')}/postgres`]) {
    await expect(store.purge({ replicas: [other] })).rejects.toMatchObject({
      code: 'UNSUPPORTED_SERVER',
      message: expect.stringContaining('is not a standby'),
    });
  }
  await expect(store.purge({ replicas: ['mysql://root@127.0.0.1:1'] })).rejects.toThrow(/postgres:\/\//);

  await onReplica('SELECT pg_wal_replay_pause()');
  expect(succeeded(await cli(['purge', '--replica', asPlain])).stdout).toMatch(
    /^Deleted 0 messages .* replay is paused\./,
  );
  await configure("SET recovery_min_apply_delay = '1h'");
  await onReplica('SELECT pg_wal_replay_resume()');
  await makeGarbage(store, 50);
  expect(await store.purge({ ...pacing, budget: '1s' })).toMatchObject({
    messages: 0,
    stoppedBy: 'paused',
    reason: expect.stringMatching(/lags by \d+ seconds?, and the limit/),
  });

  const { daemon } = await startListeningDaemon(db.address, ['--replica', asPlain, '--max-lag', '1s']);
  const pauseOf = async () => (await store.report()).collector.paused;
  await expect.poll(pauseOf).toMatch(/lags by/);
  await replica.shutDown();
  await expect.poll(pauseOf).toMatch(/cannot be checked/);
  await replica.start();
  await configure("SET primary_conninfo = ''");
  await configure('RESET recovery_min_apply_delay');
  await expect.poll(pauseOf).toMatch(/no connection to its primary/);
  expect(await db.count('spool')).toBe(150);

  await configure(`SET primary_conninfo = '${primary.address}'`);
  await expect.poll(() => leftoverRows(db)).toEqual({});
  await expect.poll(pauseOf).toBeUndefined();
  expect(daemon.stderr).toMatch(/"paused"[^]*"resumed"/);
});

test('a standby answers questions and refuses writes, and once it is promoted all work follows the address', async () => {
  const { store: direct, db, primary, replica, standby, caughtUp } = await replicated();
  const proxy = await startProxy(db.address);
  onTestFinished(() => proxy.close());
  const store = await opened(proxy.address);
  async function publishInTransaction(body) {
    const connection = new pg.Client({ connectionString: proxy.address }).on('error', () => {});
    await connection.connect();
    onTestFinished(() => connection.end());
    await connection.query('BEGIN');
    await store.publish('t', { body }, { connection });
    return connection;
  }
  const { id } = await direct.publish('t', { body: 'before' });
  await (await publishInTransaction('committed before')).query('COMMIT');
  await publishInTransaction('never committed');
  await direct.report();
  await caughtUp();

  const reader = await opened(standby);
  expect(await reader.report()).toMatchObject({ messages: { stored: 2 } });
  expect((await reader.list({ holder: 'a' })).messages).toHaveLength(2);
  expect(succeeded(await runCli(['why', id], { store: standby })).stdout).toContain(id);
  expect(await reader.check()).toMatchObject({ ok: true, messages: 2 });
  expect(await reader.copyTo((await sqlite.create()).address)).toMatchObject({ messages: 2 });
  for (const write of [
    () => reader.publish('t', { body: 'refused' }),
    () => reader.receive('a'),
    () => reader.subscribe('b', { topic: 't' }),
    () => reader.purge(),
  ])
    await expect(write(), String(write)).rejects.toMatchObject({ code: 'READ_ONLY' });

  const { statusOf } = await startListeningDaemon(proxy.address, ['--replica', standby]);
  await store.subscribe('w', { topic: 'work' });
  await store.subscribe('x', { topic: 'work' });
  const handled = { w: [], x: [] };
  for (const name of ['w', 'x']) {
    const handle = async (delivery) => void handled[name].push(await delivery.text());
    store.work(name, handle, { transactional: name === 'x' }).on('error', () => {});
  }
  await store.publish('work', { body: 'first' });
  await expect.poll(() => handled).toEqual({ w: ['first'], x: ['first'] });
  await expect.poll(() => db.count('spool')).toBe(2);
  await caughtUp();

  // The address moves before the promotion, so every connection meets a server that is still read-only.
  await primary.kill();
  await expect(store.publish('t', { body: 'refused' })).rejects.toMatchObject({ code: 'UNREACHABLE' });
  proxy.retarget(replica.port);
  await expect(store.publish('t', { body: 'refused' })).rejects.toMatchObject({ code: 'READ_ONLY' });
  await replica.promote();

  await store.publish('t', { body: 'after' });
  await (await publishInTransaction('committed after')).query('COMMIT');
  await store.publish('work', { body: 'second' });
  await expect.poll(() => handled).toEqual({ w: ['first', 'second'], x: ['first', 'second'] });
  const deliveries = await store.receive('a', { max: 10 });
  expect(await Promise.all(deliveries.map((one) => one.text()))).toEqual([
    'before',
    'committed before',
    'after',
    'committed after',
  ]);
  await store.ack(deliveries);
  await expect.poll(async () => (await store.report()).messages.stored).toBe(0);
  await expect.poll(() => statusOf('healthz')).toBe(200);
  expect(await store.check()).toMatchObject({ ok: true });
  // So that the test's database can be dropped.
  await primary.start();
});
