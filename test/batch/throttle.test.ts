import { statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { BatchSize } from '../../src/batch/batch-size.js';
import { openStore } from '../../src/index.js';
import { storeWithCli, succeeded } from '../cli/support.js';
import { runCli } from '../support/cli.js';
import { engines, mysql } from '../support/engines.js';
import { makeGarbage } from '../support/garbage.js';
import { request, startListeningDaemon } from '../support/http.js';
import { leftoverRows } from '../support/leftovers.js';
import { changeAddress } from '../support/mysql-address.js';
import { privateServer } from '../support/private-server.js';
import { startProxy } from '../support/proxy.js';

test('batches shrink while they take longer than the target, and grow back', () => {
  const batchSize = new BatchSize(100);
  const full = batchSize.rows;
  // A server that needs 0.1 ms a row.
  for (let batch = 0; batch < 20; batch++) batchSize.succeeded(batchSize.rows * 0.1);
  expect(batchSize.rows).toBeCloseTo(1_000, -1);
  // One whose every commit is slow gains nothing from tiny batches.
  for (let batch = 0; batch < 20; batch++) batchSize.succeeded(500);
  expect(batchSize.rows).toBe(full / 32);
  while (batchSize.shrink());
  expect(batchSize.rows).toBeLessThan(10);
  for (let batch = 0; batch < 200; batch++) batchSize.succeeded(1);
  expect(batchSize.rows).toBe(full);
});

describe.each(engines)('$name', (engine) => {
  test('a dry run that is asked to stop says that its figures are partial', async () => {
    const { store } = await storeWithCli(['a'], engine);
    await makeGarbage(store, 10);
    expect(await store.purge({ dryRun: true, signal: AbortSignal.abort() })).toMatchObject({
      messages: 0,
      complete: false,
      stoppedBy: 'aborted',
    });
    expect(await store.purge({ dryRun: true })).toMatchObject({ messages: 10, complete: true });
  });

  test('a purge keeps to its rate, and when its budget is spent says so and how to go on', async () => {
    const { store, db, cli } = await storeWithCli(['a'], engine);
    await makeGarbage(store, 3_000);
    const steps = [];
    const result = await store.purge({
      rate: 200,
      budget: '1s',
      onProgress: ({ messages }) => steps.push(messages),
    });
    expect(result).toMatchObject({
      complete: false,
      stoppedBy: 'budget',
      reason: 'Its time budget of 1s is spent.',
    });
    expect(result.messages).toBeLessThanOrEqual(220);
    expect(steps.at(-1) ?? 0).toBe(result.messages);
    expect(steps).toEqual(steps.map((_, index) => 20 * (index + 1)));
    expect(await db.count('spool')).toBe(3_000 - result.messages);

    expect(succeeded(await cli(['purge', '--rate', '10', '--budget', '200ms'])).stdout).toMatch(
      /stopped short.* leave out --budget/,
    );
    expect(await store.purge()).toMatchObject({ complete: true });
    expect(await leftoverRows(db)).toEqual({});
  });
});

async function replicated() {
  const [primary, replica] = await Promise.all([
    privateServer('--server-id=1', '--log-bin=binlog', '--binlog-format=ROW'),
    privateServer('--server-id=2', '--read-only'),
  ]);
  const onReplica = (await mysql.create(replica.address)).query;
  await onReplica(
    `CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = ${primary.port}, MASTER_USER = 'root', MASTER_USE_GTID = slave_pos`,
  );
  await onReplica('START SLAVE');
  const fresh = await storeWithCli(['a'], { create: () => mysql.create(primary.address) });
  await fresh.db.query('CREATE USER app@localhost');
  await fresh.db.query('GRANT SELECT, INSERT, UPDATE, DELETE ON *.* TO app@localhost');
  const database = new URL(fresh.db.address).pathname.slice(1);
  const replicatedCount = async () =>
    Number((await onReplica(`SELECT COUNT(*) AS n FROM ${database}.spoolgc_spool`))[0].n);
  return {
    ...fresh,
    primary,
    replica,
    onReplica,
    replicatedCount,
    asApp: changeAddress(fresh.db.address, { username: 'app' }),
  };
}

test('collecting pauses while a real replica lags or has stopped, shows it, and goes on by itself', async () => {
  const { store, db, cli, replica, onReplica, replicatedCount } = await replicated();
  await db.query("GRANT SLAVE MONITOR ON *.* TO monitor@localhost IDENTIFIED BY 'm'");
  const asMonitor = changeAddress(replica.address, { username: 'monitor', password: 'm' });
  await makeGarbage(store, 100);
  await expect.poll(replicatedCount).toBe(100);

  await onReplica('STOP SLAVE');
  const stopped = succeeded(await cli(['purge', '--replica', asMonitor]));
  expect(stopped.stdout).toMatch(
    /^Deleted 0 messages .* is not replicating\..* leaving out --replica overrides/,
  );

  const { url, daemon, statusOf } = await startListeningDaemon(db.address, [
    '--replica',
    asMonitor,
    '--max-lag',
    '1s',
  ]);
  const pauseOf = async () => (await store.report()).collector.paused;
  await expect.poll(pauseOf).toMatch(/is not replicating/);
  await expect
    .poll(async () => (await request(`${url}metrics`)).body)
    .toMatch(/^spoolgc_collector_paused 1$/m);
  expect((await cli(['report'])).stdout).toMatch(/^ALARM: Collecting is paused/m);
  expect(await statusOf('healthz')).toBe(200);
  expect(await db.count('spool')).toBe(100);

  await onReplica('CHANGE MASTER TO MASTER_DELAY = 3600');
  await onReplica('START SLAVE');
  await expect.poll(pauseOf).toMatch(/lags by \d+ seconds, and the limit is 1 second/);
  await makeGarbage(store, 50);
  const lagging = await store.purge({ replicas: [asMonitor], maxLag: '1s', budget: '1s' });
  expect(lagging).toMatchObject({ messages: 0, stoppedBy: 'paused' });

  for (const statement of ['STOP SLAVE', 'CHANGE MASTER TO MASTER_DELAY = 0', 'START SLAVE'])
    await onReplica(statement);
  await expect.poll(() => leftoverRows(db)).toEqual({});
  await expect.poll(replicatedCount).toBe(0);
  expect(await pauseOf()).toBeUndefined();
  expect(daemon.stderr).toMatch(/"paused"[^]*"resumed"/);
});

test('a purge keeps bodies out of the binary log, or says what it will write there', async () => {
  const { store, db, primary, asApp } = await replicated();
  const logged = async (purge) => {
    const size = () => statSync(join(primary.dataDir, 'binlog.000001')).size;
    const before = size();
    return { ...(await purge()), logged: size() - before };
  };
  const garbage = () => makeGarbage(store, 100, { body: Buffer.alloc(50_000) });

  await garbage();
  expect((await runCli(['purge', '--dry-run'], { store: asApp })).stdout).toMatch(
    /would write about 5\.02 MB to the binary log/,
  );
  const limited = await openStore(asApp);
  onTestFinished(() => limited.close());
  const result = await logged(() => limited.purge());
  expect(result.logged / result.binlogBytes).toBeCloseTo(1, 1);

  await db.query('GRANT BINLOG ADMIN ON *.* TO app@localhost');
  const granted = await openStore(asApp);
  onTestFinished(() => granted.close());
  await garbage();
  const privileged = await logged(() => granted.purge());
  expect(privileged.binlogBytes).toBeUndefined();
  expect(privileged.logged).toBeLessThan(50_000);
});

test('after a failover, connections to the demoted server are dropped and work resumes', async () => {
  const { db, asApp, replica, onReplica, replicatedCount } = await replicated();
  const proxy = await startProxy(asApp);
  onTestFinished(() => proxy.close());
  const store = await openStore(proxy.address);
  onTestFinished(() => store.close());
  const { statusOf } = await startListeningDaemon(proxy.address);
  const [handled, errors] = [[], []];
  await store.publish('t', { body: 'before' });
  await expect.poll(replicatedCount).toBe(1);
  await expect.poll(() => statusOf('healthz')).toBe(200);

  await db.query('SET GLOBAL read_only = 1');
  store
    .work('a', async (delivery) => handled.push(await delivery.text()))
    .on('error', (error) => errors.push(error.code));
  await expect(store.publish('t', { body: 'refused' })).rejects.toMatchObject({ code: 'READ_ONLY' });
  await expect.poll(() => statusOf('healthz')).toBe(503);
  expect(errors).toContain('READ_ONLY');

  for (const statement of ['STOP SLAVE', 'SET GLOBAL read_only = 0']) await onReplica(statement);
  proxy.retarget(replica.port);
  await store.publish('t', { body: 'after' });
  await expect.poll(() => handled).toEqual(['before', 'after']);
  await expect.poll(replicatedCount).toBe(0);
  await expect.poll(() => statusOf('healthz')).toBe(200);
});
