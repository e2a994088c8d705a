import { randomBytes, randomUUID } from 'node:crypto';
import { expect, test } from 'vitest';
import { runCli } from '../support/cli.js';
import { consumeAll } from '../support/consume.js';
import { engines } from '../support/engines.js';
import { expectRefusal, jsonOf, linesOf, storeWithCli, succeeded } from './support.js';

const HOUR = 3_600_000;

const words = (line) => line.split(' ');
const cellsOf = (line) => line.trim().split(/ {2,}/);

test('topic declares, changes and lists, and keeps the policies that it is not told about', async () => {
  const { store, db, cli } = await storeWithCli([]);
  expect(linesOf(await runCli(['topic', '--store', db.address]))).toEqual([
    'There is no topic yet.',
    `Next: spoolgc subscribe NAME --topic TOPIC --store ${db.address}`,
  ]);

  const declared = linesOf(
    await cli([...words('topic t --ttl 1h --retention 72h --retention-size'), '10 GB']),
  );
  expect(declared[0]).toBe('Declared topic "t".');
  expect(cellsOf(declared[2])).toEqual(['t', 'assured', '1h', '3d or 10 GB', 'off', '1d', '(none)']);

  const change = 'topic t --retention off --idempotency-window 2h --without-subscribers discard';
  expect(linesOf(await cli(words(change)))[0]).toBe('Changed topic "t".');
  const kept = { name: 't', idempotencyWindow: 2 * HOUR, subscriptions: [] };
  expect(await store.topics()).toEqual([
    { ...kept, ttl: HOUR, retention: { bytes: 10e9 }, allowNoSubscribers: true },
  ]);

  const off = 'topic t --ttl off --retention-size off --without-subscribers fail --json';
  expect(jsonOf(await cli(words(off)))).toEqual(kept);

  await store.subscribe('a', { topic: 'u' });
  expect(
    linesOf(await cli(['topic', 'list']))
      .slice(1)
      .map(cellsOf),
  ).toEqual([
    ['t', 'assured', 'off', 'off', 'off', '2h', '(none: publishing fails)'],
    ['u', 'assured', 'off', 'off', 'off', '1d', 'a'],
  ]);
  expect(await db.count('topics')).toBe(1);
});

test('a bare number is refused under the name of its option, and nothing changes', async () => {
  const { store, db, cli } = await storeWithCli();
  await store.publish('t', { body: 'x' });
  const before = await store.settings();
  for (const [line, refusal] of Object.entries({
    'topic t --ttl 1h --retention 72': /--retention must be a duration with a unit.*72h/,
    'settings --max-messages 5 --size-mark 40': /--size-mark must be a size with a unit.*10 GB/,
    'drop a --older-than 0 --force': /--older-than must be a duration with a unit/,
    'drop a --force': /Say which messages.*--older-than.*--all/,
    'topic --ttl 1h': /Name the topic/,
  })) {
    expectRefusal(await cli(words(line)), 2, refusal);
  }
  expect(await store.settings()).toEqual(before);
  expect([await db.count('topics'), await db.count('refs')]).toEqual([0, 1]);
});

test('settings changes one limit and keeps the others, and publish obeys them', async () => {
  const { store, cli } = await storeWithCli();
  const set = 'settings --size-mark 40GB --max-size 50GB --max-messages 1 --max-message-size 2MB';
  expect(linesOf(await cli(words(set))).map(cellsOf)).toEqual([
    ['size mark', '40 GB', 'past it, retained messages are released'],
    ['high threshold', '1 message or 50 GB', 'past it, publishing is refused'],
    ['largest message', '2 MB', 'a larger one is refused'],
  ]);
  await store.publish('t', { body: 'first' });
  expectRefusal(await cli(['publish', 't'], { input: 'second' }), 1, /high threshold is 1 message/);

  succeeded(await cli(words('settings --size-mark off --max-messages off')));
  expect(jsonOf(await cli(['settings', '--json']))).toEqual({
    highThreshold: { bytes: 50e9 },
    maxMessageSize: 2e6,
  });
  expect(await consumeAll(store, 'a')).toEqual(['first']);
});

test('drop changes nothing without --force, and the command that it suggests does what it said', async () => {
  const { store, db } = await storeWithCli();
  const cli = (line) => runCli([...words(line), '--store', db.address]);
  const [, held] = await store.publishMany('t', [{ body: 'old' }, { body: 'held' }]);
  await store.hold(held.id, 'audit');
  await db.query(`UPDATE spoolgc_refs SET created_at = created_at - ${2 * HOUR}`);
  await store.publish('t', { body: 'new' });

  const [preview, next] = linesOf(await cli('drop a --older-than 90m'));
  expect(preview).toBe(
    'Would drop 2 messages (7 B) of "a". Of those, 1 (3 B) would become free. Nothing was changed.',
  );
  expect(await db.count('refs')).toBe(4);

  expect(linesOf(await runCli(words(next).slice(2)))).toEqual([
    'Dropped 2 messages (7 B) of "a". Of those, 1 (3 B) became free.',
    `Next: spoolgc purge --store ${db.address}`,
  ]);
  expect(await store.purge()).toMatchObject({ messages: 1, bytes: 3 });
  expect(linesOf(await cli('drop a --older-than 1h'))).toEqual([
    '"a" has no message older than 1h. Nothing was changed.',
  ]);
  expect(await consumeAll(store, 'a')).toEqual(['new']);
});

test('get writes exactly the bytes of a part, and says what it cannot find', async () => {
  const { store, cli } = await storeWithCli();
  const scan = randomBytes(600_000);
  const body = Buffer.from([0xff, 0, 0x1b, 0x0d]);
  const { id } = await store.publish('t', { body, parts: [{ name: 'scan', data: scan }] });

  expect(succeeded(await cli(['get', id])).stdoutBytes).toEqual(body);
  expect(succeeded(await cli(['get', id, '--part', 'scan'])).stdoutBytes.equals(scan)).toBe(true);
  expectRefusal(await cli(['get', id, '--part', 'scam']), 1, /no part named "scam".*"body", "scan"/);
  expectRefusal(await cli(['get', randomUUID()]), 1, /is not in the store.*purged, or never published/);
  expect(await store.receive('a')).toMatchObject([{ id, attempt: 1 }]);
});

test.each(engines)(
  '$name: filters, replay, order, delay, expiry and idempotency work from the CLI',
  async (engine) => {
    const { store, db, cli } = await storeWithCli(['a'], engine);
    const publish = async (input, options) => linesOf(await cli(words(`publish t ${options}`), { input }));
    succeeded(await cli(words('topic t --retention 7d')));

    const [id] = await publish(
      'first',
      '--ordering-key k --delay 1h --idempotency-key once --property region=eu',
    );
    expect(await publish('again', '--idempotency-key once')).toEqual([`${id} was published before`]);
    await publish('second', '--ordering-key k');
    await publish('brief', '--ttl 90m --delay 1h --property region=eu');
    expect(await store.receive('a')).toEqual([]);

    await db.query(
      `UPDATE spoolgc_refs SET available_at = available_at - ${2 * HOUR}, expires_at = expires_at - ${2 * HOUR}`,
    );
    await db.query(`UPDATE spoolgc_deadlines SET expires_at = expires_at - ${2 * HOUR}`);
    // A delay counts from the publish, also for a subscription that starts from what is retained.
    await db.query(`UPDATE spoolgc_spool SET created_at = created_at - ${2 * HOUR}`);
    expect(await consumeAll(store, 'a')).toEqual(['first', 'second']);

    const subscribed = await cli(words('subscribe eu --topic t --from retained --filter {"region":"eu"}'));
    expect(succeeded(subscribed).stdout).toContain('starting with 2 retained messages');
    await store.publish('t', { body: 'elsewhere', properties: { region: 'us' } });
    expect(await consumeAll(store, 'eu')).toEqual(['first', 'brief']);

    expect(jsonOf(await cli(words('drop retention:t --all --force --json')))).toMatchObject({
      dropped: true,
      messages: 4,
      freed: { messages: 3 },
    });
    expect(await store.purge()).toMatchObject({ messages: 3 });
  },
);
