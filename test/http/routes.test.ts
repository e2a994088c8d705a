import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { describe, expect, onTestFinished, test } from 'vitest';
import { expectRefusal, fileWith, storeWithCli } from '../cli/support.js';
import { manyHolds } from '../support/crowds.js';
import { engines, mysql } from '../support/engines.js';
import { request, startListeningDaemon } from '../support/http.js';
import { startProxy } from '../support/proxy.js';
import { tempDir } from '../support/temp-dir.js';

const promtool = (args, input?) => execFileSync('promtool', args, { input, encoding: 'utf8', stdio: 'pipe' });

describe.each(engines)('$name', (engine) => {
  test('the metrics are valid whatever the names, and have every series that the alert rules use', async () => {
    const name = 'a"b\\c} 1';
    const { store, db } = await storeWithCli([], engine);
    await store.subscribe(name, { topic: 't', retry: { attempts: 1 } });
    await store.archive.create('audit', { topic: 'other', to: tempDir() });
    await store.publishMany('t', [{ body: 'one' }, { body: 'two' }]);
    await store.ack(await store.receive(name));
    await store.nack(await store.receive(name));
    await store.runJob('check');
    const { url } = await startListeningDaemon(db.address);

    const scrape = async () => (await request(`${url}metrics`)).body;
    await expect.poll(scrape).toMatch(/^spoolgc_purged_messages_total 1$[^]*^spoolgc_collector_stalled 0$/m);
    const metrics = await scrape();
    expect(promtool(['check', 'metrics'], metrics)).toBe('');
    expect(metrics).toContain('spoolgc_holder_bytes{holder="a\\"b\\\\c} 1",kind="subscription"} 3\n');
    expect(metrics).toMatch(/^spoolgc_suspended_deliveries 1$/m);
    expect(metrics).toMatch(/^spoolgc_job_runs_total\{name="rollup",outcome="succeeded"\} [1-9]/m);
    const rules = await readFile('deploy/alerts.yml', 'utf8');
    const used = rules.match(/spoolgc_\w+/g);
    expect(used).toContain('spoolgc_collector_stalled');
    for (const series of used) expect(metrics).toMatch(new RegExp(`^${series}[ {]`, 'm'));
  });

  test('the owner is unhealthy while its passes fail, and a standby stays healthy', async () => {
    const { db } = await storeWithCli([], engine);
    const owner = await startListeningDaemon(db.address);
    await expect.poll(() => owner.statusOf('healthz')).toBe(200);
    const standby = await startListeningDaemon(db.address);
    await expect.poll(async () => (await request(`${standby.url}healthz`)).body).toBe('ok, standing by\n');

    await db.query('ALTER TABLE spoolgc_zero_sum RENAME TO elsewhere');
    await expect.poll(() => owner.daemon.stderr).toContain('purge failed');
    await db.query('UPDATE spoolgc_notes SET written_at = written_at - 60000');
    await expect.poll(() => owner.statusOf('healthz')).toBe(503);
    expect([await owner.statusOf('livez'), await standby.statusOf('healthz')]).toEqual([200, 200]);

    await db.query('ALTER TABLE elsewhere RENAME TO spoolgc_zero_sum');
    await expect.poll(() => owner.statusOf('healthz')).toBe(200);
  });
});

test('the dashboard gets only the largest holders, and a report that fails is not taken for a database that is down', async () => {
  const { db } = await storeWithCli([]);
  await manyHolds(db.query, 500);
  const { url } = await startListeningDaemon(db.address);
  const status = JSON.parse((await request(`${url}api/status`)).body);
  expect(status.report).toMatchObject({ holders: { length: 12 }, holderCount: 500 });

  await db.query('ALTER TABLE spoolgc_inbox_rejects RENAME TO elsewhere');
  await expect
    .poll(async () => (await request(`${url}metrics`)).body)
    .toMatch(/^spoolgc_database_up 1$[^]*^spoolgc_report_up 0$/m);
});

test('the alert rules pass their tests', () => {
  expect(promtool(['test', 'rules', 'test/alerts.test.yml'])).toMatch(/SUCCESS/);
});

test('with the database silent, health fails, metrics show no store, and SIGTERM still ends the daemon', async () => {
  const { db } = await storeWithCli([], mysql);
  const proxy = await startProxy(db.address);
  onTestFinished(() => proxy.close());
  const { daemon, url, statusOf } = await startListeningDaemon(proxy.address);
  await expect.poll(() => statusOf('healthz')).toBe(200);

  proxy.freeze();
  const [metrics] = await Promise.all([
    request(`${url}metrics`),
    expect.poll(() => statusOf('healthz')).toBe(503),
  ]);
  expect(metrics.body).toMatch(/^spoolgc_database_up 0$/m);
  expect(metrics.body).not.toContain('spoolgc_stored');
  expect(await statusOf('livez')).toBe(200);

  const idleClient = connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {});
  await once(idleClient, 'connect');
  daemon.signal('SIGTERM');
  expect(await daemon.exited).toMatchObject({ code: 0, stderr: expect.stringContaining('did not answer') });
});

test('without a token only loopback names are served, but probes take any Host', async () => {
  const { db, cli } = await storeWithCli();
  const { url, statusOf } = await startListeningDaemon(db.address);
  expect(url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/$/);
  for (const path of ['', 'metrics', 'api/status']) {
    expect(await statusOf(path, { host: 'localhost:1234' }), path).toBe(200);
    expect(await statusOf(path, { host: 'localhost.example.com' }), path).toBe(403);
  }
  await expect.poll(() => statusOf('healthz', { host: 'pod.example.com' })).toBe(200);
  expect(await statusOf('livez', { host: 'pod.example.com' })).toBe(200);
  expect([await statusOf('package.json'), await statusOf('api/message?id=x')]).toEqual([404, 400]);
  expect((await request(url, {}, 'POST')).status).toBe(405);

  expectRefusal(
    await cli(['daemon', '--listen', '0.0.0.0:0']),
    2,
    /beyond loopback, needs a token.* SPOOLGC_TOKEN/,
  );
  expectRefusal(await cli(['daemon', '--listen', 'http://x']), 2, /PORT or HOST:PORT/);
  expect(await cli(['daemon', '--listen', new URL(url).port])).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/Cannot listen.*EADDRINUSE/),
  });
});

test('with a token, everything but the probes asks for it', async () => {
  const { db } = await storeWithCli();
  const { daemon, statusOf } = await startListeningDaemon(db.address, [
    '--token-file',
    fileWith('\ufeffs3cr:ét\r\n\r\n'),
  ]);
  const asSent = (text) => Buffer.from(text).toString('latin1');
  const basic = (credentials) => ({
    authorization: `Basic ${btoa(asSent(credentials))}`,
    host: 'wall.example.com',
  });
  for (const path of ['', 'metrics', 'api/status']) {
    expect([await statusOf(path), await statusOf(path, basic('x:wrong'))], path).toEqual([401, 401]);
    expect(await statusOf(path, { authorization: asSent('Bearer s3cr:ét') }), path).toBe(200);
    expect(await statusOf(path, basic('anyone:s3cr:ét')), path).toBe(200);
  }
  expect(await statusOf('livez')).toBe(200);
  expect(daemon.stderr).not.toContain('s3cr');
});

test.each(engines)('$name: no daemon is healthy on a store that has moved', async (engine) => {
  const { store, db } = await storeWithCli([], engine);
  const owner = await startListeningDaemon(db.address);
  await expect.poll(() => owner.statusOf('healthz')).toBe(200);
  const standby = await startListeningDaemon(db.address);
  const statuses = () => Promise.all([owner.statusOf('healthz'), standby.statusOf('healthz')]);

  await store.copyTo((await engine.create()).address, { move: true });
  await expect.poll(statuses, { timeout: 5_000 }).toEqual([503, 503]);
  await store.unseal();
  await expect.poll(statuses).toEqual([200, 200]);
});
