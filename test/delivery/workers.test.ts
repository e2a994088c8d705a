import { once } from 'node:events';
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { runInNewContext } from 'node:vm';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { openStore } from '../../src/index.js';
import { runCli } from '../support/cli.js';
import { consumeAll, doBookkeeping, holderReport } from '../support/consume.js';
import { engines, mysql, postgres, sqlite } from '../support/engines.js';
import { freePort } from '../support/free-port.js';
import { leftoverRows } from '../support/leftovers.js';
import { startProxy } from '../support/proxy.js';
import { waitFor } from '../support/wait.js';
import { billingStore, numbered, startWorker } from '../support/workers.js';

const MINUTE = 60_000;
const ONE_ATTEMPT = { retry: { attempts: 1 } };
const QUICK_RETRY = { retry: { delay: '1ms' } };
const TRANSACTIONAL = { transactional: true };
const never = () => new Promise(() => {});

/** Handlers wait at it until the test opens it. */
function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  onTestFinished(() => open());
  return { opened, open };
}

/** Starts a worker of `billing`, and records its handler's calls and its errors. */
function watch(store, handler, options = {}) {
  const calls = [];
  const errors = [];
  const worker = store.work(
    'billing',
    (delivery, context) => {
      calls.push({ delivery, ...context });
      return handler(delivery, context);
    },
    { pollInterval: '50ms', ...options },
  );
  worker.on('error', (error, delivery) => errors.push({ error, id: delivery?.id }));
  return { worker, calls, errors };
}

function write(connection, body) {
  return run(connection, `INSERT INTO effects (body) VALUES ('${body}')`);
}

function run(connection, statement) {
  return connection.query ? connection.query(statement) : connection.exec(statement);
}

const drained = (db) => waitFor(async () => (await db.count('refs')) === 0);
const endLeasesAndWaits = (db) => db.query('UPDATE spoolgc_refs SET available_at = 0');
const firstSuspended = (store) => waitFor(async () => (await store.suspended())[0]);

/** Takes the one delivery from whoever has it, as a rival would after its lease had run out. */
function steal(store, db) {
  return waitFor(async () => {
    await endLeasesAndWaits(db);
    return (await store.receive('billing', { lease: '1h' }))[0];
  });
}

/** Runs `step` between the fetch of a delivery and the start of its handler's transaction. */
function beforeTransactions(store, step) {
  const { db } = store.context;
  const original = db.handlerTransactions.bind(db);
  db.handlerTransactions = (concurrency) => {
    const transactions = original(concurrency);
    return {
      close: () => transactions.close(),
      run: (attempt) => step().then(() => transactions.run(attempt)),
    };
  };
}

function recordWarnings() {
  const spy = vi.spyOn(process, 'emitWarning').mockImplementation(() => {});
  onTestFinished(() => spy.mockRestore());
  return spy.mock.calls;
}

describe.each(engines)('$name', (engine) => {
  describe('a worker', () => {
    test('runs as many handlers at once as its concurrency, and no more', async () => {
      const { store, db } = await billingStore(engine, numbered(20));
      const { opened, open } = gate();
      let [running, most] = [0, 0];
      const handler = async () => {
        most = Math.max(most, ++running);
        await opened;
        await setImmediate();
        running--;
      };
      const { calls, errors } = watch(store, handler, { concurrency: 4 });
      await waitFor(() => running === 4);
      open();
      await drained(db);
      expect([most, calls.length, errors]).toEqual([4, 20, []]);
      await store.purge();
      expect(await leftoverRows(db)).toEqual({});
    });

    test('fetches and acknowledges in batches', async () => {
      const { store, db } = await billingStore(engine, numbered(500));
      const transactions = vi.spyOn(store.context.db, 'transaction');
      let transactionsAtLastCall;
      const count = () => (transactionsAtLastCall = transactions.mock.calls.length);
      const { calls } = watch(store, count, { concurrency: 100 });
      await drained(db);
      expect([calls.length, transactionsAtLastCall]).toEqual([500, 5]);
    });

    test('shares its subscription with others, and no message is handled twice', async () => {
      const { store, db, ids } = await billingStore(engine, numbered(90));
      const { opened, open } = gate();
      const stores = [store, await db.open(), await db.open()];
      const workers = stores.map((own) => watch(own, () => opened, { concurrency: 3 }));
      await waitFor(() => workers.every(({ calls }) => calls.length === 3));
      open();
      await drained(db);
      expect(workers.flatMap(({ calls }) => calls.map(({ delivery }) => delivery.id)).sort()).toEqual(ids);
      expect(workers.flatMap(({ errors }) => errors)).toEqual([]);
    });

    test.each([false, true])(
      'keeps a lease for several of its lengths (transactional: %s)',
      async (transactional) => {
        const { store, db } = await billingStore(engine, ['slow'], { lease: '600ms' });
        const { calls, errors } = watch(store, () => sleep(1_500), { transactional });
        await waitFor(() => calls.length === 1);
        const rival = watch(await db.open(), () => {});
        await drained(db);
        expect([calls.length, calls[0].signal.aborted, errors, rival.calls]).toEqual([1, false, [], []]);
      },
    );

    test('renews in time after the lease of its subscription is shortened', async () => {
      const { store, db } = await billingStore(engine, ['first'], { lease: '1h' });
      const { opened } = gate();
      const { calls } = watch(store, () => opened, { concurrency: 3 });
      await waitFor(() => calls.length === 1);
      await store.subscribe('billing', { topic: 'orders', lease: '600ms', update: true });
      await store.publish('orders', { body: 'second' });
      const { until } = (await waitFor(() => calls[1])).delivery.lease;
      await waitFor(() => calls.length > 2 || calls[1].delivery.lease.until > until + 600);
      expect(await db.query('SELECT attempts FROM spoolgc_refs')).toEqual([{ attempts: 1 }, { attempts: 1 }]);
    });

    test('aborts the signal of a lost lease, and leaves the message to its new consumer', async () => {
      const { store, db } = await billingStore(engine, ['a'], { lease: '400ms' });
      const { worker, calls, errors } = watch(store, (_, { signal }) => once(signal, 'abort'));
      await waitFor(() => calls.length === 1);
      const stolen = await steal(store, db);
      await worker.stop();
      expect(calls[0].signal.reason.code).toBe('LEASE_LOST');
      expect(errors[0]).toMatchObject({ error: { code: 'LEASE_LOST' }, id: stolen.id });
      expect(await store.ack(stolen)).toEqual({ acknowledged: 1 });
    });

    test('does not acknowledge for a handler that returned because its signal aborted', async () => {
      const { store, db } = await billingStore(engine, ['a'], { lease: '300ms', ...QUICK_RETRY });
      const { calls } = watch(store, ({ attempt }, { signal }) => attempt > 1 || once(signal, 'abort'));
      await waitFor(() => calls.length === 1);
      const blocker = await db.begin();
      await blocker.query('UPDATE spoolgc_refs SET attempts = attempts');
      await waitFor(() => calls[0].signal.aborted);
      await blocker.rollback();
      await drained(db);
      expect(calls.map(({ delivery }) => delivery.attempt)).toEqual([1, 2]);
    });

    test('waits for a slow renewal of a lease that ran out while its process was blocked', async () => {
      const { store, db } = await billingStore(engine, ['a'], { lease: '2s' });
      const [own, renewed] = [store.context.db, gate()];
      const { calls } = watch(store, async () => {
        const transaction = own.transaction.bind(own);
        // Longer than two of the ticks at which leases are looked at.
        vi.spyOn(own, 'transaction').mockImplementationOnce((operation) =>
          sleep(600).then(() => transaction(operation).finally(renewed.open)),
        );
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2_100);
        await renewed.opened;
      });
      await drained(db);
      expect(calls.map(({ signal }) => signal.aborted)).toEqual([false]);
    });

    test('looks for a message as soon as this process has published it', async () => {
      const { store, db } = await billingStore(engine);
      const publisher = await db.open();
      const looks = vi.spyOn(store.context.db, 'transaction').mock;
      const { calls } = watch(store, () => {}, { pollInterval: '1h' });
      await waitFor(() => looks.calls.length >= 1);
      await looks.results.at(-1).value;
      const before = looks.calls.length;
      await publisher.publish('orders', { body: 'a' });
      for (let turn = 0; turn < 3; turn++) await setImmediate();
      expect(looks.calls.length).toBeGreaterThan(before);
      await waitFor(() => calls.length === 1);
    });

    test('finds by polling what another process publishes, and polls less when idle', async () => {
      const { store, db } = await billingStore(engine);
      const fetches = vi.spyOn(store.context.db, 'transaction').mock;
      const polls = vi.spyOn(store.context.db, 'read').mock;
      const { calls } = watch(store, () => {}, { pollInterval: '1s' });
      await sleep(500);
      expect(fetches.calls.length + polls.calls.length).toBeLessThan(10);
      await runCli(['publish', 'orders'], { store: db.address, input: 'from afar' });
      await waitFor(() => calls.length === 1);
      expect(polls.calls.length).toBeGreaterThan(0);
    });

    test('refuses wrong options, and a closed store', async () => {
      const { store } = await billingStore(engine);
      for (const options of [{ concurrency: 0 }, { lease: '5' }, { transactional: 1 }, { batch: 2 }]) {
        expect(() => store.work('billing', never, options)).toThrow(Object.keys(options)[0]);
      }
      expect(() => store.work('billing')).toThrow('a function');
      await store.close();
      expect(() => store.work('billing', never)).toThrow('closed');
    });
  });

  describe('stopping', () => {
    test.each([false, true])(
      'waits for a handler, and begins no other (transactional: %s)',
      async (transactional) => {
        const { store } = await billingStore(engine, ['a', 'b']);
        const { calls, errors, worker } = watch(store, () => sleep(100).then(() => opened), {
          transactional,
        });
        const { opened, open } = gate();
        await waitFor(() => calls.length === 1);
        const stopped = worker.stop();
        setTimeout(open, 100);
        await stopped;
        expect([calls.length, calls[0].signal.aborted, errors]).toEqual([1, false, []]);
        expect(await holderReport(store, 'billing')).toMatchObject({ messages: 1 });
        expect(await store.receive('billing')).toMatchObject([{ attempt: 1 }]);
      },
    );

    test('gives up on a handler that never settles, and acknowledges the one that needed a moment', async () => {
      const { store, db, ids } = await billingStore(engine, ['stuck', 'slow']);
      const { opened, open } = gate();
      const handler = ({ id }) => (id === ids[0] ? never() : opened);
      const { worker, calls, errors } = watch(store, handler, { concurrency: 2, stopTimeout: '300ms' });
      await waitFor(() => calls.length === 2);
      setTimeout(open, 50);
      await worker.stop();
      expect(calls.map(({ signal }) => signal.aborted)).toEqual([true, false]);
      expect(errors[0].error.message).toContain('1 handler had not finished');
      await endLeasesAndWaits(db);
      expect(await consumeAll(store, 'billing')).toEqual(['stuck']);
    });

    test('rolls back a transactional handler that it gives up on, and refuses its later writes', async () => {
      const { store, db, effects } = await billingStore(engine, ['a']);
      let hasWritten = false;
      const handler = async (_, { connection }) => {
        await write(connection, 'early');
        hasWritten = true;
        await never();
      };
      const { worker, calls } = watch(store, handler, { ...TRANSACTIONAL, stopTimeout: 0 });
      await waitFor(() => hasWritten);
      await worker.stop();
      await expect(async () => write(calls[0].connection, 'late')).rejects.toThrow(
        /not open|closed state|not queryable|ended the handler's connection/,
      );
      await store.publish('orders', { body: 'b' });
      expect([await effects(), await db.count('refs')]).toEqual([[], 2]);
    });

    test('costs no attempt to a delivery that was being fetched', async () => {
      const { store, db } = await billingStore(engine, ['a'], ONE_ATTEMPT);
      const transactions = vi.spyOn(store.context.db, 'transaction').mock;
      const { worker, calls } = watch(store, () => {});
      // Stops as the fetch is sent.
      const { db: own } = store.context;
      const transaction = own.transaction.bind(own);
      own.transaction = (operation) => (void worker.stop(), transaction(operation));
      await waitFor(() => transactions.calls.length > 0);
      await worker.stop();
      expect((await transactions.results[0].value).taken).toHaveLength(1);
      expect(calls).toEqual([]);
      expect(await (await db.open()).receive('billing')).toMatchObject([{ attempt: 1 }]);
    });

    test('costs no attempt to a delivery that still waited for its transaction, and never begins it', async () => {
      const { store } = await billingStore(engine, ['a'], ONE_ATTEMPT);
      const [fetched, lent] = [gate(), gate()];
      beforeTransactions(store, () => (fetched.open(), lent.opened));
      const { worker, calls } = watch(store, () => {}, { ...TRANSACTIONAL, stopTimeout: 0 });
      await fetched.opened;
      await worker.stop();
      lent.open();
      expect(await store.receive('billing')).toMatchObject([{ attempt: 1 }]);
      expect(calls).toEqual([]);
    });

    test('is part of close()', async () => {
      const { store, db } = await billingStore(engine, ['a']);
      const { calls } = watch(store, () => sleep(100), TRANSACTIONAL);
      await waitFor(() => calls.length === 1);
      await store.close();
      expect(await db.count('refs')).toBe(0);
    });

    test('leaves nothing that keeps the process alive, even with a stuck handler', async () => {
      const { db } = await billingStore(engine, ['a']);
      const worker = startWorker(db.address, 'hang', { ...TRANSACTIONAL, stopTimeout: 0 });
      await waitFor(() => worker.bodies('began').length === 1);
      expect(await worker.end('SIGTERM')).toMatchObject({ code: 0, stdout: 'began a\nclosed\n' });
    });
  });

  describe('errors', () => {
    test("a handler's error comes as an event with its delivery, and the message is tried again", async () => {
      const { store, db, ids } = await billingStore(engine, ['a'], QUICK_RETRY);
      const error = new Error('declined');
      const { calls, errors } = watch(store, ({ attempt }) => {
        if (attempt < 3) throw error;
      });
      await drained(db);
      expect(calls.map(({ delivery }) => delivery.attempt)).toEqual([1, 2, 3]);
      expect(errors).toEqual(Array(2).fill({ error, id: ids[0] }));
    });

    test("with no listener nothing crashes, and only the database's failures become warnings", async () => {
      const { store, db } = await billingStore(engine, ['a', 'b'], QUICK_RETRY);
      const warnings = recordWarnings();
      const failOnce = ({ attempt }) => attempt > 1 || Promise.reject(new Error('declined'));
      // This listener is gone by the second of two errors that come together.
      store.work('billing', failOnce, { concurrency: 2 }).once('error', () => {});
      await drained(db);
      expect(warnings).toEqual([]);

      let handled = 0;
      store.work('late', () => handled++);
      await waitFor(() => warnings.length > 0);
      expect(warnings[0]).toEqual([expect.stringContaining('"late"'), 'SpoolgcWarning']);
      await store.subscribe('late', { topic: 'refunds' });
      await store.publish('refunds', { body: 'c' });
      await waitFor(() => handled === 1);
    });

    test('with no listener, a suspension becomes a warning', async () => {
      const { store, ids } = await billingStore(engine, ['a'], { retry: { attempts: 2, delay: 1 } });
      const warnings = recordWarnings();
      store.work('billing', () => Promise.reject(new Error('declined')));
      await firstSuspended(store);
      expect(warnings).toEqual([
        [expect.stringMatching(`${ids[0]} is suspended.*declined`), 'SpoolgcWarning'],
      ]);
    });

    test('whatever a handler throws is kept as text', async () => {
      const thrown = [
        [undefined, 'undefined'],
        [Object.assign(Object.create(null), { status: 503 }), '503'],
        [Object.assign(new Error(), { message: { status: 429 } }), '429'],
        [new AggregateError([new Error('refused')]), 'refused'],
        [new Error(`x${'😀'.repeat(50_000)}`), 'x😀'],
        [await fetch(`http://127.0.0.1:${await freePort()}`).catch((error) => error), 'ECONNREFUSED'],
        [
          new Error('x'.repeat(9_000), { cause: new Error('b', { cause: 'the root' }) }),
          'by: b\ncaused by: the root',
        ],
        [((error) => Object.assign(error, { cause: error }))(new Error('circular')), 'circular'],
        [runInNewContext('new Error("outer", { cause: new Error("other realm") })'), 'other realm'],
        [Object.defineProperty(new Error(), 'message', { get: () => JSON.parse('') }), 'cannot be read'],
        [Symbol('odd'), 'odd'],
      ];
      const { store, ids } = await billingStore(engine, numbered(thrown.length), ONE_ATTEMPT);
      watch(store, ({ id }) => Promise.reject(thrown[ids.indexOf(id)][0]));
      await waitFor(async () => (await store.suspended()).length === thrown.length);
      for (const [index, id] of ids.entries()) {
        expect((await store.suspended({ id }))[0].error).toContain(thrown[index][1]);
      }
    });
  });

  describe('a transactional handler', () => {
    test('commits its writes and publishes with the acknowledgement, and rolls them back if it throws', async () => {
      const bodies = numbered(10);
      const { store, db, effects } = await billingStore(engine, bodies, QUICK_RETRY);
      await store.subscribe('ledger', { topic: 'invoices' });
      const handler = async (delivery, { connection }) => {
        const body = await delivery.text();
        await write(connection, body);
        await store.publish('invoices', { body }, { connection });
        if (delivery.attempt === 1) throw new Error('declined');
      };
      const { errors } = watch(store, handler, { ...TRANSACTIONAL, concurrency: 4 });
      await waitFor(async () => (await holderReport(store, 'billing')).messages === 0);
      expect(await effects()).toEqual(bodies);
      expect((await consumeAll(store, 'ledger')).sort()).toEqual(bodies);
      expect(errors.map(({ error }) => error.message)).toEqual(Array(10).fill('declined'));
      await store.purge();
      expect(await leftoverRows(db)).toEqual({});
    });

    test.each(['still has', 'has acknowledged'])(
      'is rolled back if a rival %s its message',
      async (state) => {
        const { store, db, effects } = await billingStore(engine, ['a'], { lease: '1h' });
        beforeTransactions(store, async () => {
          const stolen = await steal(store, db);
          if (state === 'has acknowledged') await store.ack(stolen);
        });
        const handler = (delivery, { connection }) => {
          // As the worker would know it, had the hour really passed.
          delivery.lease.until = 0;
          return write(connection, 'a');
        };
        const { worker, calls, errors } = watch(store, handler, TRANSACTIONAL);
        await waitFor(() => calls.length === 1);
        await worker.stop();
        await doBookkeeping(store);
        expect(errors[0].error.code).toBe('LEASE_LOST');
        expect([await effects(), await db.count('refs')]).toEqual([[], state === 'still has' ? 1 : 0]);
      },
    );

    test.each(['COMMIT', 'ROLLBACK', 'ROLLBACK, BEGIN'])(
      'fails its attempt if it runs %s',
      async (statements) => {
        const { store, effects } = await billingStore(engine, ['a'], ONE_ATTEMPT);
        const handler = async (_, { connection }) => {
          await write(connection, 'a');
          for (const statement of statements.split(', ')) await run(connection, statement);
        };
        watch(store, handler, TRANSACTIONAL);
        expect((await firstSuspended(store)).error).toContain('ended before the handler did');
        expect(await effects()).toEqual(statements === 'COMMIT' ? ['a'] : []);
      },
    );
  });

  describe('failure', () => {
    test('by default the first retry comes within seconds, with jitter, and the last after 80 minutes', async () => {
      const { store, db } = await billingStore(engine, numbered(10));
      const now = async () => Date.parse((await store.report()).time);
      const waits = [];
      for (let attempt = 1; attempt <= 16; attempt++) {
        const deliveries = await store.receive('billing', { max: 10 });
        expect(deliveries.map((delivery) => delivery.attempt)).toEqual(Array(10).fill(attempt));
        const before = await now();
        await store.nack(deliveries, { error: new Error(`failure ${attempt}`) });
        const after = await now();
        if (attempt === 16) break;
        const due = (await db.query('SELECT available_at FROM spoolgc_refs')).map((row) => row.available_at);
        const [earliest, latest] = [Math.min(...due), Math.max(...due)];
        waits.push({ least: earliest - before, most: latest - after, spread: latest - earliest });
        await endLeasesAndWaits(db);
      }
      for (const [index, { least, most }] of waits.entries()) {
        const nominal = Math.min(2_000 * 2 ** index, 15 * MINUTE);
        expect(least).toBeGreaterThanOrEqual(nominal * 0.75);
        expect(most).toBeLessThanOrEqual(nominal * 1.25);
      }
      expect(waits.reduce((sum, { least }) => sum + least, 0)).toBeGreaterThan(80 * MINUTE);
      expect(waits.at(-1).spread).toBeGreaterThan(10_000);
      expect(await store.suspended()).toMatchObject(Array(10).fill({ attempts: 16, error: 'failure 16' }));
    });

    test('nack ends a lease and takes a delay, and does nothing to a message that has moved on', async () => {
      const { store } = await billingStore(engine, ['a'], { retry: { delay: '1h' } });
      const [first] = await store.receive('billing');
      await store.nack(first, { delay: 0 });
      const [second] = await store.receive('billing');
      expect(second.attempt).toBe(2);
      await store.nack(first, { delay: 0 });
      await expect(store.ack(first)).rejects.toMatchObject({ code: 'LEASE_LOST' });
      expect(await store.receive('billing')).toEqual([]);
      expect(await store.ack(second)).toEqual({ acknowledged: 1 });
    });

    test('a late ack fails with LEASE_LOST after another consumer has acknowledged, and a repeat does not', async () => {
      const { store } = await billingStore(engine, ['a']);
      const [late] = await store.receive('billing', { lease: 1 });
      const other = await waitFor(async () => (await store.receive('billing', { lease: 1 }))[0]);
      await store.ack(other);
      await expect(store.ack(late)).rejects.toMatchObject({ code: 'LEASE_LOST' });
      expect(await store.ack(other)).toEqual({ acknowledged: 0 });
    });

    test('renew starts a lease anew, unless it has passed to another', async () => {
      const { store, db } = await billingStore(engine, ['a']);
      const [delivery] = await store.receive('billing');
      await endLeasesAndWaits(db);
      await store.renew(delivery);
      expect(await store.receive('billing')).toEqual([]);
      await steal(store, db);
      await expect(store.renew(delivery)).rejects.toMatchObject({ code: 'LEASE_LOST' });
    });
  });

  describe('a suspended delivery', () => {
    /** Every message is suspended for both `billing` and `shipping`. */
    async function suspendedStore(count) {
      const { store, db } = await billingStore(engine, [], ONE_ATTEMPT);
      await store.subscribe('shipping', { topic: 'orders', ...ONE_ATTEMPT });
      const published = await store.publishMany(
        'orders',
        numbered(count).map((body) => ({ body })),
      );
      for (const name of ['billing', 'shipping']) {
        await store.nack(await store.receive(name, { max: count }), { error: `${name} is down\nsince noon` });
      }
      return { store, db, ids: published.map(({ id }) => id) };
    }

    test('keeps its message and last error, and blocks neither later messages nor other subscribers', async () => {
      const retry = { attempts: 2, delay: '1ms' };
      const { store } = await billingStore(engine, [], { retry });
      await store.subscribe('shipping', { topic: 'orders' });
      const { id } = await store.publish('orders', { body: 'bad' });
      const { worker, calls } = watch(store, (delivery) => {
        if (delivery.id === id) throw new Error(`failure ${delivery.attempt}`);
      });
      const expected = { id, subscription: 'billing', attempts: 2, error: 'failure 2' };
      expect(await firstSuspended(store)).toMatchObject(expected);
      await store.publish('orders', { body: 'good' });
      await waitFor(() => calls.length === 3);
      await worker.stop();
      expect(await consumeAll(store, 'shipping')).toEqual(['bad', 'good']);
      expect(await store.purge()).toMatchObject({ messages: 1 });
      expect(await (await store.get(id)).text()).toBe('bad');
    });

    test('is listed, resumed with all its attempts, or discarded, one at a time', async () => {
      const { store, ids } = await suspendedStore(3);
      expect(await store.suspended({ limit: 4 })).toHaveLength(4);
      expect(await store.suspended({ id: ids[0] })).toHaveLength(2);
      expect(await store.resume({ id: ids[0], subscription: 'billing' })).toEqual({ resumed: 1 });
      expect(await store.discard({ id: ids[0], subscription: 'billing' })).toEqual({ discarded: 0 });
      expect(await store.receive('billing', { max: 9 })).toMatchObject([{ id: ids[0], attempt: 1 }]);
      expect(await store.discard({ id: ids[1] })).toEqual({ discarded: 2 });
      expect(await store.purge()).toMatchObject({ messages: 1 });
      expect(await store.suspended({ subscription: 'billing' })).toMatchObject([{ id: ids[2] }]);
      for (const vague of [{}, { subscription: 'billing' }, { id: ids[2], all: true }]) {
        await expect(store.discard(vague)).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
      }
      expect(await store.suspended()).toHaveLength(3);
    });

    test('is resumed or discarded with all the others, past the size of a batch', async () => {
      const { store, db } = await suspendedStore(1_001);
      expect(await store.resume({ all: true, subscription: 'billing' })).toEqual({ resumed: 1_001 });
      expect(await store.discard({ all: true })).toEqual({ discarded: 1_001 });
      expect(await consumeAll(store, 'billing')).toHaveLength(1_001);
      await store.purge();
      expect(await leftoverRows(db)).toEqual({});
    });

    test.each(['rollback', 'commit'])("follows the %s of a caller's transaction", async (ending) => {
      const { store, db, ids } = await suspendedStore(3);
      const caller = await db.begin();
      const { connection } = caller;
      expect(await store.resume({ id: ids[0] }, { connection })).toEqual({ resumed: 2 });
      expect(await store.discard({ id: ids[1], connection })).toEqual({ discarded: 2 });
      expect(await store.resume({ all: true, subscription: 'billing' }, { connection })).toEqual({
        resumed: 1,
      });
      expect(await store.discard({ all: true }, { connection })).toEqual({ discarded: 1 });
      expect(await store.suspended()).toHaveLength(6);
      await caller[ending]();
      expect(await store.suspended()).toHaveLength(ending === 'commit' ? 0 : 6);
      expect(await consumeAll(store, 'billing')).toEqual(ending === 'commit' ? ['order 0', 'order 2'] : []);
    });

    test('is listed, shown, resumed and discarded from the CLI', async () => {
      const { store, db, ids } = await suspendedStore(3);
      const cli = (...args) => runCli(['suspended', ...args], { store: db.address });
      const [list, show, vague] = await Promise.all([cli('list'), cli('show', ids[0]), cli('discard')]);
      expect(list.stdout).toMatch(new RegExp(`^6 suspended deliveries.*${ids[2]} +shipping`, 's'));
      expect(show.stdout).toMatch(/suspended for billing, after 1 attempt.*billing is down\n +since noon/s);
      expect(vague).toMatchObject({ code: 2, stderr: expect.stringContaining('--all') });

      expect((await cli('resume', ids[0])).stdout).toBe('Resumed 2 deliveries.\n');
      const [again, discarded] = await Promise.all([
        cli('resume', ids[0]),
        cli('discard', '--all', '--subscription', 'shipping', '--json'),
      ]);
      expect(again).toMatchObject({ code: 1, stderr: expect.stringContaining('No delivery') });
      expect(JSON.parse(discarded.stdout)).toEqual({ discarded: 2 });
      expect(await store.suspended()).toMatchObject(Array(2).fill({ subscription: 'billing' }));
    });
  });

  test('a delivery that one worker has finished under two lapsed leases is released once', async () => {
    const { store, db } = await billingStore(engine, [], { lease: '1h' });
    await store.subscribe('shipping', { topic: 'orders' });
    await store.publish('orders', { body: 'a' });
    const { opened, open } = gate();
    const { worker, calls } = watch(store, () => opened, { concurrency: 2 });
    for (const count of [1, 2]) {
      await waitFor(() => calls.length === count);
      await endLeasesAndWaits(db);
    }
    open();
    await worker.stop();
    expect(await db.count('refs')).toBe(1);

    await store.ack(await store.receive('shipping'));
    await store.purge();
    expect(await store.check()).toMatchObject({ findings: [] });
    expect(await leftoverRows(db)).toEqual({});
  });
});

describe('on SQLite', () => {
  test('transactional handlers run one at a time, even those of different workers', async () => {
    const { store, db } = await billingStore(sqlite, numbered(12));
    let [running, most] = [0, 0];
    const handler = async () => {
      most = Math.max(most, ++running);
      await sleep(5);
      running--;
    };
    const stores = [store, store, await db.open()];
    const workers = stores.map((own) => watch(own, handler, { ...TRANSACTIONAL, concurrency: 4 }));
    await drained(db);
    expect([most, workers.flatMap(({ calls }) => calls).length]).toEqual([1, 12]);
  });

  test("a handler's write without its connection fails at once, while others' writes wait", async () => {
    const { store, db } = await billingStore(sqlite, ['a']);
    await store.subscribe('ledger', { topic: 'invoices' });
    const { opened, open } = gate();
    const stores = [store, await db.open()];
    let refusals;
    const handler = async ({ id }) => {
      await store.get(id);
      refusals = await Promise.allSettled(stores.map((own) => own.publish('invoices', { body: 'inside' })));
      await opened;
    };
    watch(store, handler, TRANSACTIONAL);
    await waitFor(() => refusals);
    expect(refusals).toMatchObject(Array(2).fill({ reason: { code: 'INVALID_CONNECTION' } }));
    const outside = store.publish('invoices', { body: 'outside' });
    open();
    await outside;
    expect(await consumeAll(store, 'ledger')).toEqual(['outside']);
  });

  test('resuming all finishes inside db.transaction(() => ...)', async () => {
    const { store, db } = await billingStore(sqlite, ['a'], ONE_ATTEMPT);
    await store.nack(await store.receive('billing'));
    const { connection, commit } = await db.begin();
    await commit();
    let result;
    connection.transaction(() => void (result = store.resume({ all: true }, { connection })))();
    expect(await result).toEqual({ resumed: 1 });
    expect(await consumeAll(store, 'billing')).toEqual(['a']);
  });
});

describe.each([mysql, postgres])('on $name', (engine) => {
  async function behindProxy(bodies, settings) {
    const direct = await billingStore(engine, bodies, settings);
    const proxy = await startProxy(direct.db.address);
    const remote = await openStore(proxy.address);
    onTestFinished(async () => {
      proxy.thaw();
      await remote.close();
      await proxy.close();
    });
    return { ...direct, proxy, remote };
  }

  test('transactional handlers run side by side, and block no other consumer', async () => {
    const { store } = await billingStore(engine, numbered(4));
    const { opened } = gate();
    const { calls } = watch(store, () => opened, { ...TRANSACTIONAL, concurrency: 3 });
    await waitFor(() => calls.length === 3);
    expect(await consumeAll(store, 'billing')).toEqual(['order 3']);
  });

  test('a handler that swallows a deadlock commits nothing, and is tried again', async () => {
    const { store, db, effects } = await billingStore(engine, ['0', '1'], QUICK_RETRY);
    await db.query('CREATE TABLE locks (id INT PRIMARY KEY)');
    await db.query('INSERT INTO locks VALUES (0), (1)');
    const locked = [gate(), gate()];
    const handler = async (delivery, { connection }) => {
      const own = Number(await delivery.text());
      const lock = (id) => connection.query(`SELECT id FROM locks WHERE id = ${id} FOR UPDATE`);
      await write(connection, `before ${own}`);
      if (delivery.attempt === 1) {
        await lock(own);
        locked[own].open();
        await locked[1 - own].opened;
        await lock(1 - own).catch(() => {});
      }
      await write(connection, `after ${own}`);
    };
    const { errors } = watch(store, handler, { ...TRANSACTIONAL, concurrency: 2 });
    await drained(db);
    expect(await effects()).toEqual(['after 0', 'after 1', 'before 0', 'before 1']);
    // On PostgreSQL it is the handler's own next write that fails.
    expect(errors).toMatchObject([{ error: { code: engine === mysql ? 'INVALID_CONNECTION' : '25P02' } }]);
  });

  test("a lost lease fails the handler's pending query, and rolls its writes back", async () => {
    const { store, db, effects } = await billingStore(engine, ['a'], { lease: '400ms' });
    let query;
    const handler = async (_, { connection }) => {
      await write(connection, 'a');
      await (query = connection.query(`SELECT ${engine === mysql ? 'SLEEP' : 'pg_sleep'}(30)`));
    };
    watch(store, handler, TRANSACTIONAL);
    await waitFor(() => query !== undefined);
    await steal(store, db);
    await expect(query).rejects.toThrow("ended the handler's connection");
    expect(await effects()).toEqual([]);
  });

  test.each([false, true])('a worker outlives cut connections (transactional: %s)', async (transactional) => {
    const bodies = numbered(40).sort();
    const { db, effects, proxy, remote } = await behindProxy(bodies, { lease: '500ms', ...QUICK_RETRY });
    const handled = new Set();
    const handler = async (delivery, { connection }) => {
      const body = await delivery.text();
      if (connection) await write(connection, body);
      if (!handled.has(body) && handled.add(body).size % 8 === 0) setTimeout(proxy.cut, handled.size / 8 - 1);
    };
    watch(remote, handler, { transactional, concurrency: 4 });
    await drained(db);
    expect(transactional ? await effects() : [...handled].sort()).toEqual(bodies);
  });

  test('a worker reports a server that is down, backs off, and carries on when it is back', async () => {
    const { store, db, proxy, remote } = await behindProxy([], {});
    const down = await startProxy(db.address);
    onTestFinished(() => down.close());
    down.freeze();
    const hangUp = setInterval(proxy.cut, 5);
    onTestFinished(() => clearInterval(hangUp));
    proxy.retarget(down.port);
    proxy.cut();
    const { calls, errors } = watch(remote, () => {});
    await waitFor(() => errors.length > 0);
    await sleep(500);
    expect(errors[0]).toMatchObject({ error: { code: 'UNREACHABLE' }, id: undefined });
    expect(errors.length).toBeLessThan(8);

    await store.publish('orders', { body: 'a' });
    clearInterval(hangUp);
    down.thaw();
    await drained(db);
    expect(calls).toHaveLength(1);
  });

  test('a fetch whose commit went unanswered costs no attempt', async () => {
    const { db, proxy, remote } = await behindProxy(['a'], { lease: '1h', ...ONE_ATTEMPT });
    const dropped = proxy.dropNextCommitReply();
    const { calls, errors } = watch(remote, () => {});
    await dropped;
    await drained(db);
    expect(errors).toMatchObject([{ error: { code: 'COMMIT_UNKNOWN' } }]);
    expect(calls).toMatchObject([{ delivery: { attempt: 1 } }]);
  });

  test("a handler's commit that went unanswered takes effect once", async () => {
    const { db, effects, proxy, remote } = await behindProxy(['a'], QUICK_RETRY);
    const handler = (_, { connection }) => (void proxy.dropNextCommitReply(), write(connection, 'a'));
    const { worker, errors } = watch(remote, handler, TRANSACTIONAL);
    await waitFor(() => errors.length > 0);
    await worker.stop();
    await doBookkeeping(remote);
    expect([errors[0].error.code, await effects(), await db.count('refs')]).toEqual([
      'COMMIT_UNKNOWN',
      ['a'],
      0,
    ]);
  });

  test('frozen connections abort the signal once the lease is over, and work resumes after the thaw', async () => {
    const { db, effects, proxy, remote } = await behindProxy(['a'], { lease: '400ms', ...QUICK_RETRY });
    const handler = ({ attempt }, { connection }) => {
      if (attempt === 1) proxy.freeze();
      return write(connection, 'a');
    };
    const { calls } = watch(remote, handler, TRANSACTIONAL);
    await waitFor(() => calls[0]?.signal.aborted);
    proxy.thaw();
    await drained(db);
    expect(await effects()).toEqual(['a']);
  });

  test('with the server frozen, stop() and close() return and the process ends', async () => {
    const { db, proxy } = await behindProxy(['a'], {});
    const options = { ...TRANSACTIONAL, concurrency: 2, pollInterval: '10ms', stopTimeout: '100ms' };
    const worker = startWorker(proxy.address, 'hang', options);
    await waitFor(() => worker.bodies('began').length === 1);
    proxy.freeze();
    const { code, stdout } = await worker.end('SIGTERM');
    expect([code, stdout, await db.count('refs')]).toEqual([0, 'began a\nclosed\n', 1]);
  });
});
