import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { NeglectWatch } from '../../src/admin/neglect.js';
import { foldUsage } from '../../src/collector/fold-usage.js';
import { runOn } from '../support/collecting.js';
import { consumeAll } from '../support/consume.js';
import { engines, freshStore, sqlite, type Engine } from '../support/engines.js';

const HOUR = 3_600_000;

async function watchedStore(engine: Engine) {
  const { store, db } = await freshStore(engine);
  await store.subscribe('a', { topic: 't' });
  // Its own look is over before any test's begins.
  const look = vi.spyOn(NeglectWatch.prototype, 'look');
  await store.publish('t', { body: 'first', delay: '1h' });
  await expect.poll(() => look.mock.settledResults).toMatchObject([{ type: 'fulfilled' }]);
  look.mockRestore();
  const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => undefined);
  onTestFinished(() => warn.mockRestore());
  return {
    store,
    db,
    warn,
    async makeGarbage() {
      await store.publish('t', { body: 'x' });
      await consumeAll(store, 'a');
    },
    /** As if the store had last been collected so long ago. */
    async wait(hours: number) {
      const id = (Date.now() - hours * HOUR).toString(16).padStart(12, '0').padEnd(32, '0');
      await db.query(`INSERT INTO spoolgc_usage_log VALUES (X'${id}', '[]')`);
    },
    async warnings() {
      await new NeglectWatch(store.context.db).look();
      return warn.mock.calls.length;
    },
  };
}

describe.each(engines)('$name', (engine) => {
  test('garbage that nothing has collected for over a day is warned of once, with the fix', async () => {
    const { store, warn, makeGarbage, wait, warnings } = await watchedStore(engine);
    await makeGarbage();
    await wait(24);
    expect(await warnings()).toBe(0);
    await wait(48);
    // As a publish under a high threshold does.
    await foldUsage(runOn(store), { keepsOldest: true });
    expect([await warnings(), await warnings()]).toEqual([1, 1]);
    expect(warn).toHaveBeenCalledWith(expect.stringMatching(/ for 2 days, .*`spoolgc daemon`/), {
      type: 'SpoolgcWarning',
      code: 'SPOOLGC_NOT_COLLECTED',
    });
  });

  test('messages that only wait for their subscriber are no garbage', async () => {
    const { store, wait, warnings } = await watchedStore(engine);
    await store.publish('t', { body: 'x' });
    await wait(1_000);
    expect(await warnings()).toBe(0);
  });

  test('a weekly purge is enough, until it is missed', async () => {
    const { store, makeGarbage, wait, warnings } = await watchedStore(engine);
    await makeGarbage();
    await wait(1_000);
    await store.purge();
    await makeGarbage();
    await wait(7 * 24);
    expect(await warnings()).toBe(0);
    await wait(9 * 24);
    expect(await warnings()).toBe(1);
  });

  test('a daemon is enough whatever its schedule, until it has stopped', async () => {
    const { store, db, makeGarbage, wait, warnings } = await watchedStore(engine);
    await makeGarbage();
    const collector = store.startCollector({ schedule: '0 0 1 7 *' });
    await expect.poll(() => db.count("job_runs WHERE job = 'history'")).toBe(1);
    await makeGarbage();
    await wait(48);
    expect(await warnings()).toBe(0);
    await collector.stop();
    expect(await warnings()).toBe(1);
  });

  test('a run of publishes costs one look, which may find the store closed', async () => {
    const { store } = await watchedStore(engine);
    const watch = new NeglectWatch(store.context.db);
    const look = vi.spyOn(watch, 'look');
    await store.close();
    for (let n = 0; n < 3; n++) watch.published();
    expect(look).not.toHaveBeenCalled();
    await expect.poll(() => look.mock.settledResults).toMatchObject([{ type: 'rejected' }]);
  });
});

test.for(['publish', 'publishMany', 'publishSync'])('%s brings the warning', async (method) => {
  const { db, warn, makeGarbage, wait } = await watchedStore(sqlite);
  await makeGarbage();
  await wait(48);
  const store = await db.open();
  const options = method === 'publishSync' ? { connection: (await db.begin()).connection } : {};
  await store[method]('t', method === 'publishMany' ? [{}] : {}, options);
  await expect.poll(() => warn.mock.calls.length).toBe(1);
});
