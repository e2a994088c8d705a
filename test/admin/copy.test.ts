import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import Sqlite from 'better-sqlite3';
import { describe, expect, onTestFinished, test } from 'vitest';
import { IDLE_TIMEOUT } from '../../src/db/database.js';
import { openStore } from '../../src/index.js';
import { archivedIds, archivedStore, idsOf } from '../archive/support.js';
import { brokerStore } from '../broker/support.js';
import { expectRefusal, succeeded } from '../cli/support.js';
import { runCli, startCli } from '../support/cli.js';
import { consumeAll } from '../support/consume.js';
import { contentsOf } from '../support/contents.js';
import { engines, freshStore, isMariaDb, mysql, postgres, sqlite } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { changeAddress } from '../support/mysql-address.js';
import { addressForRowsOnly } from '../support/users.js';
import { PATIENCE, waitFor } from '../support/wait.js';

const attachment = randomBytes(3_000_000);
/** PostgreSQL stores two of these characters in another form, which must keep their order. */
const KEYS = ['key', 'key ', 'key\0', 'key\u0001\u0001', 'key\uFFFD'];

/** A store with rows in every table that a copy takes. */
async function wellUsed(engine) {
  const { store, db } = await freshStore(engine);
  await store.configure({ sizeMark: '1 TB' });
  await store.topic('tö😀', { retention: { age: '1d' }, ttl: '1w' });
  for (const name of ['a', 'A', 'gone'])
    await store.subscribe(name, { topic: 'tö😀', retry: { attempts: 1 } });
  const [{ id }] = await store.publishMany('tö😀', [
    {
      body: 'first',
      properties: { q: "'\\\0" },
      parts: [{ name: 'p', data: attachment }],
      idempotencyKey: 'once',
    },
    ...Array.from({ length: 300 }, (_, n) => ({ body: `${n}`, orderingKey: KEYS[n % KEYS.length] })),
  ]);
  await store.hold(id, 'audit');
  await store.runJob('rollup');
  await store.nack(await store.receive('a'), { error: 'déclined\0\uFFFD' });
  await store.unsubscribe('gone', { force: true });
  return { store, db, id };
}

const comparable = ({ messages, bytes, holders, topics, pipeline }) => ({
  messages,
  bytes,
  holders,
  topics,
  pipeline,
});

describe.each(engines.flatMap((from) => engines.map((to) => ({ from, to }))))(
  '$from.name to $to.name',
  ({ from, to }) => {
    test('a copy has the messages, references, delivery state and settings, and leaves the source as it is', async () => {
      const { store, db, id } = await wellUsed(from);
      const target = await to.create();
      const before = await contentsOf(db);
      expect(await store.copyTo(target.address)).toMatchObject({ messages: 301, moved: false });
      expect(await contentsOf(db)).toEqual(before);

      const copy = await target.open({ migrate: false });
      expect(comparable(await copy.report())).toEqual(comparable(await store.report()));
      for (const call of ['settings', 'topics', 'suspended'])
        expect(await copy[call](), call).toEqual(await store[call]());
      expect(await copy.check()).toMatchObject({ ok: true });
      const message = await copy.get(id);
      expect(message.properties).toEqual({ q: "'\\\0" });
      expect((await message.part('p').bytes()).equals(attachment)).toBe(true);
      expect(await copy.publish('tö😀', { idempotencyKey: 'once' })).toMatchObject({ id, duplicate: true });

      await copy.subscribe('new', { topic: 'other' });
      expect(await consumeAll(copy, 'a')).toEqual(Array.from({ length: 300 }, (_, n) => `${n}`));
      for (const holder of ['a', 'A', 'audit', 'retention:tö😀'])
        await copy.drop(holder, { all: true, force: true });
      expect(await copy.purge()).toMatchObject({ messages: 301 });
      expect(await leftoverRows(target)).toEqual({});
    });
  },
);

describe.each(engines)('from $name', (engine) => {
  const other = engine === sqlite ? mysql : sqlite;

  test("a plain copy neither adds to the source's archive nor deletes from it, until it is given the folder", async () => {
    const { store, folder } = await archivedStore(engine);
    const archived = await store.publish('t', { body: 'archived' });
    await store.runJob('archive');
    const target = await other.create();
    await store.copyTo(target.address);
    // The checksums that the first copy has left must let a second replace it.
    await store.copyTo(target.address);

    const copy = await target.open();
    const own = await copy.publish('t', { body: 'only in the copy' });
    const [{ folder: to }] = await copy.archive.list();
    await copy.archive.create('audit', { topic: '*', to, keep: 1, update: true });
    const outcome = await copy.runJob('archive').catch((error) => error);
    expect(await archivedIds(folder)).toEqual([archived.id]);
    expect(outcome).toMatchObject({
      code: 'ARCHIVE_FAILED',
      message: expect.stringContaining('(not copied)'),
    });

    await expect(copy.archive.create('audit', { topic: '*', to: folder })).rejects.toMatchObject({
      hint: expect.stringContaining('a folder of its own'),
    });
    await copy.archive.create('audit', { topic: '*', to: folder, update: true });
    await copy.runJob('archive');
    expect(await archivedIds(folder)).toEqual(idsOf([archived, own]));
  });

  test("a move takes the archive's folder over", async () => {
    const { store, folder } = await archivedStore(engine);
    const { id } = await store.publish('t', { body: 'x' });
    const target = await other.create();
    await store.copyTo(target.address, { move: true });
    await (await target.open()).runJob('archive');
    expect(await archivedIds(folder)).toEqual([id]);
  });

  test('a move beside publishers leaves no write behind, and the seal can be undone', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('a', { topic: 't' });
    const confirmed = [];
    const publishUntilRefused = async (publisher, name) => {
      for (let n = 0; ; n++)
        await publisher.publish('t', { body: `${name}${n}` }).then(() => confirmed.push(`${name}${n}`));
    };
    const publishers = [
      publishUntilRefused(await db.open(), 'x'),
      publishUntilRefused(await db.open(), 'y'),
    ].map((one) => one.catch((error) => error));
    await waitFor(() => confirmed.length > 20);
    const open = await db.begin();
    await store.publish('t', { body: 'open during the seal' }, { connection: open.connection });

    const target = await other.create();
    const moving = store.copyTo(target.address, { move: true });
    await waitFor(() => target.count('migrations').catch(() => false));
    await open.commit();
    await moving;
    expect(await Promise.all(publishers)).toMatchObject([{ code: 'STORE_MOVED' }, { code: 'STORE_MOVED' }]);
    expect((await consumeAll(await target.open(), 'a')).sort()).toEqual(
      [...confirmed, 'open during the seal'].sort(),
    );

    const late = await db.begin();
    for (const write of [
      () => (async () => store.publish('t', {}, { connection: late.connection }))().finally(late.rollback),
      () => store.receive('a'),
      () => store.subscribe('b', { topic: 't' }),
      () => store.configure({ sizeMark: '1 GB' }),
    ]) {
      await expect(write()).rejects.toMatchObject({
        code: 'STORE_MOVED',
        hint: expect.stringContaining('--unseal'),
      });
    }
    expect((await store.report()).alarms).toMatchObject([{ kind: 'moved' }]);
    expect(succeeded(await runCli(['copy', '--unseal'], { store: db.address })).stdout).toMatch(
      /takes writes again/,
    );
    expect(await consumeAll(store, 'a')).toHaveLength(confirmed.length + 1);
  });

  test('a copy that is killed cannot be opened, and running it again finishes it', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('a', { topic: 't' });
    await store.publishMany('t', Array(20_000).fill({ body: 'x' }));
    const target = await other.create();
    const args = ['copy', '--to', target.address];
    const copying = startCli(args, { store: db.address });
    await waitFor(() => target.count('parts').catch(() => 0), { interval: 2, timeout: 50_000 * PATIENCE });
    copying.signal('SIGKILL');
    await copying.exited;
    await expect(openStore(target.address)).rejects.toMatchObject({ code: 'COPY_UNFINISHED' });

    await store.publish('t', { body: 'since' });
    expect(succeeded(await runCli(args, { store: db.address })).stdout).toMatch(/^Copied 20,001 messages/);
    expect(await (await target.open()).check()).toEqual({ ok: true, findings: [], messages: 20_001 });
  });

  test('a store that has moved is not moved to a second place', async () => {
    const { store } = await freshStore(engine);
    const [first, second] = [await sqlite.create(), await sqlite.create()];
    const { to } = await store.copyTo(first.address, { move: true });
    await expect(store.copyTo(second.address, { move: true })).rejects.toMatchObject({ code: 'STORE_MOVED' });
    expect((await store.report()).movedTo).toBe(to);
    expect(await store.copyTo(first.address, { move: true })).toMatchObject({ moved: true });
  });

  test('a target on which a daemon runs is refused before the source is sealed', async () => {
    const { store } = await freshStore(sqlite);
    const target = await freshStore(engine);
    target.store.startCollector();
    await waitFor(async () => (await target.store.report()).owner);
    await expect(store.copyTo(target.db.address, { move: true })).rejects.toMatchObject({
      code: 'TARGET_IN_USE',
      hint: expect.stringMatching(/^Stop the daemon/),
    });
    await store.subscribe('a', { topic: 't' });
  });

  test("a body in SQLite's inbox is copied as the bytes that would be sent, whatever its type", async () => {
    const { store, db } = await freshStore(sqlite);
    await db.query(
      "INSERT INTO spoolgc_inbox (topic, body) VALUES ('t', 9007199254740993), ('t', 1.0), ('t', 'a' || X'FF')",
    );
    const target = await engine.create();
    await store.copyTo(target.address);
    await target.query("INSERT INTO spoolgc_inbox (topic) VALUES ('its id comes after those')");
    const bodies = await target.query('SELECT body FROM spoolgc_inbox ORDER BY id');
    expect(bodies.map(({ body }) => body?.toString('latin1'))).toEqual([
      '9007199254740993',
      '1.0',
      'a\xFF',
      undefined,
    ]);
  });

  test('a target with other data is refused, and so is a copy that has been used since', async () => {
    const { store, db } = await wellUsed(engine);
    const occupied = await freshStore(other);
    await occupied.store.subscribe('theirs', { topic: 't' });
    const before = await contentsOf(occupied.db);
    expectRefusal(
      await runCli(['copy', '--to', occupied.db.address, '--move'], { store: db.address }),
      1,
      /holds other data.* Copy to an empty/,
    );
    expect(await contentsOf(occupied.db)).toEqual(before);
    await expect(store.copyTo(db.address)).rejects.toThrow(/is the source itself/);

    const target = await other.create();
    await store.copyTo(target.address);
    await store.publish('tö😀', { body: 'the source was not sealed, and a rehearsal can be repeated' });
    expect(await store.copyTo(target.address)).toMatchObject({ messages: 302 });
    await (await target.open()).publish('tö😀', { body: 'only here' });
    await expect(store.copyTo(target.address)).rejects.toMatchObject({ code: 'TARGET_IN_USE' });
    expect(await target.count('spool')).toBe(303);
  });
});

/** Copies in a process of its own, which is killed when all is written and nothing verified. */
async function killedCopy(from, to, move) {
  const program = `
    const { openStore } = await import(${JSON.stringify(new URL('../../dist/src/index.js', import.meta.url))});
    const onProgress = ({ table }) => table ?? process.kill(process.pid, 'SIGKILL');
    await (await openStore(process.argv[1])).copyTo(process.argv[2], { move: ${move}, onProgress });`;
  const child = spawn(process.execPath, ['--input-type=module', '-e', program, from.address, to.address]);
  expect(await once(child, 'exit')).toEqual([null, 'SIGKILL']);
}

function failAtTheEnd({ table }) {
  if (table === undefined) throw new Error('cut short');
}

test.each(engines)('what a failed copy has left on $name is cleared by the next', async (engine) => {
  const { store } = await wellUsed(sqlite);
  const target = await engine.create();
  await expect(store.copyTo(target.address, { onProgress: failAtTheEnd })).rejects.toThrow('cut short');
  expect(await target.count('spool')).toBe(301);
  expect(await store.copyTo(target.address)).toMatchObject({ messages: 301 });
});

describe.each(engines)('over an earlier copy on $name', (engine) => {
  async function backedUp() {
    const { store, db } = await wellUsed(sqlite);
    const target = await engine.create();
    await store.copyTo(target.address);
    await store.publish('tö😀', { body: 'since' });
    return { store, db, target };
  }

  test('a copy that fails or is killed leaves the earlier one whole, and one that ends replaces it', async () => {
    const { store, db, target } = await backedUp();
    const before = await contentsOf(target);
    const reader = await target.open({ migrate: false });
    await expect(store.copyTo(target.address, { onProgress: failAtTheEnd })).rejects.toThrow('cut short');
    await killedCopy(db, target, false);
    expect(await contentsOf(target)).toEqual(before);

    await store.copyTo(target.address);
    expect(await reader.check()).toEqual({ ok: true, findings: [], messages: 302 });
  });

  test('a move that fails leaves no seal, and one that is killed does not pass the earlier copy off as its own', async () => {
    const { store, db, target } = await backedUp();
    await expect(store.copyTo(target.address, { move: true, onProgress: failAtTheEnd })).rejects.toThrow(
      'cut short',
    );
    await store.publish('tö😀', { body: 'not sealed' });
    expect(await (await target.open()).check()).toMatchObject({ ok: true, messages: 301 });

    await killedCopy(db, target, true);
    await expect(store.copyTo(target.address, { move: true, onProgress: failAtTheEnd })).rejects.toThrow(
      'cut short',
    );
    await expect(openStore(target.address)).rejects.toMatchObject({ code: 'COPY_UNFINISHED' });
    expect(await target.count('spool')).toBe(301);
    await store.copyTo(target.address, { move: true });
    expect(await (await target.open()).check()).toMatchObject({ ok: true, messages: 303 });
  });
});

test('the source outlasts a target that keeps it waiting for longer than the idle timeout', async () => {
  const { store } = await wellUsed(mysql);
  const target = await sqlite.create();
  let stall;
  function onProgress() {
    if (stall) return;
    const outsider = new Sqlite(target.address).exec('BEGIN IMMEDIATE');
    stall = sleep((IDLE_TIMEOUT + 1.5) * 1000).then(() => outsider.close());
  }
  expect(await store.copyTo(target.address, { onProgress })).toMatchObject({ messages: 301 });
  expect(stall, 'the target was never locked').toBeDefined();
});

test('a move whose triggers fail part of the way, for whatever reason, leaves no seal', async () => {
  const { store, db } = await freshStore(mysql);
  // The name of its trigger is too long.
  const table = `CREATE TABLE spoolgc_${'z'.repeat(56)} (id INT PRIMARY KEY)`;
  const target = await sqlite.create();
  for (const side of [db, target]) await side.query(table);
  await expect(store.copyTo(target.address, { move: true })).rejects.toThrow(/too long/);
  expect((await store.report()).movedTo).toBeUndefined();
  await store.subscribe('a', { topic: 't' });
});

test('a move whose seal is removed under it does not finish', async () => {
  const { store, db } = await freshStore(sqlite);
  const target = await sqlite.create();
  function onProgress() {
    new Sqlite(db.address).exec('DROP TRIGGER IF EXISTS spoolgc_spool_seal_insert').close();
  }
  await expect(store.copyTo(target.address, { move: true, onProgress })).rejects.toThrow(/unsealed during/);
  await expect(openStore(target.address)).rejects.toMatchObject({ code: 'COPY_UNFINISHED' });
});

test('a copy that the target has altered fails its verification', async () => {
  const { store } = await wellUsed(sqlite);
  const { db: target } = await freshStore(mysql);
  await target.query(
    'CREATE TRIGGER rot BEFORE INSERT ON spoolgc_parts FOR EACH ROW SET NEW.data = REVERSE(NEW.data)',
  );
  await expect(store.copyTo(target.address)).rejects.toThrow(/differs from its source in spoolgc_parts/);
  await expect(openStore(target.address)).rejects.toMatchObject({ code: 'COPY_UNFINISHED' });
});

test('a move that is repeated and fails leaves the earlier seal as it is', async () => {
  const { store, db } = await freshStore(mysql);
  const target = await sqlite.create();
  const { to } = await store.copyTo(target.address, { move: true });
  const plain = await openStore(await addressForRowsOnly(db, 'p'));
  await expect(plain.copyTo(target.address, { move: true }).finally(() => plain.close())).rejects.toThrow(
    /could not be sealed/,
  );

  expect((await store.report()).movedTo).toBe(to);
  expect(await store.unseal()).toBe(true);
  await store.subscribe('a', { topic: 't' });
});

test('a copy to another engine says that the routines and activations of the broker are still to be made', async () => {
  const { db, activate } = await brokerStore(sqlite);
  await activate('a');
  const copyTo = async (engine) =>
    succeeded(await runCli(['copy', '--to', (await engine.create()).address], { store: db.address })).stdout;
  expect(await copyTo(mysql)).toMatch(/broker enable.*broker activate/s);
  expect(await copyTo(sqlite)).not.toContain('broker');
});

test('a move that may not seal says that nothing was copied, and can be run again', async () => {
  const { store, db } = await freshStore(mysql);
  await store.subscribe('a', { topic: 't' });
  const move = ['copy', '--to', (await sqlite.create()).address, '--move'];
  const refused = await runCli(move, { store: await addressForRowsOnly(db, 'p') });
  expectRefusal(refused, 1, /nothing was copied.*TRIGGER privilege.*the same target/);

  await store.publish('t', { body: 'x' });
  expect(succeeded(await runCli(move, { store: db.address })).stdout).toContain('Moved 1 message');
});

test.for([
  { from: sqlite, text: "CAST(X'61FF' AS TEXT)" },
  { from: mysql, text: "_utf8mb4 X'EDA080'" },
])(
  "text in $from.name's inbox that is not UTF-8 is named, and never altered",
  async ({ from, text }, { skip }) => {
    const { store, db } = await freshStore(from);
    if (from === mysql) skip(!(await isMariaDb(db)), 'MySQL cannot store such text.');
    await db.query(`INSERT INTO spoolgc_inbox (id, topic, ordering_key) VALUES (7, 't', ${text})`);
    const target = await postgres.create();
    await expect(store.copyTo(target.address, { move: true })).rejects.toThrow(
      'The row of spoolgc_inbox with id 7 cannot be copied, because its ordering_key is not UTF-8.',
    );
    await db.query('DELETE FROM spoolgc_inbox');
    expect(await store.copyTo(target.address)).toMatchObject({ moved: false });
  },
);

test('a move between two schemas seals one against old snapshots and plain SQL, and unsealing leaves nothing', async () => {
  const { store, db } = await freshStore(postgres);
  await store.subscribe('a', { topic: 't' });
  await store.publish('t', { body: 'x' });
  const objects = `SELECT tgname AS name FROM pg_trigger UNION ALL
                   SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace ORDER BY 1`;
  const before = await db.query(objects);
  const old = [
    await db.begin({ isolation: 'REPEATABLE READ' }),
    await db.begin({ isolation: 'SERIALIZABLE' }),
  ];
  for (const caller of old) await caller.query('SELECT 1');

  const there = changeAddress(db.address, {
    search: `schema=${encodeURIComponent(`It's "$$" FROM spoolgc_x`)}`,
  });
  await store.copyTo(there, { move: true });
  for (const { connection, rollback } of old) {
    await expect(store.publish('t', {}, { connection })).rejects.toMatchObject({ code: 'STORE_MOVED' });
    await rollback();
  }
  for (const write of [
    "INSERT INTO spoolgc_inbox (topic) VALUES ('t')",
    'UPDATE spoolgc_refs SET attempts = 1',
    'DELETE FROM spoolgc_spool',
    'TRUNCATE spoolgc_parts',
  ])
    await expect(db.query(write)).rejects.toThrow(/^sealed by its move to postgres:/);

  const moved = await openStore(there);
  onTestFinished(() => moved.close());
  await moved.publish('t', { body: 'y' });
  await moved.copyTo((await sqlite.create()).address, { move: true });
  await store.unseal();
  await expect(moved.receive('a')).rejects.toMatchObject({ code: 'STORE_MOVED' });
  await moved.unseal();
  expect(await db.query(objects)).toEqual(before);
  expect([await consumeAll(store, 'a'), await consumeAll(moved, 'a')]).toEqual([['x'], ['x', 'y']]);
});
