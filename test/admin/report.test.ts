import { describe, expect, onTestFinished, test } from 'vitest';
import { openStore } from '../../src/index.js';
import { AS_TERMINAL, jsonOf, succeeded } from '../cli/support.js';
import { runCli, startCli } from '../support/cli.js';
import { consumeAll, doBookkeeping } from '../support/consume.js';
import { contentsOf } from '../support/contents.js';
import { engines, freshStore, mysql, sqlite } from '../support/engines.js';
import { changeAddress } from '../support/mysql-address.js';

const sized = (...sizes) => sizes.map((size) => ({ body: Buffer.alloc(size) }));

/** billing has a delivery in each state; mail has read all but the last two. */
async function busyStore(engine) {
  const { store, db } = await freshStore(engine);
  await store.subscribe('billing', { topic: 'orders', retry: { attempts: 1 } });
  await store.subscribe('mail', { topic: 'orders' });
  await store.subscribe('done', { topic: 'other' });
  const [suspended, leased, ready] = await store.publishMany('orders', sized(1_000, 2_000, 4_000));
  await consumeAll(store, 'mail');
  await store.nack(await store.receive('billing'), { error: 'card declined' });
  await store.receive('billing', { lease: '1h' });
  const [delayed, blocked] = await store.publishMany('orders', [
    { body: 'a', delay: '1h', orderingKey: 'k' },
    { body: 'bb', orderingKey: 'k' },
  ]);
  await store.runJob('tidy');
  await store.hold(ready.id, 'audit');
  const [garbage] = await store.publishMany('other', sized(500));
  await consumeAll(store, 'done');
  await doBookkeeping(store);
  await db.query('UPDATE spoolgc_spool SET created_at = created_at - 3 * 86400000 WHERE size = 1000');
  const ids = Object.fromEntries(
    Object.entries({ suspended, leased, ready, delayed, blocked, garbage }).map(([name, { id }]) => [
      name,
      id,
    ]),
  );
  return { store, db, ids, cli: (args, options?) => runCli(args, { store: db.address, ...options }) };
}

describe.each(engines)('$name', (engine) => {
  test('a job that fails raises an alarm until it succeeds', async () => {
    const { store, db } = await freshStore(engine);
    const failing = async () => (await store.report()).alarms.filter(({ kind }) => kind === 'failing');
    await db.query('ALTER TABLE spoolgc_idempotency_keys RENAME TO aside');
    await expect(store.runJob('tidy')).rejects.toThrow(/spoolgc_idempotency_keys/);
    expect(await failing()).toMatchObject([
      { message: expect.stringMatching(/^The last tidy failed: /), command: 'run tidy' },
    ]);
    await db.query('ALTER TABLE aside RENAME TO spoolgc_idempotency_keys');
    await store.runJob('tidy');
    expect(await failing()).toEqual([]);
  });

  test("in a large store a holder's oldest message counts while it is leased, and no longer once it is done", async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('a', { topic: 't' });
    await store.publish('t', { body: 'old' });
    await db.query('UPDATE spoolgc_spool SET created_at = created_at - 3 * 86400000');
    const leased = await store.receive('a', { lease: '1h' });
    await store.publish('t', { body: 'new' });
    await store.runJob('sample');
    // The usage figures alone decide whether a store is large.
    await db.query('INSERT INTO spoolgc_usage_totals VALUES (0, 20000, 0, 0)');
    expect(await store.report()).toMatchObject({
      exact: false,
      verdict: expect.stringContaining('3 days old'),
    });
    await store.ack(leased);
    expect((await store.report()).verdict).not.toContain('3 days old');
  });

  test('why says that a subscription is paused', async () => {
    const { store } = await freshStore(engine);
    await store.subscribe('a', { topic: 't' });
    const { id } = await store.publish('t', { body: 'x' });
    await store.broker.pause('a');
    expect((await store.why(id)).steps[0]).toBe(
      'a is paused; once resumed, it must receive and acknowledge it.',
    );
  });

  test('the report says who holds what, in which state, and changes nothing', async () => {
    const { store, db } = await busyStore(engine);
    const before = await contentsOf(db);
    const report = await store.report();
    expect(report).toMatchObject({
      verdict:
        'billing holds 7 kB and is 5 messages behind; its oldest message is 3 days old. It alone keeps 2 messages (3 kB). Next: spoolgc list --holder billing',
      exact: true,
      messages: { stored: 6, held: 5, collectable: 1 },
      bytes: { stored: 7_503, held: 7_003, collectable: 500, savedByStoringOnce: 4_003 },
      holders: [
        {
          name: 'billing',
          messages: 5,
          bytes: 7_003,
          exclusiveBytes: 3_000,
          ready: 1,
          leased: 1,
          delayed: 1,
          blocked: 1,
          suspended: 1,
        },
        { name: 'audit', kind: 'hold', messages: 1, bytes: 4_000, exclusiveBytes: 0 },
        { name: 'mail', messages: 2, bytes: 3, delayed: 1, blocked: 1 },
        { name: 'done', messages: 0 },
      ],
      topics: [
        { name: 'orders', messages: 5, bytes: 7_003, exclusiveBytes: 3_000, delayed: 2, suspended: 1 },
        { name: 'other', messages: 1, bytes: 500 },
      ],
      referenceCounts: [
        { references: 0, messages: 1 },
        { references: 1, messages: 2 },
        { references: 2, messages: 3 },
      ],
      pipeline: { activeLog: 1, log1: 9, log2: 0, totals: 0, zeroSum: 1 },
      alarms: [
        { kind: 'stalled', message: expect.stringMatching(/^No daemon has ever run/) },
        { kind: 'suspended' },
      ],
    });
    expect(report.disk.fileBytes).toBeGreaterThan(report.bytes.stored);
    expect(await contentsOf(db)).toEqual(before);
    await store.purge();
    expect((await store.report()).purged).toEqual({ messages: 1, bytes: 500 });
  });

  test("a large store is not scanned: it shows the daemon's sample and its age, unless asked to be exact", async () => {
    const { store, cli } = await busyStore(engine);
    await store.publishMany('orders', Array(10_500).fill({ body: 'x' }));
    await store.purge();
    const unsampled = await store.report();
    expect(unsampled).toMatchObject({
      exact: false,
      scannedAt: undefined,
      topics: undefined,
      lowerBounds: ['totals'],
    });
    expect(unsampled.verdict).toMatch(
      /^billing holds 17.5 kB and is 10,505 messages behind; its oldest message is 3 days old. It alone keeps 2 /,
    );
    expect(unsampled.holders[0]).toMatchObject({ messages: 10_505, suspended: 1 });
    expect(unsampled.holders[0].ready).toBeUndefined();

    await store.runJob('sample');
    await store.publish('orders', { body: 'x' });
    const sampled = await store.report();
    expect(sampled).toMatchObject({ exact: false, lowerBounds: [], pipeline: { totals: 10_505 } });
    expect(sampled.holders[0]).toMatchObject({ messages: 10_506, ready: 10_501 });
    expect(succeeded(await cli(['report'])).stdout).toMatch(/from a sample \d+ (ms|seconds?) old/);
    expect(jsonOf(await cli(['report', '--exact', '--json'])).holders[0]).toMatchObject({ ready: 10_502 });
  });

  test('list finds messages by holder, topic and state, and takes no lease', async () => {
    const { store, db, ids } = await busyStore(engine);
    const before = await contentsOf(db);
    const listed = async (options) => (await store.list(options)).messages.map(({ id }) => id);
    for (const state of ['suspended', 'leased', 'ready', 'delayed', 'blocked']) {
      expect(await listed({ state }), state).toEqual([ids[state]]);
      expect(await listed({ state, holder: 'billing' }), state).toEqual([ids[state]]);
    }
    expect(await listed({ state: 'collectable' })).toEqual([ids.garbage]);
    expect(await listed({ state: 'suspended', holder: 'mail' })).toEqual([]);
    expect(await listed({ topic: 'other' })).toEqual([ids.garbage]);
    expect((await store.list({ order: 'largest', limit: 1 })).messages).toMatchObject([
      { id: ids.ready, size: 4_000, references: 2 },
    ]);
    await expect(store.list({ holder: 'nobody' })).rejects.toMatchObject({ code: 'UNKNOWN_HOLDER' });
    expect(await contentsOf(db)).toEqual(before);
  });

  test('list pages through a store of several spans without a gap or a repeat', async () => {
    const { store } = await freshStore(engine);
    await store.subscribe('s', { topic: 't' });
    const sizes = Array.from({ length: 21_000 }, (_, n) => n % 7);
    const results = await store.publishMany('t', sized(...sizes));
    const oldest = results.map(({ id }, n) => ({ id, size: sizes[n] }));
    for (const [order, expected] of Object.entries({
      oldest,
      largest: oldest.toSorted((a, b) => b.size - a.size),
    })) {
      const ids = [];
      let after;
      do {
        const page = await store.list({ holder: 's', order, limit: 8_000, after });
        ids.push(...page.messages.map(({ id }) => id));
        after = page.next;
      } while (after);
      expect(ids.join(), order).toBe(expected.map(({ id }) => id).join());
    }
  });

  test("why gives the retention of the message's own topic", async () => {
    const { store } = await freshStore(engine);
    await store.topic('other', { retention: { age: '1d' } });
    await store.topic('t', { retention: { age: '2h' } });
    const { id } = await store.publish('t', { body: 'x' });
    expect((await store.why(id)).steps[0]).toMatch(/^retention:t retains it until \S+Z \(2h\)\.$/);
  });

  test('why names each holder, the counts, and what has to happen', async () => {
    const { store, ids } = await busyStore(engine);
    expect(await store.why(ids.ready)).toMatchObject({
      verdict: `${ids.ready} is kept by billing, audit.`,
      holders: [
        { name: 'billing', state: 'ready' },
        { name: 'audit', state: 'held' },
      ],
      count: { folded: undefined, pending: 2, nominated: false },
      steps: [
        'billing must receive and acknowledge it.',
        'audit must release it.',
        expect.stringMatching(/^A purge must run/),
      ],
    });
    await store.runJob('rollup');
    await store.release(ids.ready, 'audit');
    expect((await store.why(ids.ready)).count).toMatchObject({ folded: 2, pending: -1 });
    expect((await store.why(ids.suspended)).holders).toMatchObject([
      { state: 'suspended', lastError: 'card declined', attempts: 1 },
    ]);
    expect((await store.why(ids.blocked)).steps[0]).toMatch(/earlier messages with the ordering key "k"/);
    expect((await store.why(ids.garbage)).verdict).toMatch(/^Nothing holds .* the next purge deletes it/);
    await store.purge();
    expect(await store.why(ids.garbage)).toMatchObject({
      stored: false,
      verdict: expect.stringMatching(/is not stored/),
    });
  });

  test('the alarm ends with a pass of the daemon, and comes back when passes stop', async () => {
    const { store, db } = await freshStore(engine);
    const collector = store.startCollector();
    await expect.poll(async () => (await store.report()).collector.lastPassAt).toBeDefined();
    await expect.poll(async () => (await store.report()).alarms).toEqual([]);
    await collector.stop();
    await db.query('UPDATE spoolgc_notes SET written_at = written_at - 600000');
    expect((await store.report()).alarms).toMatchObject([
      { message: 'No pass of the collector has succeeded for 10 minutes.' },
    ]);

    // With a yearly schedule, ten minutes are no time.
    const yearly = store.startCollector({ schedule: '0 0 1 7 *' });
    await expect.poll(async () => (await store.report()).alarms).toEqual([]);
    await yearly.stop();
    await db.query('UPDATE spoolgc_notes SET written_at = written_at - 600000');
    expect((await store.report()).alarms).toEqual([]);
  });
});

test('on MySQL, report, list, why and check need only SELECT, and wait for no open transaction', async () => {
  const { store, db, ids } = await busyStore(mysql);
  const database = new URL(db.address).pathname.slice(1);
  const username = `r_${database}`.slice(0, 32);
  await db.query(`CREATE USER ${username}@'%'`);
  onTestFinished(() => db.query(`DROP USER ${username}@'%'`));
  await db.query(`GRANT SELECT ON ${database}.* TO ${username}@'%'`);
  const { connection } = await db.begin();
  await store.hold(ids.garbage, 'late', { connection });
  await store.publish('orders', { body: 'open' }, { connection });

  const reader = await openStore(changeAddress(db.address, { username, password: '' }));
  onTestFinished(() => reader.close());
  expect(await reader.report({ exact: true })).toMatchObject({
    messages: { stored: 6 },
    disk: { isEstimate: true },
  });
  expect((await reader.list({ holder: 'billing' })).messages).toHaveLength(5);
  expect((await reader.why(ids.garbage)).holders).toEqual([]);
  expect((await reader.check()).ok).toBe(true);
});

test('the commands put the verdict first, and keep what users wrote from controlling the terminal', async () => {
  const { store, ids, cli } = await busyStore(sqlite);
  await store.subscribe('evil\u202e', { topic: 'x', retry: { attempts: 1 } });
  const { id } = await store.publish('x', {});
  await store.nack(await store.receive('evil\u202e'), { error: '\x1b[2J\x9b31m' });
  const output = async (...args) => succeeded(await cli(args, { env: AS_TERMINAL })).stdout;

  const [report, why, list] = [
    await output('report'),
    await output('why', id),
    await output('list', '--limit', '2'),
  ];
  expect(report).toMatch(/^billing holds 7 kB .*\nALARM: No daemon has ever run.* Next: spoolgc daemon\n/);
  expect(report).toMatch(/billing +5 +7 kB +3 kB +3 days\n[^]*billing +1 +1 +1 +1 +1\n/);
  expect(why).toMatch(/is kept by evil\\u202e[^]*\\u001b\[2J\\u009b31m[^]*1\. evil\\u202e suspended it/);
  expect(list).toMatch(
    new RegExp(`${ids.suspended} .* 1 kB +1 +orders\n.*\nNext: spoolgc list --limit 2 --after \\S+\n$`),
  );
  expect(report + why + list).not.toMatch(/[^\n\P{Cc}]|\u202e/u);
});

test('report --watch redraws until it is interrupted', async () => {
  const { store, db } = await busyStore(sqlite);
  const watching = startCli(['report', '--watch'], { store: db.address, env: AS_TERMINAL });
  await expect.poll(() => watching.stdout).toMatch(/collectable +1 /);
  await store.purge();
  await expect.poll(() => watching.stdout.split('\x1b[H').at(-1)).toMatch(/collectable +0 /);
  watching.signal('SIGINT');
  expect(await watching.exited).toMatchObject({ code: 0 });
});

test('why promises no delivery while paused, and no purge in a store that has moved', async () => {
  const { store } = await freshStore(sqlite);
  await store.subscribe('a', { topic: 't' });
  const { id } = await store.publish('t', { body: 'x', delay: '1h' });
  await store.broker.pause('a');
  expect.soft((await store.why(id)).steps[0]).toMatch(/^a is paused; once resumed, it gets it at /);

  const { to } = await store.copyTo((await sqlite.create()).address, { move: true });
  expect((await store.why(id)).steps.at(-1)).toContain(`sealed by its move to ${to}`);
});

test('the report does not suggest listing an unfinished upload, which list refuses', async () => {
  const { store, db } = await freshStore(sqlite);
  await store.subscribe('a', { topic: 't' });
  await store.publish('t', { body: 'x' });
  store.startCollector();
  await expect.poll(async () => (await store.report()).alarms).toEqual([]);
  let finish;
  const finished = new Promise((resolve) => (finish = resolve));
  async function* body() {
    yield Buffer.alloc(20_000_000);
    await finished;
  }
  const publishing = store.publish('t', { body: body() });
  await expect.poll(async () => (await store.report()).verdict).toMatch(/^spoolgc:uploads holds .*MB/);
  const report = await runCli(['report'], { store: db.address });
  finish();
  await publishing;
  expect(succeeded(report).stdout).toContain('Next: spoolgc list --holder a');
});
