import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { describe, expect, onTestFinished, test } from 'vitest';
import { consumeAll } from '../support/consume.js';
import { engines, mysql } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { startProxy } from '../support/proxy.js';
import { otherSessions } from '../support/sessions.js';
import { waitFor } from '../support/wait.js';
import { billingStore, numbered } from '../support/workers.js';

const PROGRAM = fileURLToPath(new URL('../support/publisher-process.mjs', import.meta.url));
const MB = 1e6;
const KEPT_AT_A_CLEAN_STOP = ['express', 'reliable-nonpersistent', 'reliable-persistent', 'assured'];

function startPublisher(address, options) {
  const child = spawn(process.execPath, ['--expose-gc', PROGRAM, address, JSON.stringify(options)], {
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  const exited = once(child, 'close').then(([code, signal]) => signal ?? code);
  const answers = createInterface(child.stdout)[Symbol.asyncIterator]();
  const kill = () => (child.kill('SIGKILL'), exited);
  onTestFinished(async () => void (await kill()));
  async function ask(...command) {
    child.stdin.write(`${JSON.stringify(command)}\n`);
    return JSON.parse((await answers.next()).value ?? 'null');
  }
  return { ask, kill, exited };
}

/** Consumes what is stored, each body once for each time it came, and sees that nothing is left behind. */
async function drain({ store, db }) {
  const bodies = (await consumeAll(store, 'billing')).map((body) => body.trimEnd());
  expect(await store.check()).toMatchObject({ ok: true });
  await store.purge();
  expect(await leftoverRows(db)).toEqual({});
  return bodies.sort();
}

const all = (count) => numbered(count).sort();
const withoutLease = (engine) => billingStore(engine, [], { lease: '1ms' });

describe.each(engines)('$name', (engine) => {
  test.each(KEPT_AT_A_CLEAN_STOP)(
    '%s loses nothing at a clean stop, with a full buffer and a stuck worker',
    async (reliability) => {
      const bed = await withoutLease(engine);
      const publisher = startPublisher(bed.db.address, {
        reliability,
        hasStuckWorker: true,
        buffers: { cached: '100 kB' },
      });
      expect(await publisher.ask('publish', 200, 1000)).toEqual([]);
      expect((await publisher.ask('status')).stats.cached.bytes).toBeLessThanOrEqual(100_000);
      await publisher.ask('close');
      expect(await publisher.exited).toBe(0);
      expect(await drain(bed)).toEqual(all(200));
    },
  );

  test('best-effort is never written, and counts what a full buffer drops', async () => {
    const bed = await withoutLease(engine);
    const publisher = startPublisher(bed.db.address, {
      reliability: 'best-effort',
      hasStuckWorker: true,
      buffers: { discardable: '100 kB' },
    });
    await publisher.ask('publish', 200, 1000);
    const { stats } = await publisher.ask('status');
    expect(stats.discardable.bytes).toBeLessThanOrEqual(100_000);
    expect(stats.discarded).toBeGreaterThan(100);
    await publisher.ask('close');
    expect(await drain(bed)).toEqual([]);
  });

  test.each([
    ['assured', true],
    ['reliable-nonpersistent', false],
  ])(
    '%s survives a kill at the moment that publish returns from a write',
    async (reliability, hasStuckWorker) => {
      const bed = await withoutLease(engine);
      const publisher = startPublisher(bed.db.address, { reliability, hasStuckWorker });
      await publisher.ask('publishAndDie', 30);
      expect(await publisher.exited).toBe('SIGKILL');
      expect(await drain(bed)).toEqual(all(30));
    },
  );

  test('a kill takes from reliable-persistent only what came after the last flush, and never half a message', async () => {
    const bed = await withoutLease(engine);
    const others = {
      sqlite: () => [],
      mysql: () => otherSessions(bed.db.query),
      postgres: () =>
        bed.db.query(`SELECT pid AS id FROM pg_stat_activity WHERE datname = current_database()
                      AND backend_type = 'client backend' AND pid <> pg_backend_pid()`),
    };
    const sessions = async () => (await others[engine.name]()).map(({ id }) => id);
    const ours = await sessions();
    const publisher = startPublisher(bed.db.address, { reliability: 'reliable-persistent' });
    await publisher.ask('publish', 300);
    expect(await publisher.ask('flush')).toBe(null);
    await publisher.ask('publishAndDie', 2000);
    // The server still commits a group that was sent whole before the kill.
    await waitFor(async () => (await sessions()).every((id) => ours.includes(id)));
    const bodies = await drain(bed);
    expect(bodies.length).toBeGreaterThanOrEqual(300);
    expect(bodies).toEqual(all(bodies.length));
  });

  test.each(['express', 'reliable-nonpersistent'])(
    'a kill takes from %s only what was in memory',
    async (reliability) => {
      const bed = await withoutLease(engine);
      const publisher = startPublisher(bed.db.address, {
        reliability,
        hasStuckWorker: true,
        buffers: { cached: '100 kB' },
      });
      await publisher.ask('publish', 100, 1000);
      await publisher.ask('flush');
      const { inMemory, spilled } = (await publisher.ask('status')).stats;
      await publisher.kill();
      expect([inMemory > 0, spilled > 0, inMemory + spilled]).toEqual([true, true, 100]);
      expect(await drain(bed)).toHaveLength(spilled);
    },
  );
});

async function behindProxy(options) {
  const bed = await withoutLease(mysql);
  const proxy = await startProxy(bed.db.address);
  onTestFinished(() => proxy.close());
  return { bed, proxy, publisher: startPublisher(proxy.address, options) };
}

test.each(['express', 'reliable-persistent'])(
  '%s writes each message once, though connections are cut and a commit goes unanswered',
  async (reliability) => {
    const { bed, proxy, publisher } = await behindProxy({ reliability });
    await publisher.ask('publish', 10);
    await publisher.ask('flush');
    const dropped = proxy.dropNextCommitReply();
    await publisher.ask('publish', 10);
    await dropped;
    await publisher.ask('publish', 480);
    proxy.cut();
    const { accepted, events, stats } = await publisher.ask('status');
    expect([accepted, events[0], stats.failedWrites > 0]).toEqual([500, 'WRITE_FAILED', true]);
    await publisher.ask('close');
    expect(await drain(bed)).toEqual(all(500));
  },
);

test.each(['reliable-nonpersistent', 'assured'])(
  '%s tells its caller of a write whose connection was cut',
  async (reliability) => {
    const { bed, proxy, publisher } = await behindProxy({ reliability });
    await publisher.ask('publish');
    void proxy.dropNextCommitReply();
    expect(await publisher.ask('publish', 3)).toEqual(['COMMIT_UNKNOWN']);
    await publisher.kill();
    expect(await drain(bed)).toEqual(all(4));
  },
);

test('with the database out of reach, flush fails, memory stays bounded, the publisher waits, and nothing is lost', async () => {
  const { bed, proxy, publisher } = await behindProxy({ reliability: 'reliable-persistent' });
  const port = Number(new URL(bed.db.address).port);
  await publisher.ask('publish');
  await publisher.ask('flush');
  const before = await publisher.ask('status');
  const hangsUp = createServer((socket) => socket.destroy()).listen(0, '127.0.0.1');
  onTestFinished(() => void hangsUp.close());
  await once(hangsUp, 'listening');
  proxy.retarget(hangsUp.address().port);
  proxy.cut();

  await publisher.ask('flood', 2999, 10_000);
  await expect
    .poll(async () => (await publisher.ask('status')).stats.cached.unwritten)
    .toBeGreaterThan(9.9 * MB);
  expect(await publisher.ask('flush')).toBe('WRITE_FAILED');
  const during = await publisher.ask('status');
  expect(during.accepted).toBeLessThan(1000);
  expect(during.bytes - before.bytes).toBeLessThan(10 * MB + 8 * MB);

  proxy.retarget(port);
  await expect.poll(async () => (await publisher.ask('status')).accepted, { timeout: 50_000 }).toBe(3000);
  await publisher.ask('close');
  expect(await drain(bed)).toEqual(all(3000));
});

test.each([
  ['best-effort', 100_000, 10, 40 * MB],
  ['best-effort', 10_000, 10_000, 40 * MB],
  ['express', 3_000, 10_000, 10 * MB],
])(
  'behind a stuck worker, %s keeps %i messages of %i bytes within its buffer',
  async (reliability, count, size, limit) => {
    const { db } = await billingStore(engines[0]);
    const publisher = startPublisher(db.address, { reliability, hasStuckWorker: true });
    const before = await publisher.ask('status');
    expect(await publisher.ask('publish', count, size)).toEqual([]);
    expect((await publisher.ask('status')).bytes - before.bytes).toBeLessThan(limit + 8 * MB);
  },
);
