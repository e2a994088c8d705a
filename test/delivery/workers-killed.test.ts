import { describe, expect, test } from 'vitest';
import { consumeAll, holderReport } from '../support/consume.js';
import { engines } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { PATIENCE, waitFor } from '../support/wait.js';
import { billingStore, numbered, startWorker } from '../support/workers.js';

const BODIES = numbered(60).sort();
const KILLS_FROM_OUTSIDE = 2;
/** A server that the suite did not start may be emulated, and need longer than a short lease for one attempt. */
const LEASE = process.env.SPOOLGC_TEST_MYSQL ? '3s' : '400ms';

/**
 * Two processes at a time work until the backlog is gone. Some messages kill theirs in mid-handler, after the
 * handler's writes. The first few are also killed from outside, wherever they happen to be.
 */
async function workThroughKills(engine, options) {
  const { store, db, effects } = await billingStore(engine, [], { lease: LEASE, retry: { delay: '10ms' } });
  await store.subscribe('ledger', { topic: 'invoices' });
  await store.publishMany(
    'orders',
    BODIES.map((body, index) => ({ body, properties: { isFatal: index % 12 === 11 } })),
  );
  const isDrained = async () => (await holderReport(store, 'billing')).messages === 0;

  const workers = [];
  async function keepOneRunning() {
    while (!(await isDrained())) {
      const worker = startWorker(db.address, 'bill', { concurrency: 3, pollInterval: '50ms', ...options });
      const killAfter = workers.push(worker) <= KILLS_FROM_OUTSIDE ? workers.length * 2 : Infinity;
      await waitFor(() => worker.hasEnded() || worker.bodies('began').length >= killAfter || isDrained(), {
        timeout: 50_000 * PATIENCE,
      });
      const { signal, stderr } = await worker.end('SIGKILL');
      // A server that stalls for longer than these short leases rightly ends them.
      expect([signal, stderr.replace(/.*(The lease on \S+ has ended|--trace-warnings).*\n/g, '')]).toEqual([
        'SIGKILL',
        '',
      ]);
      await store.purge();
    }
  }
  await Promise.all([keepOneRunning(), keepOneRunning()]);

  const wereCutShort = workers.filter((one) => one.bodies('began').length > one.bodies('finished').length);
  expect(wereCutShort.length).toBeGreaterThanOrEqual(3);
  return { store, db, effects, finished: workers.flatMap((worker) => worker.bodies('finished')) };
}

describe.each(engines)('$name', (engine) => {
  test('every message is handled, though workers are killed in mid-handler', async () => {
    const { store, db, finished } = await workThroughKills(engine, {});
    expect([...new Set(finished)].sort()).toEqual(BODIES);
    await store.purge();
    expect(await leftoverRows(db)).toEqual({});
  });

  test('each effect of a transactional handler is there exactly once, though workers are killed', async () => {
    const { store, db, effects } = await workThroughKills(engine, { transactional: true });
    expect(await effects()).toEqual(BODIES);
    expect((await consumeAll(store, 'ledger')).sort()).toEqual(BODIES);
    await store.purge();
    expect(await leftoverRows(db)).toEqual({});
  });

  test('of a message that kills its process and seven that run beside it, only the culprit is suspended', async () => {
    const bodies = [...numbered(3), 'fatal', ...numbered(7).slice(3)];
    const { store, db, ids } = await billingStore(engine, bodies, { lease: '1h', retry: { attempts: 3 } });
    const workers = [];
    while ((await db.count('refs')) > (await store.suspended()).length) {
      const worker = startWorker(db.address, 'crash', { concurrency: 8, pollInterval: '50ms' });
      expect(workers.push(worker)).toBeLessThan(6);
      await waitFor(
        async () => worker.hasEnded() || (await db.count('refs')) === (await store.suspended()).length,
      );
      await db.query("UPDATE spoolgc_refs SET available_at = 0 WHERE state = 'queued'");
    }
    expect(await store.suspended()).toMatchObject([{ id: ids[3], attempts: 3 }]);
    expect(workers.flatMap((worker) => worker.bodies('finished')).sort()).toEqual(numbered(7));
    expect((await workers.at(-1).end('SIGTERM')).stderr).toContain(`Message ${ids[3]} is suspended`);
  });

  test.each(engine.name === 'sqlite' ? [false] : [false, true])(
    'a handler that blocks its process past the lease, and succeeds, ends acknowledged (transactional: %s)',
    async (transactional) => {
      const { store, db, effects } = await billingStore(engine, [], {
        lease: '500ms',
        retry: { attempts: 4 },
      });
      for (let count = 0; count < 2; count++)
        startWorker(db.address, 'block', { pollInterval: '50ms', transactional });
      await store.publish('orders', { body: 'slow' });
      await waitFor(async () => (await db.count('refs')) === (await store.suspended()).length);
      expect([await store.suspended(), await effects()]).toEqual([[], transactional ? ['slow'] : []]);
    },
  );

  test('a crash costs an attempt to the running handlers, and none to the deliveries behind them', async () => {
    const { store, db, ids } = await billingStore(engine, numbered(5), { retry: { attempts: 1 } });
    const worker = startWorker(db.address, 'hang', { concurrency: 2 });
    await waitFor(() => worker.bodies('began').length === 2);
    await worker.end('SIGKILL');
    // The leases run out.
    await db.query('UPDATE spoolgc_refs SET available_at = 0 WHERE lease_token <> 0');

    const others = await store.receive('billing', { max: 10 });
    expect(others.map(({ id, attempt }) => [id, attempt])).toEqual(ids.slice(2).map((id) => [id, 1]));
    const crashed = { attempts: 1, error: expect.stringContaining('ran out') };
    expect(await store.suspended()).toMatchObject(ids.slice(0, 2).map((id) => ({ id, ...crashed })));
  });
});
