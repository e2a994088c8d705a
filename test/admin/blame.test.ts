import { describe, expect, test } from 'vitest';
import { DAY, HOUR } from '../../src/core/time.js';
import { succeeded } from '../cli/support.js';
import { letTimePass } from '../support/aging.js';
import { runCli } from '../support/cli.js';
import { consumeAll } from '../support/consume.js';
import * as crowds from '../support/crowds.js';
import { engines, freshStore, sqlite } from '../support/engines.js';

const many = (count: number, size = 10) => Array(count).fill({ body: Buffer.alloc(size) });
const deliveries = ({ ready, leased, delayed, blocked, suspended }) =>
  ready + leased + delayed + blocked + suspended;

async function acknowledge(store, name: string, thousands: number) {
  for (let n = 0; n < thousands; n++) await store.ack(await store.receive(name, { max: 1_000 }));
}

describe.each(engines)('$name', (engine) => {
  test('beside a larger retention, a consumer 12,000 messages and a week behind is named, and is an alarm', async () => {
    const { store, db } = await freshStore(engine);
    await store.topic('orders', { retention: { age: '30d' } });
    await store.subscribe('billing', { topic: 'orders' });
    await store.publishMany('orders', many(100));
    await consumeAll(store, 'billing');
    await store.publishMany('orders', many(12_000));
    await letTimePass({ store, db }, 7 * DAY);
    const report = await store.report();
    expect(report).toMatchObject({ exact: false, holders: [{ kind: 'retention' }, { exclusiveBytes: 0 }] });
    expect(report.verdict).toBe(
      'billing holds 120 kB and is 12,000 messages behind; its oldest message is 7 days old. ' +
        'Apart from retention, it alone keeps 12,000 messages (120 kB). ' +
        'Retention keeps all of these too, so catching up will not free those yet. Next: spoolgc list --holder billing',
    );
    expect(report.alarms).toContainEqual({
      kind: 'stopped',
      message: expect.stringMatching(
        /^billing has 12,000 messages \(120 kB\) to take, .* nothing for 7 days/,
      ),
      command: 'subscriptions billing',
    });
  });

  test('what a holder alone keeps leaves out what a hold or another subscription keeps', async () => {
    const { store } = await freshStore(engine);
    await store.subscribe('billing', { topic: 't' });
    const [held] = await store.publishMany('t', many(3, 100));
    await store.hold(held.id, 'audit');
    await store.topic('t', { retention: { age: '1d' } });
    await store.publish('t', { body: 'retained', orderingKey: 'k' });
    await store.subscribe('mail', { topic: 't' });
    await store.publish('t', { body: 'shared' });
    expect(await store.report()).toMatchObject({
      blame: { holder: 'billing', alone: { messages: 3, bytes: 208 }, retained: { messages: 1, bytes: 8 } },
      verdict: expect.stringContaining('Retention keeps 1 message (8 B) of these too'),
    });
  });
});

test('a retention is named while its subscribers keep up, and a small backlog once it has waited', async () => {
  const { store, db } = await freshStore(sqlite);
  await store.topic('t', { retention: { age: '30d' } });
  await store.subscribe('a', { topic: 't' });
  await store.publishMany('t', many(100));
  await store.ack(await store.receive('a', { max: 98 }));
  expect((await store.report()).verdict).toMatch(/^retention:t holds 1 kB in 100 .* alone keeps 98 messages/);
  await letTimePass({ store, db }, HOUR);
  expect((await store.report()).verdict).toMatch(/^a holds 20 B and is 2 messages behind/);
});

test('an old sample names nobody, and is marked and never more than the fresh totals', async () => {
  const { store, db } = await freshStore(sqlite);
  for (const name of ['billing', 'mail']) await store.subscribe(name, { topic: name });
  await store.publishMany('billing', many(24_000));
  await store.runJob('sample');
  await db.query("UPDATE spoolgc_notes SET written_at = written_at - 60000 WHERE name = 'sample'");
  await acknowledge(store, 'billing', 4);
  await store.purge();
  const drained = await store.report();
  expect(drained).toMatchObject({
    messages: { stored: 20_000 },
    holders: [{ messages: 20_000, ready: 20_000, exclusiveBytes: 200_000 }, { messages: 0 }],
    topics: [{ messages: 20_000, ready: 20_000, bytes: 200_000 }],
    referenceCounts: [{ references: 1, messages: 20_000 }],
  });

  await store.publishMany('mail', many(300, 1_000));
  expect((await store.report()).verdict).toMatch(/^mail holds 300 kB .* alone keeps 300 messages \(300 kB\)/);
  const { stdout } = succeeded(await runCli(['report'], { store: db.address }));
  expect(stdout).toMatch(/billing +20,000 +200 kB +~200 kB[^]*billing +~20,000 +~0 +~0 +~0 +0\n/);
  expect(stdout).toMatch(/By a sample \d+ seconds old, 2\d,\d+ messages have 1 holder/);
  expect(stdout).toMatch(/Figures with ~ are from a sample \d+ seconds old/);
});

test('when the subscriber that was behind at the sample has caught up, the one that is behind now is named', async () => {
  const { store } = await freshStore(sqlite);
  await store.subscribe('billing', { topic: 't' });
  await store.publishMany('t', many(8_000));
  await store.subscribe('mail', { topic: 't' });
  await store.publishMany('t', many(11_000));
  await store.runJob('sample');
  await acknowledge(store, 'billing', 13);
  await store.purge();
  const { verdict, holders } = await store.report();
  expect(verdict).toMatch(/^mail holds 110 kB .* alone keeps 5,000 messages \(50 kB\)/);
  expect(holders).toMatchObject([{ exclusiveBytes: 50_000 }, { messages: 6_000, exclusiveBytes: 0 }]);
  expect(holders.map(deliveries)).toEqual([11_000, 6_000]);
});

test('a plain report stops counting a long backlog, and says what the totals prove', async () => {
  const { store, db } = await freshStore(sqlite);
  await crowds.manySubscriptions(db.query, 1, 26_000);
  await store.subscribe('other', { topic: 'other' });
  await store.publishMany('other', many(1_000));
  expect((await store.report()).verdict).toContain('It alone keeps at least 25,000 messages (250 kB).');
  expect((await store.report({ exact: true })).verdict).toContain('It alone keeps 26,000 messages (260 kB).');
});
