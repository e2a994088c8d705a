import { describe, expect, test } from 'vitest';
import { DAY, HOUR, MINUTE } from '../../src/core/time.js';
import { Metrics } from '../../src/http/metrics.js';
import { letTimePass } from '../support/aging.js';
import { consumeAll } from '../support/consume.js';
import * as crowds from '../support/crowds.js';
import { engines, freshStore, sqlite } from '../support/engines.js';

const stoppedIn = async (store) =>
  (await store.subscriptions()).filter(({ stoppedSince }) => stoppedSince).map(({ name }) => name);

describe.each(engines)('$name', (engine) => {
  test('only a subscription that has had work for long, and takes none, has stopped', async () => {
    const { store, db } = await freshStore(engine);
    const two = (options = {}) => Array(2).fill({ body: 'x', ...options });
    for (const name of ['dead', 'crashed', 'delayed', 'quiet', 'slow', 'paused', 'busy', 'suspended']) {
      await store.subscribe(name, { topic: name, retry: { attempts: name === 'suspended' ? 1 : 5 } });
      const options = { delayed: { delay: '2d' }, suspended: { orderingKey: 'k' } }[name];
      await store.publishMany(name, two(options));
    }
    await store.topic('kept', { retention: { age: '30d' } });
    await store.publishMany('kept', two());
    await consumeAll(store, 'quiet');
    await store.receive('crashed', { max: 2 });
    await store.nack(await store.receive('suspended'));
    const slow = await store.receive('slow');
    await store.pause('paused');
    await letTimePass({ store, db }, 10 * MINUTE);
    expect(await stoppedIn(store)).toEqual([]);

    await letTimePass({ store, db }, DAY);
    await store.subscribe('new', { topic: 'kept', from: 'retained' });
    await store.publish('quiet', { body: 'at last' });
    await store.renew(slow);
    await store.ack(await store.receive('busy'));
    expect(await stoppedIn(store)).toEqual(['crashed', 'dead']);
    const report = await store.report();
    expect(report.alarms.filter(({ kind }) => kind === 'stopped')).toHaveLength(2);
    expect(
      (await new Metrics().render('owner', report)).match(/^spoolgc_subscription_stopped.* 1$/gm),
    ).toEqual([
      'spoolgc_subscription_stopped{holder="dead"} 1',
      'spoolgc_subscription_stopped{holder="crashed"} 1',
    ]);

    await store.resume('paused');
    await store.ack(await store.receive('dead'));
    expect(await stoppedIn(store)).toEqual(['crashed', 'paused']);
  });

  test('the time of an acknowledgement is kept before and after its fold, and nothing else sets it', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('a', { topic: 't' });
    const last = async () => (await store.subscriptions())[0].lastAcknowledgedAt;
    await store.publish('t', { body: 'dropped' });
    await store.drop('a', { all: true, force: true });
    await store.publishMany('t', Array(4).fill({ body: 'x' }));
    await store.nack(await store.receive('a'), { delay: '1d' });
    expect(await last()).toBeUndefined();

    const before = (await store.report()).time;
    await store.ack(await store.receive('a', { max: 2 }));
    const logged = await last();
    expect([logged, before, (await store.report()).time].sort()[1]).toBe(logged);
    // What 0.1.0 demands of a row, and what it makes of it.
    const rows = await db.query('SELECT changes FROM spoolgc_usage_log');
    const changes = rows.flatMap((row) => JSON.parse(String(row.changes)));
    expect(changes.filter((change) => change.length !== 4 || !change.every(Number.isInteger))).toEqual([]);
    const stamps = changes.filter(([id]) => id < -3);
    expect(stamps).toHaveLength(2);
    expect([1, 2, 3].map((index) => stamps[0][index] + stamps[1][index])).toEqual([0, 0, 0]);

    await letTimePass({ store, db }, HOUR);
    expect(Date.parse(await last())).toBe(Date.parse(logged) - HOUR);
    const delivery = await store.receive('a');
    const caller = await db.begin();
    await store.ack(delivery, { connection: caller.connection });
    await caller.commit();
    expect((await last()) >= logged).toBe(true);
    await store.purge();
    expect((await last()) >= logged).toBe(true);
    expect(await store.check()).toMatchObject({ findings: [] });
  });
});

test('ordered messages that nobody has asked for count as work, and an acknowledgement that is only marked as activity', async () => {
  const { store, db } = await freshStore(sqlite);
  await store.subscribe('a', { topic: 't' });
  await store.publishMany('t', Array(2).fill({ body: 'x', orderingKey: 'k' }));
  await db.query("UPDATE spoolgc_refs SET state = 'parked', available_at = 5, created_at = 5");
  expect(await stoppedIn(store)).toEqual(['a']);

  // A reader that cannot do the bookkeeping.
  await db.query(
    "CREATE TRIGGER stuck BEFORE DELETE ON spoolgc_refs BEGIN SELECT RAISE(ABORT, 'read only'); END",
  );
  await db.query(
    "UPDATE spoolgc_refs SET state = 'held', lease_token = -2 WHERE message_id = (SELECT MIN(message_id) FROM spoolgc_refs)",
  );
  expect(await store.subscriptions()).toMatchObject([
    { messages: 2, lastAcknowledgedAt: expect.any(String) },
  ]);
  expect(await stoppedIn(store)).toEqual([]);
});

test('many stopped subscriptions raise a few alarms, and none just after an upgrade', async () => {
  const { store, db } = await freshStore(sqlite);
  await crowds.manySubscriptions(db.query, 1_000, 1);
  const alarms = async () => (await store.report()).alarms.filter(({ kind }) => kind === 'stopped');
  expect(await alarms()).toHaveLength(6);
  expect((await alarms()).at(-1).message).toBe('995 more subscriptions have stopped taking messages.');

  await db.query('DELETE FROM spoolgc_migrations WHERE version = 2');
  await db.open();
  expect(await alarms()).toEqual([]);
  await db.query(`UPDATE spoolgc_notes SET written_at = written_at - ${HOUR}`);
  expect(await alarms()).toHaveLength(6);
});
