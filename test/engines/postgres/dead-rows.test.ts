import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { QueueScans } from '../../../src/delivery/queue-scans.js';
import { consumeAll, textsOf } from '../../support/consume.js';
import { postgres } from '../../support/engines.js';
import { POSTGRES_NOT_DURABLE, startPostgres } from '../../support/postgres.js';
import { bodies } from '../../support/samples.js';
import { waitFor } from '../../support/wait.js';
import { billingStore } from '../../support/workers.js';

/** Returns once scans of the arrivals go by a look that began after this call. */
async function awaitLook(store) {
  const { db } = store.context;
  for (let looks = 0; looks < 2; looks++) {
    const before = db.liveArrivals.last;
    await waitFor(() => db.skipDeadArrivals() && db.liveArrivals.last !== before);
  }
}

describe('a scan that skips dead arrivals', () => {
  test('misses no late commit, beside an open snapshot and an open writer', async () => {
    const { store, db } = await billingStore(postgres);
    const other = await db.open();
    await (await db.begin({ isolation: 'REPEATABLE READ' })).query('SELECT 1');
    const [early, nested, last, passing] = await Promise.all([1, 2, 3, 4].map(() => db.begin()));
    await nested.query('SAVEPOINT nested');
    await other.publish('orders', { body: 'early' }, { connection: early.connection });
    await other.publish('orders', { body: 'nested' }, { connection: nested.connection });
    await other.publishMany('orders', bodies(50), { connection: passing.connection });
    await passing.commit();
    expect(await consumeAll(store, 'billing')).toHaveLength(50);
    await other.publish('orders', { body: 'last' }, { connection: last.connection });
    // Only `store` is left to route them, and no look from the front comes to its help.
    await other.close();
    await awaitLook(store);
    store.context.db.liveArrivals.fullLookAt = Infinity;

    for (const [body, caller] of Object.entries({ last, nested, early })) {
      await awaitLook(store);
      await caller.commit();
      if (caller === nested) await awaitLook(store);
      expect(await consumeAll(store, 'billing')).toEqual([body]);
    }
  });

  test('soon finds an arrival whose transaction id the server has given out twice', async () => {
    const { store, db } = await billingStore(postgres);
    await awaitLook(store);
    const other = await db.open();
    const { connection, query, commit } = await db.begin();
    await other.publish('orders', { body: 'a' }, { connection });
    await other.close();
    await query("UPDATE spoolgc_arrivals SET written_by = '3'");
    await commit();
    await expect.poll(() => consumeAll(store, 'billing')).toEqual(['a']);
  });
});

describe('with scans that skip the front of a queue', () => {
  /** Its queue has one delivery that became due long before the last that was found. */
  async function withLateDelivery() {
    const given = await billingStore(postgres, ['first']);
    const { store, db } = given;
    await consumeAll(store, 'billing');
    await store.publish('orders', { body: 'late' });
    await db.query("UPDATE spoolgc_refs SET available_at = available_at - 60000 WHERE state = 'queued'");
    // Every scan from the front now seems to be slow.
    const timed = QueueScans.prototype.timed;
    const spy = vi.spyOn(QueueScans.prototype, 'timed').mockImplementation(function (scan) {
      function* slow() {
        yield new Promise((resolve) => setTimeout(resolve, 12));
        return yield* scan;
      }
      return timed.call(this, slow());
    });
    onTestFinished(() => spy.mockRestore());
    const [{ id }] = await db.query("SELECT id FROM spoolgc_holders WHERE name = 'billing'");
    const scans = QueueScans.of(store.context, id);
    Object.assign(scans, { slow: 3, nextFullAt: performance.now() + 1_000 });
    return { ...given, scans };
  }

  test('receive returns a late delivery, and one that was given back, at the first call', async () => {
    const { store, scans } = await withLateDelivery();
    scans.nextFullAt = Infinity;
    const deliveries = await store.receive('billing');
    expect(await textsOf(deliveries)).toEqual(['late']);
    await store.nack(deliveries, { delay: 0 });
    expect(await textsOf(await store.receive('billing'))).toEqual(['late']);
    expect(await store.receive('billing')).toEqual([]);
  });

  test('a worker gets a late delivery, and gets it again after a failure', async () => {
    const { store } = await withLateDelivery();
    await store.subscribe('billing', { topic: 'orders', retry: { delay: 0 }, update: true });
    const attempts: number[] = [];
    const handler = ({ attempt }) => {
      if (attempts.push(attempt) === 1) throw new Error('Not yet.');
    };
    store.work('billing', handler, { pollInterval: 20 }).on('error', () => {});
    await expect.poll(() => attempts).toEqual([1, 2]);
  });
});

// The count is the whole server's, so the test has one of its own.
test('ordinary traffic makes no MultiXact', async () => {
  const server = await startPostgres(POSTGRES_NOT_DURABLE);
  onTestFinished(() => server.stop());
  const { store, db } = await billingStore({ create: () => postgres.create(server.address) });
  await store.subscribe('shipping', { topic: 'orders' });
  const multiXacts = () => db.query("SELECT mxid_age('1'::xid) AS age");
  const before = await multiXacts();

  let handled = 0;
  const errors: unknown[] = [];
  for (const [name, transactional] of Object.entries({ billing: true, shipping: false }))
    store
      .work(name, () => void handled++, { transactional, concurrency: 3 })
      .on('error', errors.push.bind(errors));
  async function publisher(name: string) {
    const { connection, query } = await db.begin();
    for (let n = 0; n < 10; n++) {
      await query('SAVEPOINT nested');
      const message = { orderingKey: name, idempotencyKey: `${name} ${n}` };
      const { id } = await store.publish('orders', message, { connection });
      await store.hold(id, 'audit', { connection });
      await query('COMMIT; BEGIN');
      await store.publishMany('orders', [message, {}]);
      await store.release(id, 'audit');
      if (n % 5 === 0) await store.purge();
    }
  }
  await Promise.all(['a', 'b', 'c'].map(publisher));
  await expect.poll(() => handled).toBe(120);
  await store.purge();
  expect([errors, await multiXacts()]).toEqual([[], before]);

  const sharers = [await db.begin(), await db.begin()];
  for (const { query } of sharers) await query('SELECT 1 FROM spoolgc_store FOR SHARE');
  expect(await multiXacts()).not.toEqual(before);
});
