import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { stringify } from 'yaml';
import { Metrics } from '../../src/http/metrics.js';
import { openStore } from '../../src/index.js';
import { runCli, startCli } from '../support/cli.js';
import { freshStore, mysql, postgres, sqlite } from '../support/engines.js';
import { makeGarbage } from '../support/garbage.js';
import { request, startListeningDaemon } from '../support/http.js';
import { startProxy } from '../support/proxy.js';
import { tempDir } from '../support/temp-dir.js';
import { waitFor } from '../support/wait.js';

async function startDaemon(config, env = {}) {
  const file = join(tempDir(), 'spoolgc.yaml');
  writeFileSync(file, stringify({ listen: 0, schedule: '* * * * * *', ...config }));
  const daemon = startCli(['daemon', '--config', file], { env });
  const url = await waitFor(() => /"url":"([^"]+)"/.exec(daemon.stderr)?.[1]);
  const get = (path, headers = {}) => request(url + path, headers);
  const overview = async () =>
    Object.fromEntries(JSON.parse((await get('api/stores')).body).stores.map((one) => [one.name, one]));
  const shows = (stores) => expect.poll(overview, { interval: 200, timeout: 40_000 }).toMatchObject(stores);
  const log = () =>
    daemon.stderr
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));
  return { daemon, url, get, shows, log };
}

async function subscribed(engine) {
  const { store, db } = await freshStore(engine);
  await store.subscribe('a', { topic: 't' });
  return { store, db };
}

async function expectCollected({ store, db }) {
  await makeGarbage(store, 3);
  await expect.poll(() => db.count('spool'), { interval: 100 }).toBe(0);
}

async function proxyTo({ address }) {
  const proxy = await startProxy(address);
  onTestFinished(() => proxy.close());
  return proxy;
}

const OK = { state: 'ok', role: 'owner' };

test('stores that are frozen, locked, missing or not migrated hold up no other, recover, and do not hold up the stop', async () => {
  const [well, locked, onMysql, onPostgres] = await Promise.all(
    [sqlite, sqlite, mysql, postgres].map(subscribed),
  );
  const [unmade, missing] = [await postgres.create(), join(tempDir(), 'later.db')];
  const [early, late, never] = await Promise.all(
    [onMysql.db, onPostgres.db, await mysql.create()].map(proxyTo),
  );
  early.freeze();
  never.freeze();
  const lock = await locked.db.begin();
  const { daemon, get, shows, log } = await startDaemon(
    {
      stores: {
        early: early.address,
        never: { address: never.address, password: '${PASSWORD}' },
        locked: locked.db.address,
        missing,
        unmade: unmade.address,
        late: late.address,
        well: well.db.address,
      },
    },
    { PASSWORD: 'hunter2' },
  );

  await expectCollected(well);
  await expectCollected(onPostgres);
  await shows({
    early: { state: 'down', code: 'UNREACHABLE' },
    locked: { state: 'down', code: 'LOCK_TIMEOUT' },
    missing: { state: 'down', code: 'STORE_NOT_FOUND' },
    unmade: { state: 'down', error: expect.stringContaining('spoolgc init') },
    late: OK,
    well: { ...OK, verdict: 'The store is empty.' },
  });
  const statuses = (paths) => Promise.all(paths.map(async (path) => (await get(path)).status));
  expect(await statuses(['healthz', 'stores/well/healthz', '', 'stores/missing/'])).toEqual([
    200, 200, 200, 200,
  ]);
  expect(await statuses(['stores/missing/healthz', 'stores/missing/api/status'])).toEqual([503, 503]);

  late.freeze();
  early.thaw();
  await lock.rollback();
  await (await openStore(missing, { migrate: true })).close();
  await unmade.open();
  await expectCollected(onMysql);
  await expectCollected(locked);
  await shows({
    early: OK,
    locked: OK,
    missing: OK,
    unmade: OK,
    late: { state: 'down', code: 'UNREACHABLE' },
  });

  const { body: metrics } = await get('metrics');
  expect(execFileSync('promtool', ['check', 'metrics'], { input: metrics, encoding: 'utf8' })).toBe('');
  expect(metrics.match(/^spoolgc_(?!\w+\{store=").*/gm)).toBeNull();
  expect(metrics.match(/(?<=^spoolgc_database_up\{store=")\w+(?="\} 0)/gm)).toEqual(['never', 'late']);
  expect(metrics).toContain('spoolgc_purged_messages_total{store="well"} 3\n');
  expect(metrics).not.toContain('spoolgc_stored_messages{store="late"}');

  daemon.signal('SIGTERM');
  expect(await daemon.exited).toMatchObject({ code: 0 });
  for (const { store } of [well, locked, onMysql]) expect((await store.report()).owner).toBeUndefined();
  expect(log().filter(({ msg }) => msg.endsWith('stopping without it'))).toMatchObject([{ store: 'late' }]);
  expect(log().flatMap(({ store, msg }) => (store ? [] : msg))).toEqual([
    'started',
    'listening',
    'stopping',
    'stopped',
  ]);
  expect(log().filter(({ store, level }) => store === 'missing' && level === 'error')).toHaveLength(1);
  expect(daemon.stderr + metrics).not.toContain('hunter2');
});

test('each store has its own lease and tokens, and a second route to one store is refused', async () => {
  const [a, b] = await Promise.all([sqlite, postgres].map(subscribed));
  const rival = a.store.startCollector();
  await waitFor(async () => (await a.store.report()).owner);
  const [ofAll, ofA] = ['all', 'a'].map((name) => `token-of-${name}-0123456789`);
  const twin = await proxyTo(b.db);
  twin.freeze();
  const { url, shows } = await startDaemon(
    {
      stores: {
        a: { address: a.db.address, 'api-token': `${ofA} publish` },
        b: b.db.address,
        twin: twin.address,
      },
    },
    { SPOOLGC_API_TOKEN: ofAll },
  );
  await shows({ a: { role: 'standby' }, b: OK });
  twin.thaw();
  await rival.stop();
  await shows({
    a: OK,
    twin: { state: 'down', error: expect.stringMatching(/^twin is the same store as b/) },
  });

  const publish = async (store, token) => {
    const options = { method: 'POST', headers: { authorization: `Bearer ${token}` }, body: 'x' };
    return (await fetch(`${url}stores/${store}/v1/topics/t/messages`, options)).status;
  };
  expect([await publish('a', ofA), await publish('a', ofAll), await publish('b', ofAll)]).toEqual([
    200, 200, 200,
  ]);
  expect([await publish('b', ofA), await publish('twin', ofAll)]).toEqual([401, 503]);
  expect([await a.db.count('spool'), await b.db.count('spool')]).toEqual([2, 1]);
});

test('a store whose report waits for a lock is shown as slow, with its previous figures', async () => {
  const { store, db } = await subscribed(postgres);
  await store.publish('t', { body: 'x' });
  const { get, shows } = await startDaemon({ stores: { a: db.address } });
  await shows({ a: { ...OK, messages: { stored: 1 } } });
  const lock = await db.begin();
  await lock.query('LOCK TABLE spoolgc_inbox_rejects');
  await shows({ a: { state: 'slow', messages: { stored: 1 } } });
  expect((await get('metrics')).body).toContain('spoolgc_stored_messages{store="a"} 1\n');
  await lock.rollback();
  await shows({ a: OK });
});

test('a daemon none of whose stores is healthy says so, and stays alive', async () => {
  const { get } = await startDaemon({ stores: { a: './absent.db' } });
  expect(await get('healthz')).toEqual({ status: 503, body: 'No store is healthy.\n' });
  expect((await get('livez')).status).toBe(200);
});

test('a daemon for one store takes API tokens from a file, and its options from the environment', async () => {
  const { store, db } = await subscribed(sqlite);
  const [file, token] = [join(tempDir(), 'tokens'), 'a-token-0123456789'];
  writeFileSync(file, `${token}\n`);
  const { statusOf } = await startListeningDaemon(db.address, ['--api-token-file', file], {
    env: { SPOOLGC_ENGINE_ID: 'from-env' },
  });
  expect(await statusOf('v1/report', { authorization: `Bearer ${token}` })).toBe(200);
  await expect.poll(async () => (await store.report()).owner?.engineId).toBe('from-env');
});

test('the example file passes --check, which prints no password', async () => {
  const env = { SPOOLGC_CONFIG: resolve('deploy/spoolgc.yaml'), ACME_PASSWORD: 'hunter2' };
  const { code, stdout } = await runCli(['daemon', '--check'], { env });
  expect([code, stdout]).toEqual([0, expect.stringMatching(/^The file is valid, and has 2 stores/)]);
  expect(stdout).not.toContain('hunter2');
});

test('the holder that the verdict names is in the metrics, however many are larger', async () => {
  const { store } = await subscribed(sqlite);
  await store.publishMany('t', Array(1_000).fill({ body: 'x' }));
  for (let n = 0; n < 201; n++) {
    await store.topic(`kept${n}`, { retention: { age: '1d' } });
    await store.publish(`kept${n}`, { body: 'x'.repeat(1_500) });
  }
  const report = await store.report();
  expect([report.blame.holder, report.holders.at(-1).name]).toEqual(['a', 'a']);
  const series = (await new Metrics().render('owner', report)).match(/^spoolgc_holder_bytes\{.*/gm);
  expect(series).toHaveLength(201);
  expect(series).toContain('spoolgc_holder_bytes{holder="a",kind="subscription"} 1000');
});
