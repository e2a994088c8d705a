import { expect, test } from 'vitest';
import { expectRefusal, succeeded } from '../../cli/support.js';
import { startCli } from '../../support/cli.js';
import { countErrors } from '../../support/collecting.js';
import { consumeAll } from '../../support/consume.js';
import { leftoverRows } from '../../support/leftovers.js';
import { digest, noise } from '../../support/samples.js';
import { waitFor } from '../../support/wait.js';
import {
  ackAll,
  LONG,
  MB,
  preloading,
  publishSmall,
  setGlobals,
  sized,
  storesOnPrivateServer,
} from '../../support/loaded-stores.js';

const newStore = storesOnPrivateServer('--log-bin=binlog', '--server-id=1');

test.each(['', 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'])(
  'with sql_mode=%j and small packets, each value comes back whole or is refused',
  LONG,
  async (mode) => {
    const { db } = await newStore(['a', 'b']);
    await setGlobals(db, { sql_mode: mode, max_allowed_packet: 1024 * 1024 });
    const store = await db.open();
    const awkward = `'"\\\\'\\`;
    const body = noise(sized(3, 20) * MB);
    const properties = { [awkward]: awkward.repeat(10_000) };
    // Their ids would overflow a column of 64 KB.
    const many = sized(5_000, 100_000);

    for (const refused of [
      { parts: [{ name: 'n'.repeat(1_000), data: 'x' }] },
      { properties: { text: 'p'.repeat(200_000) } },
    ]) {
      await expect(store.publish('t', refused)).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
    }
    await store.publish('t', { body, properties, parts: [{ name: awkward, data: awkward }] });
    await publishSmall(store, 't', many - 1);

    // A new store has nothing in its cache.
    const reader = await db.open();
    const deliveries = await reader.receive('a', { max: many, lease: '1h' });
    const [first] = deliveries;
    expect(digest(await first.bytes())).toBe(digest(body));
    expect(first.properties).toEqual(properties);
    expect(await first.part(awkward).text()).toBe(awkward);
    expect(await reader.ack(deliveries)).toEqual({ acknowledged: many });
    expect(await countErrors(db)).toEqual({});

    await ackAll(reader, 'b');
    expect(await store.purge()).toMatchObject({ messages: many, complete: true });
    expect(await leftoverRows(db)).toEqual({});
  },
);

test('once the binary log is by statement, commands exit 1 at the start with the setting and the fix', async () => {
  const { db, cli } = await newStore(['a']);
  await setGlobals(db, { binlog_format: 'STATEMENT' });
  const commands = [['init'], ['publish', 't'], ['receive', 'a', '--ack'], ['daemon']];
  for (const result of await Promise.all(commands.map((args) => cli(args, { input: 'x' }))))
    expectRefusal(result, 1, /binlog_format.*ROW/);
  expect(await db.count('spool')).toBe(0);
});

test("neither the server's time zone nor a fast clock in the daemon ends anything early", async () => {
  const { db, cli } = await newStore(['a']);
  await setGlobals(db, { time_zone: '+13:00' });
  const store = await db.open();
  const start = Date.now();
  const env = { ...preloading('fast-clock.mjs'), TZ: 'America/Los_Angeles' };

  await store.subscribe('slow', { topic: 'u' });
  await store.publish('u', { body: 'expires', ttl: '5m' });
  const { id } = await store.publish('t', { body: 'held' });
  await store.hold(id, 'audit', { for: '5m' });
  await ackAll(store, 'a');
  await store.publish('t', { body: 'leased' });
  expect(await store.receive('a', { lease: '5m' })).toHaveLength(1);

  const daemon = startCli(['daemon', '--log-level', 'debug'], { store: db.address, env });
  expect(succeeded(await cli(['receive', 'a'], { env })).stdout).toBe('');
  await waitFor(() => daemon.stderr.includes('history ran'));
  const { owner, runs, time, collector } = await store.report();
  expect(await store.purge()).toMatchObject({ messages: 0 });
  expect(await db.count('refs')).toBe(3);

  expect(collector.problem).toBeUndefined();
  for (const reported of [time, owner.since, collector.lastPassAt, ...runs.map((run) => run.startedAt)]) {
    expect(reported).toMatch(/Z$/);
    expect(Date.parse(reported)).toBeGreaterThanOrEqual(start);
    expect(Date.parse(reported)).toBeLessThanOrEqual(Date.now());
  }
  // The promise is a takeover within 30 s.
  expect(Date.parse(owner.expiresAt)).toBeLessThan(Date.now() + 30_000);
});

test('an optimizer that plans only short lists does not stop the purge', async () => {
  const { db } = await newStore(['a', 'b']);
  await setGlobals(db, { optimizer_max_sel_arg_weight: 100 });
  const store = await db.open();
  const published = await store.publishMany('t', Array(500).fill({ body: 'x' }));
  await store.hold(published[250].id, 'audit');
  await store.purge();
  for (const name of ['a', 'b']) await consumeAll(store, name);

  expect(await store.purge()).toMatchObject({ messages: 499, complete: true });
  expect([await db.count('parts'), await countErrors(db)]).toEqual([1, {}]);
});
