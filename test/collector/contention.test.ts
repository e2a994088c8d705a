import { setTimeout as sleep } from 'node:timers/promises';
import { createPool } from 'mysql2/promise';
import { expect, onTestFinished, test } from 'vitest';
import { openStore } from '../../src/index.js';
import { storeWithCli } from '../cli/support.js';
import { consumeAll } from '../support/consume.js';
import { mysql, postgres } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { connectionOptions } from '../support/mysql-address.js';
import { bodies } from '../support/samples.js';
import { waitFor } from '../support/wait.js';
import { ackAll, LONG, PATIENT, publishSmall, sized, startLoops } from '../support/loaded-stores.js';

const times = <T>(count: number, make: () => T): T[] => Array.from({ length: count }, make);

// The tables stay so small that the server would rather scan them, and a scan would wait for the open rows.
test.each([mysql, postgres])(
  '$name: in a tiny store, publishers, workers and three purges neither deadlock nor wait for an open acknowledgement',
  LONG,
  async (engine) => {
    const { store, db } = await storeWithCli(['a', 'b'], engine);
    const { id } = await store.publish('t', { body: 'acknowledged, but not committed' });
    const open = await db.begin();
    await store.ack(await store.receive('a', { lease: '1h' }), { connection: open.connection });

    let [published, handled, purged] = [1, 1, 0];
    async function publish() {
      if (published - purged > 200) return sleep(5);
      await store.publish('t', { body: 'x' });
      published++;
    }
    const collectors = await Promise.all(times(3, () => db.open()));
    const purges = collectors.map((collector) => async () => {
      const { messages } = await collector.purge();
      purged += messages;
    });
    const { errors, stop } = startLoops([...times(8, () => publish), ...purges]);
    const workers = ['a', 'b'].map((name) =>
      store
        .work(name, () => void handled++, { concurrency: 8 })
        .on('error', (error) => errors.push(error.message)),
    );
    const end = performance.now() + sized(0, 60_000);
    await waitFor(() => errors.length > 0 || (purged >= 300 && performance.now() > end), PATIENT);
    await stop();
    expect(errors).toEqual([]);
    await waitFor(() => handled >= 2 * published, PATIENT);
    await Promise.all(workers.map((worker) => worker.stop()));

    expect(await store.purge()).toMatchObject({ complete: true });
    expect(await store.get(id)).toBeDefined();
    expect(await store.check()).toEqual({ ok: true, findings: [], messages: 1 });
    await open.commit();
    expect(await store.purge()).toMatchObject({ messages: 1 });
    expect([errors, await leftoverRows(db)]).toEqual([[], {}]);
  },
);

test.each([mysql, postgres])(
  '$name: a hold that races a purge from an older snapshot either fails or keeps every part',
  LONG,
  async (engine) => {
    const { store, db } = await storeWithCli(['a', 'b'], engine);
    const collectors = [await db.open(), await db.open()];
    const callers = await Promise.all(times(5, () => db.begin({ isolation: 'REPEATABLE READ' })));
    const message = { body: 'body', parts: [{ name: 'layer', data: 'shared' }] };
    const purge = () => Promise.all(collectors.map((collector) => collector.purge()));
    const [kept, gone] = [[], []];

    async function hold(id: string, { connection, query }) {
      try {
        await store.hold(id, 'audit', { connection });
        await query('COMMIT AND CHAIN');
        kept.push(id);
      } catch (error) {
        await query('ROLLBACK');
        await query('BEGIN');
        // With innodb_snapshot_isolation, or on Galera, the server may be the one to refuse.
        if (error.code === 'RETRY_TRANSACTION' || error.code === 'ER_LOCK_DEADLOCK')
          return hold(id, { connection, query });
        expect(error).toMatchObject({ code: 'MESSAGE_GONE' });
        gone.push(id);
      }
    }

    for (let round = 0; round < sized(5, 2_000); round++) {
      const published = await store.publishMany('t', Array(callers.length).fill(message));
      await ackAll(store, 'a', 'b');
      // Leaves the purges only the deleting to do, so that they meet the holds there.
      for (let swap = 0; swap < 2; swap++) await store.runJob('rollup');
      for (const { query } of callers) await query('SELECT COUNT(*) FROM spoolgc_spool');
      const [first, ...others] = published.map(
        ({ id }, index) =>
          () =>
            hold(id, callers[index]),
      );
      const last = others.pop();
      await first();
      await Promise.all([purge(), others.reduce((earlier, next) => earlier.then(next), Promise.resolve())]);
      await purge();
      await last();
    }

    for (const id of kept) {
      const held = await store.get(id);
      expect([await held?.text(), await held?.part('layer').text()]).toEqual(['body', 'shared']);
    }
    expect(Math.min(kept.length, gone.length)).toBeGreaterThanOrEqual(5);
    expect(await store.check()).toEqual({ ok: true, findings: [], messages: kept.length });
  },
);

test.each([mysql, postgres])(
  '$name: a publish that commits after a thousand later ones have come and gone reaches every subscriber',
  async (engine) => {
    const { store, db } = await storeWithCli(['a', 'b'], engine);
    const { connection, commit } = await db.begin();
    await store.publish('t', { body: 'late' }, { connection });
    const logs = new Set();
    for (let round = 0; round < 2; round++) {
      await publishSmall(store, 't', sized(500, 1_000));
      await ackAll(store, 'a', 'b');
      logs.add((await store.runJob('rollup')).after.activeLog);
      expect(await store.purge()).toMatchObject({ messages: sized(500, 1_000), complete: true });
    }
    expect(logs.size).toBe(2);
    await commit();

    for (const name of ['a', 'b']) {
      expect(await store.purge()).toMatchObject({ messages: 0 });
      expect(await consumeAll(store, name)).toEqual(['late']);
    }
    expect(await store.purge()).toMatchObject({ messages: 1 });
    expect(await leftoverRows(db)).toEqual({});
  },
);

test("handlers that queue for the application's two connections starve neither their worker nor a purge", async () => {
  const { db } = await storeWithCli(['a'], mysql);
  const pool = createPool({ ...connectionOptions(db.address), connectionLimit: 2 });
  onTestFinished(() => pool.end());
  const store = await openStore(pool);
  onTestFinished(() => store.close());
  await store.subscribe('replies', { topic: 'out' });
  const messages = bodies(24);
  await store.publishMany('t', messages);

  const { errors, stop } = startLoops([() => store.purge()]);
  async function reply(delivery) {
    const connection = await pool.getConnection();
    try {
      await connection.beginTransaction();
      await store.publish('out', { body: await delivery.text() }, { connection });
      await connection.commit();
    } finally {
      connection.release();
    }
  }
  store.work('a', reply, { concurrency: 8 }).on('error', (error) => errors.push(error.message));
  await expect.poll(async () => (await store.report()).purged.messages).toBe(messages.length);
  await stop();
  expect(errors).toEqual([]);
  expect((await consumeAll(store, 'replies')).sort()).toEqual(messages.map(({ body }) => body).sort());
});
