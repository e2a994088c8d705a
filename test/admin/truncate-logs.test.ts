import { describe, expect, test } from 'vitest';
import { storeWithCli } from '../cli/support.js';
import { countErrors } from '../support/collecting.js';
import { consumeAll } from '../support/consume.js';
import { postgres, sqlite } from '../support/engines.js';
import { makeGarbage } from '../support/garbage.js';
import { bytesOf, openForRowsOnly, openSnapshot } from './vacuum-support.js';

const LOGS = ['refcount_log_1', 'refcount_log_2'];
const subscribers = ['a', 'b'];

describe('postgres', () => {
  /** Both logs have grown by 2 MB of dead rows, which no autovacuum removes. */
  async function withGrownLogs() {
    const { store, db } = await storeWithCli(subscribers, postgres);
    for (const log of LOGS) {
      await db.query(`ALTER TABLE spoolgc_${log} SET (autovacuum_enabled = off, toast.autovacuum_enabled = off);
        INSERT INTO spoolgc_${log} SELECT '', n, '', 1, 1, repeat('x', 100000)::bytea FROM generate_series(1, 20) n;
        DELETE FROM spoolgc_${log}`);
    }
    const areSmall = () => Promise.all(LOGS.map(async (log) => (await bytesOf(db, log)) < 1_000_000));
    return { store, db, areSmall };
  }

  test('a purge truncates the logs beside an open snapshot, and leaves them alone while they are small', async () => {
    const { store, db, areSmall } = await withGrownLogs();
    await openSnapshot(db);
    await makeGarbage(store, 10, { subscribers });
    expect(await store.purge()).toMatchObject({ messages: 10, complete: true });
    expect(await areSmall()).toEqual([true, true]);

    const files = () =>
      db.query("SELECT relfilenode FROM pg_class WHERE relname ~ 'refcount_log' ORDER BY oid");
    const before = await files();
    await makeGarbage(store, 10, { subscribers });
    await store.purge();
    expect(await files()).toEqual(before);
  });

  test('a log with a row stays, committed or not, and the counts stay right', async () => {
    const { store, db, areSmall } = await withGrownLogs();
    await store.publishMany('t', Array(10).fill({ body: 'x' }));
    await store.purge({ dryRun: true });
    expect(await db.count('refcount_log_1')).toBeGreaterThan(0);
    const writer = await db.begin();
    await writer.query("INSERT INTO spoolgc_refcount_log_2 VALUES ('', 1, '', 1, 0, '')");
    await store.runJob('purge');
    expect(await areSmall()).toEqual([false, false]);

    await writer.rollback();
    await store.runJob('purge');
    expect(await areSmall()).toEqual([false, true]);
    expect(await countErrors(db)).toEqual({});
    expect(await store.check()).toMatchObject({ ok: true, messages: 10 });
  });

  test('the snapshot of a check, a copy or a dry run still sees a log that is folded meanwhile', async () => {
    const { store, db, areSmall } = await withGrownLogs();
    await makeGarbage(store, 5, { subscribers });
    await store.publishMany('t', Array(10).fill({ body: 'x' }));
    expect(await store.purge({ dryRun: true })).toMatchObject({ messages: 5 });

    // The copy stops at this table, before it has read a log.
    const gate = await db.begin();
    await gate.query('LOCK TABLE spoolgc_conversations');
    const target = await sqlite.create();
    const copying = store.copyTo(target.address);
    await expect
      .poll(() =>
        db.query("SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'spoolgc_conversations'::regclass"),
      )
      .toHaveLength(1);
    expect(await store.purge()).toMatchObject({ messages: 5, complete: true });
    expect(await areSmall()).toEqual([false, false]);
    await gate.rollback();
    await copying;

    const copy = await target.open();
    expect(await copy.check()).toEqual({ ok: true, findings: [], messages: 15 });
    await store.purge();
    expect(await areSmall()).toEqual([true, true]);
    expect(await store.check()).toEqual({ ok: true, findings: [], messages: 10 });
    for (const name of subscribers) await consumeAll(store, name);
    expect(await store.purge({ dryRun: true })).toMatchObject({ messages: 10 });
  });

  test('nothing is truncated beside pg_dump, whose snapshot comes before its locks', async () => {
    const { store, db, areSmall } = await withGrownLogs();
    await (await openSnapshot(db)).query("SET application_name = 'pg_dump'");
    await store.purge();
    expect(await areSmall()).toEqual([false, false]);
  });

  test('without the TRUNCATE privilege a purge is complete all the same', async () => {
    const { db, areSmall } = await withGrownLogs();
    const { store, role } = await openForRowsOnly(db);
    expect(await store.purge()).toMatchObject({ complete: true });
    expect(await areSmall()).toEqual([false, false]);
    await db.query(`GRANT TRUNCATE ON spoolgc_refcount_log_1, spoolgc_refcount_log_2 TO ${role}`);
    await store.purge();
    expect(await areSmall()).toEqual([true, true]);
  });
});
