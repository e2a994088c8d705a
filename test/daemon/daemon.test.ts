import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { describe, expect, onTestFinished, test } from 'vitest';
import { RUNS_KEPT } from '../../src/admin/job-runs.js';
import { AS_TERMINAL, expectRefusal, storeWithCli } from '../cli/support.js';
import { startCli } from '../support/cli.js';
import { engines, mysql, postgres, sqlite } from '../support/engines.js';
import { closeGate } from '../support/gate.js';
import { leftoverRows } from '../support/leftovers.js';
import { NOT_DURABLE, startMariaDb } from '../support/mariadb.js';
import { changeAddress } from '../support/mysql-address.js';
import { sessionsWhere } from '../support/sessions.js';
import { waitFor } from '../support/wait.js';

const EVERY_SECOND = '* * * * * *';
const LEAP_DAY = '0 0 29 2 *';
/** More than two batches of a purge. */
const BACKLOG = 9_000;

const twoSubscribers = (engine) => storeWithCli(['a', 'b'], engine);

async function makeGarbage(store, count) {
  await store.publishMany('t', Array(count).fill({ body: 'hello' }));
  for (const name of ['a', 'b']) await store.ack(await store.receive(name, { max: count }));
}

function startDaemon(address, ...args) {
  const daemon = startCli(['daemon', ...args], { store: address });
  const logs = () =>
    daemon.stderr
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  return {
    logs,
    signal: daemon.signal,
    logged: (msg, times = 1) => waitFor(() => logs().filter((line) => line.msg === msg)[times - 1]),
    async endsCleanly() {
      await waitFor(() => daemon.child.exitCode !== null || daemon.child.signalCode);
      expect(await daemon.exited).toMatchObject({ code: 0, stdout: '' });
      expect(logs().at(-1).msg).toBe('stopped');
    },
  };
}

const drained = (db) => expect.poll(() => leftoverRows(db)).toEqual({});
const runsOf = (db, job) =>
  db.query('SELECT * FROM spoolgc_job_runs WHERE job = ? ORDER BY started_at', [job]);

describe.each(engines)('$name', (engine) => {
  test('at its start the daemon works a whole backlog off, without a tick', async () => {
    const { store, db } = await twoSubscribers(engine);
    await makeGarbage(store, BACKLOG);
    const { id } = await store.publish('t', { body: 'undelivered' });
    const daemon = startDaemon(db.address, '--schedule', LEAP_DAY);
    await expect.poll(() => db.count('spool')).toBe(1);
    daemon.signal('SIGINT');
    await daemon.endsCleanly();

    expect(await (await store.get(id)).text()).toBe('undelivered');
    const purges = daemon.logs().filter(({ job }) => job === 'purge');
    expect(purges.reduce((sum, { messages }) => sum + messages, 0)).toBe(BACKLOG);
    expect((await store.report()).owner).toBeUndefined();
  });

  test('it is quiet while idle, collects on its schedule, and keeps a bounded record', async () => {
    const { store, db } = await twoSubscribers(engine);
    for (let run = 0; run < RUNS_KEPT; run++) await store.runJob('rollup');
    const daemon = startDaemon(db.address, '--schedule', EVERY_SECOND, '--engine-id', 'night');
    await waitFor(async () => (await runsOf(db, 'purge')).length >= 2);
    expect(daemon.logs().map(({ msg }) => msg)).toEqual(['started', 'running the jobs']);

    await makeGarbage(store, 1);
    expect(await daemon.logged('purge ran')).toMatchObject({ level: 'info', messages: 1, bytes: 5 });
    await drained(db);
    daemon.signal('SIGTERM');
    await daemon.endsCleanly();

    expect(await runsOf(db, 'rollup')).toHaveLength(RUNS_KEPT);
    expect((await store.report()).runs.find(({ job }) => job === 'rollup').engineId).toBe('night');
    const figures = (await runsOf(db, 'purge')).map((run) => JSON.parse(run.figures));
    expect(figures).toContainEqual({ messages: 1, bytes: 5 });
  });

  test("it collects even if the lease's row has been deleted", async () => {
    const { store, db } = await twoSubscribers(engine);
    await makeGarbage(store, 1);
    await db.query('DELETE FROM spoolgc_store_owner');
    store.startCollector();
    await drained(db);
  });

  test("an application's collector collects, and after close nothing keeps the process alive", async () => {
    const { store, db } = await twoSubscribers(engine);
    await makeGarbage(store, 3);
    const application = `
      import { setTimeout as sleep } from 'node:timers/promises';
      import { openStore } from 'spoolgc';
      const store = await openStore(process.argv[1]);
      store.startCollector();
      while ((await store.report()).messages.stored > 0) await sleep(10);
      await store.close();`;
    const args = ['--input-type=module', '--eval', application, db.address];
    expect(await promisify(execFile)(process.execPath, args, { timeout: 20_000 })).toEqual({
      stdout: '',
      stderr: '',
    });
    expect(await db.count('spool')).toBe(0);
    expect((await store.report()).owner).toBeUndefined();
  });
});

test('a purge with a schedule of its own no longer follows each rollup', async () => {
  const { store, db } = await twoSubscribers(sqlite);
  startDaemon(db.address, '--schedule', EVERY_SECOND, '--job', `purge=${LEAP_DAY}`);
  await waitFor(async () => (await runsOf(db, 'rollup')).length);
  await makeGarbage(store, 2);
  await expect.poll(async () => (await store.report()).pipeline.zeroSum).toBe(2);
  const rollups = (await runsOf(db, 'rollup')).length;
  await waitFor(async () => (await runsOf(db, 'rollup')).length >= rollups + 2);
  expect(await db.count('spool')).toBe(2);
  expect(await runsOf(db, 'purge')).toHaveLength(0);
});

test('a purge with a schedule of its own runs on it', async () => {
  const { store, db } = await storeWithCli();
  startDaemon(db.address, '--schedule', LEAP_DAY, '--job', `purge=${EVERY_SECOND}`);
  await waitFor(async () => (await runsOf(db, 'purge')).length);
  await store.publish('t', { body: 'one holder, so no rollup is needed' });
  await store.ack(await store.receive('a'));
  await drained(db);
  expect(await runsOf(db, 'rollup')).toHaveLength(1);
});

test('no job starts while another is still running', async () => {
  const { store, db } = await twoSubscribers(mysql);
  await makeGarbage(store, 1);
  const gate = await closeGate(db);
  // The scanning jobs run beside the others, so theirs must be over, and not come again.
  startDaemon(
    db.address,
    '--schedule',
    EVERY_SECOND,
    '--job',
    `sample=${LEAP_DAY}`,
    '--job',
    `check=${LEAP_DAY}`,
  );
  await waitFor(async () => (await runsOf(db, 'sample')).length);
  await gate.reached();
  // The job archive runs beside all others.
  const countRuns = () => db.count("job_runs WHERE job <> 'archive'");
  const runs = await countRuns();
  await waitFor(
    async () =>
      (await sessionsWhere(db, ({ state, seconds }) => state === 'User lock' && seconds >= 2)).length,
  );
  expect(await countRuns()).toBe(runs);

  await gate.open();
  await drained(db);
  await waitFor(async () => (await countRuns()) > runs + 1);
});

test.each([
  { signal: 'SIGTERM', engine: mysql },
  { signal: 'SIGINT', engine: mysql },
  { signal: 'SIGTERM', engine: postgres },
])(
  '$signal in a backlog on $engine.name finishes the batch, and leaves the rest',
  async ({ signal, engine }) => {
    const { store, db } = await twoSubscribers(engine);
    await makeGarbage(store, BACKLOG);
    const gate = await closeGate(db);
    const daemon = startDaemon(db.address);
    await gate.reached();
    daemon.signal(signal);
    expect(await daemon.logged('stopping')).toMatchObject({ signal });
    await gate.open();
    await daemon.endsCleanly();

    const left = await db.count('spool');
    expect(left).toBeGreaterThan(0);
    expect(await daemon.logged('purge ran')).toMatchObject({
      messages: BACKLOG - left,
      stoppedBy: 'aborted',
    });
    expect(left).toBeLessThan(BACKLOG);
    expect(await db.count('parts')).toBe(left);
    expect(await store.purge()).toMatchObject({ messages: left, complete: true });
    expect(await leftoverRows(db)).toEqual({});
  },
);

test('a signal that comes while the lease is being taken still ends the daemon', async () => {
  const { store, db } = await twoSubscribers(mysql);
  const blocker = await db.begin();
  await blocker.query('SELECT * FROM spoolgc_store_owner FOR UPDATE');
  const daemon = startDaemon(db.address);
  await waitFor(
    async () =>
      (await sessionsWhere(db, ({ statement }) => statement.startsWith('UPDATE spoolgc_store_owner'))).length,
  );
  daemon.signal('SIGTERM');
  await daemon.logged('stopping');
  await blocker.rollback();
  await daemon.endsCleanly();
  expect((await store.report()).owner).toBeUndefined();
});

test('it outlives a crash of the database, and logs no password', async () => {
  const server = await startMariaDb({ args: NOT_DURABLE.filter((arg) => !arg.includes('flush-log')) });
  onTestFinished(() => server.stop());
  const { store, db } = await twoSubscribers({ create: () => mysql.create(server.address) });
  await db.query("GRANT ALL ON *.* TO collector@localhost IDENTIFIED BY 'hunter2'");
  const address = changeAddress(db.address, { username: 'collector', password: 'hunter2' });
  const daemon = startDaemon(address, '--schedule', EVERY_SECOND);
  await waitFor(async () => (await runsOf(db, 'purge')).length);

  await server.kill();
  await expect
    .poll(daemon.logs)
    .toContainEqual(expect.objectContaining({ msg: 'rollup failed', code: 'UNREACHABLE' }));
  await server.start();
  await makeGarbage(store, 2);
  await drained(db);
  daemon.signal('SIGTERM');
  await daemon.endsCleanly();
  expect(JSON.stringify(daemon.logs())).not.toContain('hunter2');
});

test('on a terminal the log is plain lines', async () => {
  const { store, db } = await twoSubscribers(sqlite);
  await makeGarbage(store, 1);
  const daemon = startCli(['daemon'], { store: db.address, env: AS_TERMINAL });
  await expect.poll(() => daemon.stderr).toMatch(/^\S+Z info +purge ran .*messages=1 bytes=5$/m);
});

test('a bad schedule is refused before anything runs', async () => {
  const { store, db, cli } = await twoSubscribers(sqlite);
  expectRefusal(await cli(['daemon', '--schedule', 'hourly']), 2, /cron expression.*"hourly"\. Write five/);
  expectRefusal(await cli(['daemon', '--job', 'purge=*/90 * * * * *']), 2, /of purge .*step is larger/);
  expect(() => store.startCollector({ schedules: { sweep: EVERY_SECOND } })).toThrow(/one of .*rollup/);
  expect(await db.count('job_runs')).toBe(0);
});
