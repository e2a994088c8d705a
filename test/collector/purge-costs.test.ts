// What a purge costs is taken from the server's counts of rows and waits, which a busy machine does not change.
import { expect, test } from 'vitest';
import { jsonOf } from '../cli/support.js';
import { startCli } from '../support/cli.js';
import { leftoverRows } from '../support/leftovers.js';
import { waitFor } from '../support/wait.js';
import {
  ackAll,
  logOf,
  LONG,
  MB,
  PATIENT,
  publishSmall,
  setGlobals,
  sized,
  startLoops,
  storesOnPrivateServer,
} from '../support/loaded-stores.js';

const newStore = storesOnPrivateServer(
  '--log-output=TABLE',
  ...sized([], ['--innodb-buffer-pool-size=2G', '--innodb-log-file-size=1G']),
);

/** Three for each message of a full batch, and fewer than the backlog has. */
const MOST_ROWS_IN_A_STATEMENT = 12_000;

test(
  'a backlog goes in statements of a bounded size, and a purge that is killed keeps what it had done',
  LONG,
  async () => {
    const [small, large] = sized([14_000, 1], [500_000, 4]);
    const { store, db, cli } = await newStore(['a', 'b']);
    for (let round = 0; round < large; round++) {
      await publishSmall(store, 't', small / large / 2);
      await store.publish('t', { parts: [{ name: 'large', data: Buffer.alloc(20 * MB) }] });
      await publishSmall(store, 't', small / large / 2);
    }
    await ackAll(store, 'a', 'b');
    await setGlobals(db, { max_statement_time: 1, long_query_time: 0, slow_query_log: 1 });

    const slow = startCli(['purge', '--rate', '100'], { store: db.address });
    await waitFor(async () => (await db.count('spool')) < small + large, { ...PATIENT, interval: 100 });
    slow.signal('SIGKILL');
    expect(await slow.exited).toMatchObject({ signal: 'SIGKILL' });
    const left = await db.count('spool');
    expect(left).toBeGreaterThan(0);
    expect(left).toBeLessThan(small + large);

    expect(jsonOf(await cli(['purge', '--json']))).toMatchObject({ complete: true });
    const [{ most }] = await db.query(
      'SELECT MAX(GREATEST(rows_examined, rows_affected)) AS most FROM mysql.slow_log',
    );
    expect(most).toBeGreaterThan(0);
    expect(most).toBeLessThanOrEqual(MOST_ROWS_IN_A_STATEMENT);
    expect(await store.report()).toMatchObject({
      messages: { stored: 0 },
      purged: { messages: small + large },
    });
    expect(await leftoverRows(db)).toEqual({});
  },
);

async function rowsReadToPurge({ store, db }, count: number) {
  const rowsRead = async () =>
    (await db.query("SHOW GLOBAL STATUS LIKE 'Handler_read%'")).reduce(
      (sum, { Value }) => sum + Number(Value),
      0,
    );
  await store.purge();
  await publishSmall(store, 't', count);
  await ackAll(store, 'a', 'b');
  const before = await rowsRead();
  expect(await store.purge()).toMatchObject({ messages: count, complete: true });
  return (await rowsRead()) - before;
}

test(
  'beside an idle subscriber, three collectors keep up with a busy topic, and a purge reads no more than in an empty store',
  LONG,
  async () => {
    const [live, seconds] = sized([5_000, 0], [1_000_000, 300]);
    const crowded = await newStore(['a', 'b']);
    const { store, db } = crowded;
    await store.subscribe('idle', { topic: 'quiet' });
    await publishSmall(store, 'quiet', live);
    const daemon = startCli(['daemon', '--schedule', '* * * * * *'], { store: db.address });

    let freed = 0;
    let fruitfulPurges = 0;
    async function traffic() {
      await publishSmall(store, 't', 200);
      await ackAll(store, 'a', 'b');
      freed += 200;
    }
    // So the garbage is never more than what comes in during one purge.
    const purgeAllThatIsFree = (collector) => async () => {
      const due = freed;
      const { complete, messages } = await collector.purge();
      if (!complete) return;
      expect((await collector.report()).purged.messages).toBeGreaterThanOrEqual(due);
      if (messages > 0) fruitfulPurges++;
    };
    const { errors, stop } = startLoops([
      traffic,
      ...[await db.open(), await db.open()].map(purgeAllThatIsFree),
    ]);
    const end = performance.now() + seconds * 1000;
    const daemonPasses = async () =>
      (await db.query("SELECT 1 FROM spoolgc_job_runs WHERE job = 'purge'")).length;
    await waitFor(
      async () =>
        errors.length > 0 || (performance.now() > end && fruitfulPurges >= 5 && (await daemonPasses()) >= 2),
      PATIENT,
    );
    await stop();
    daemon.signal('SIGTERM');
    expect(await daemon.exited).toMatchObject({ code: 0 });
    expect([...errors, ...logOf(daemon).filter(({ level }) => level === 'error')]).toEqual([]);

    const inCrowded = await rowsReadToPurge(crowded, 1_000);
    const inEmpty = await rowsReadToPurge(await newStore(['a', 'b']), 1_000);
    expect(inEmpty).toBeGreaterThan(1_000);
    expect(inCrowded).toBeLessThan(1.25 * inEmpty);
    expect(await store.report()).toMatchObject({
      verdict: expect.stringMatching(/^idle holds /),
      messages: { stored: live, collectable: 0 },
    });
  },
);

/** A purge outlasts a lock's timeout and goes on, so only the server can tell that it has waited. */
async function lockWaitsOfPurge({ store, db }) {
  const lockWaits = async () =>
    Number((await db.query("SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_waits'"))[0].Value);
  await publishSmall(store, 't', 500);
  await ackAll(store, 'a', 'b');
  // The server now knows that the garbage is nearly all there is, which makes a scan look cheap.
  await db.query('ANALYZE TABLE spoolgc_spool, spoolgc_parts, spoolgc_refs');
  const before = await lockWaits();
  expect(await store.purge()).toMatchObject({ messages: 500, complete: true });
  return (await lockWaits()) - before;
}

test('a purge of nearly the whole store does not wait for an open acknowledgement', async () => {
  const { store, db } = await newStore(['a', 'b']);
  await store.publish('t', { body: 'open' });
  const { connection } = await db.begin();
  await store.ack(await store.receive('a', { lease: '1h' }), { connection });
  expect(await lockWaitsOfPurge({ store, db })).toBe(0);
});

test('a purge of nearly the whole store does not wait for an open publish', async () => {
  const { store, db } = await newStore(['a', 'b']);
  const { connection } = await db.begin();
  // Only the large one is written to the spool before the commit.
  for (const body of ['open', Buffer.alloc(300_000)]) await store.publish('t', { body }, { connection });
  expect(await lockWaitsOfPurge({ store, db })).toBe(0);
});
