import { describe, expect, onTestFinished, test } from 'vitest';
import { storeWithCli } from '../cli/support.js';
import { startCli } from '../support/cli.js';
import { engines, mysql, postgres, sqlite } from '../support/engines.js';
import { makeGarbage } from '../support/garbage.js';
import { closeGate } from '../support/gate.js';
import { leftoverRows } from '../support/leftovers.js';
import { startProxy } from '../support/proxy.js';
import { PATIENCE, waitFor } from '../support/wait.js';

/** The promise is 30 s. */
const TAKEOVER = { timeout: 30_000 };

const TEN_MINUTES_FAST = {
  TZ: 'America/Los_Angeles',
  NODE_OPTIONS:
    '--import=data:text/javascript,const/**/D=Date;globalThis.Date=class/**/extends/**/D{constructor(...a){super(...(a.length?a:[D.now()+6e5]))}static/**/now(){return/**/D.now()+6e5}}'.replace(
      '?',
      '%3F',
    ),
};

const startDaemon = (store, name, env?) =>
  startCli(['daemon', '--engine-id', name, '--schedule', '* * * * * *'], { store, env });
const ownerOf = async (store) => (await store.report()).owner?.engineId;

async function withStandby(db) {
  const standby = startDaemon(db.address, 'second', TEN_MINUTES_FAST);
  await waitFor(() => standby.stderr.includes('standing by'));
  return standby;
}

describe.each(engines)('$name', (engine) => {
  test('one daemon owns the store whatever the clocks say, and a clean stop hands over at once', async () => {
    const { store, db, cli } = await storeWithCli(['a'], engine);
    const first = startDaemon(db.address, 'first');
    await waitFor(() => ownerOf(store));
    await withStandby(db);
    const { owner } = await store.report();
    expect(owner.engineId).toBe('first');
    expect((await cli(['report'])).stdout).toContain(`The daemon first (incarnation ${owner.incarnationId})`);

    first.signal('SIGTERM');
    await expect.poll(() => ownerOf(store)).toBe('second');
    expect(Date.parse((await store.report()).owner.since)).toBeLessThan(Date.parse(owner.expiresAt));
    await makeGarbage(store, 3);
    await expect.poll(() => leftoverRows(db)).toEqual({});
  });
});

// Each waits for a real lease to run out, so they wait together.
test(
  'a standby takes over from an owner that is killed, frozen or cut off inside a transaction',
  { timeout: 90_000 * PATIENCE },
  async () => {
    async function takeOver(engine, fault) {
      const { store, db } = await storeWithCli(['a'], engine);
      await makeGarbage(store, 200);
      const gate = engine !== sqlite && (await closeGate(db));
      const proxy = engine !== sqlite && (await startProxy(db.address));
      if (proxy) onTestFinished(() => proxy.close());
      const first = startDaemon(proxy ? proxy.address : db.address, 'first');
      await (gate ? gate.reached() : waitFor(() => ownerOf(store)));
      await withStandby(db);

      const recover = fault(first, proxy);
      if (gate) await gate.open();
      // Its locks stop no manual purge, which says that they are there.
      if (recover) expect(await store.purge()).toMatchObject({ messages: 0, stoppedBy: 'locked' });
      await waitFor(
        async () => (await ownerOf(store)) === 'second' && (await db.count('spool')) === 0,
        TAKEOVER,
      );

      if (!recover) return;
      recover();
      await waitFor(() => first.stderr.includes('standing by'), TAKEOVER);
      expect(await ownerOf(store)).toBe('second');
      expect(await store.check()).toMatchObject({ ok: true });
      expect((await store.report()).purged.messages).toBe(200);
    }

    await Promise.all([
      takeOver(sqlite, (daemon) => void daemon.signal('SIGKILL')),
      takeOver(mysql, (daemon) => void daemon.signal('SIGKILL')),
      takeOver(mysql, (daemon) => (daemon.signal('SIGSTOP'), () => daemon.signal('SIGCONT'))),
      takeOver(postgres, (daemon) => (daemon.signal('SIGSTOP'), () => daemon.signal('SIGCONT'))),
      takeOver(mysql, (_, proxy) => (proxy.freeze(), () => proxy.thaw())),
    ]);
  },
);
