import { expect, onTestFinished, test } from 'vitest';
import { jsonOf, storeWithCli } from '../cli/support.js';
import { startCli } from '../support/cli.js';
import { mysql } from '../support/engines.js';
import { makeGarbage } from '../support/garbage.js';
import { closeGate } from '../support/gate.js';
import { leftoverRows } from '../support/leftovers.js';
import { startProxy } from '../support/proxy.js';
import { sessionsWhere } from '../support/sessions.js';
import { PATIENCE, waitFor } from '../support/wait.js';
import { PATIENT } from '../support/loaded-stores.js';

/** They fit one batch, even after a slow machine has shrunk it. */
const LOCKED = 100;
const FREE = 30;

const startDaemon = (store, name) =>
  startCli(['daemon', '--engine-id', name, '--schedule', '* * * * * *'], { store });

/** `fault` silences the owner, and returns what wakes it. */
async function loseOwnerInMidPurge(fault) {
  const { store, db, cli } = await storeWithCli(['a'], mysql);
  const proxy = await startProxy(db.address);
  onTestFinished(() => proxy.close());
  await makeGarbage(store, LOCKED);
  const gate = await closeGate(db);
  const first = startDaemon(proxy.address, 'first');
  await gate.reached();
  const second = startDaemon(db.address, 'second');
  await waitFor(() => second.stderr.includes('standing by'));
  const { owner: lost } = await store.report();

  // The owner's DELETE gets through the gate, but it never hears so, and never commits.
  const wake = fault(first, proxy);
  await gate.open();
  await waitFor(async () => (await sessionsWhere(db, ({ state }) => state === 'User lock')).length === 0);
  expect(await db.count('spool')).toBe(LOCKED);
  expect(await db.query('SELECT id FROM spoolgc_spool FOR UPDATE SKIP LOCKED')).toEqual([]);

  await makeGarbage(store, FREE);
  expect(jsonOf(await cli(['purge', '--json']))).toMatchObject({ messages: FREE, stoppedBy: 'locked' });

  await expect.poll(() => leftoverRows(db), { timeout: 60_000 * PATIENCE, interval: 250 }).toEqual({});
  const { owner, purged } = await store.report();
  expect(owner.engineId).toBe('second');
  expect(Date.parse(owner.since)).toBeGreaterThanOrEqual(Date.parse(lost.expiresAt));
  expect(purged.messages).toBe(LOCKED + FREE);
  await waitFor(() => second.stderr.includes(`"messages":${LOCKED},`));

  wake();
  await waitFor(() => first.stderr.includes('standing by'), PATIENT);
  const since = Date.parse((await store.report()).time);
  const rollups = await waitFor(async () => {
    const runs = await db.query(
      "SELECT CAST(engine_id AS CHAR) AS name FROM spoolgc_job_runs WHERE job = 'rollup' AND started_at > ?",
      [since],
    );
    return runs.length >= 2 && runs.map(({ name }) => name);
  });
  expect(rollups).not.toContain('first');
  expect((await store.report()).owner).toMatchObject({ engineId: 'second', since: owner.since });
  expect(await store.check()).toMatchObject({ ok: true });
}

// Each waits for a real lease and for the server's idle timeout, so they wait together.
test(
  'a manual purge goes around the locks of an owner that is cut off or frozen, the standby collects the rest, and the old owner runs nothing more',
  { timeout: 120_000 * PATIENCE },
  async () => {
    await Promise.all([
      loseOwnerInMidPurge((_, proxy) => (proxy.freeze(), () => proxy.thaw())),
      loseOwnerInMidPurge((daemon) => (daemon.signal('SIGSTOP'), () => daemon.signal('SIGCONT'))),
    ]);
  },
);
