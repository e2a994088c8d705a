import { statfsSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { readVolume } from '../../src/admin/volume.js';
import { openStore } from '../../src/index.js';
import { storeWithCli, succeeded } from '../cli/support.js';
import { consumeAll } from '../support/consume.js';
import { engines, freshStore, mysql, sqlite } from '../support/engines.js';
import { makeGarbage } from '../support/garbage.js';
import { changeAddress } from '../support/mysql-address.js';
import { privateServer } from '../support/private-server.js';
import { tempDir } from '../support/temp-dir.js';

const MB = 1_000_000;
const body = Buffer.alloc(100_000);
const sizeOf = (path) => statSync(path, { throwIfNoEntry: false })?.size ?? 0;

describe('sqlite', () => {
  test('the file shrinks by itself, and keeps what is still needed', async () => {
    const { store, db } = await storeWithCli();
    await makeGarbage(store, 400, { body });
    await store.publish('t', { body: 'live, at the end of the file' });
    expect(sizeOf(db.address)).toBeGreaterThan(35 * MB);
    store.startCollector();
    await expect.poll(() => sizeOf(db.address) + sizeOf(`${db.address}-wal`)).toBeLessThan(2 * MB);
    expect(await consumeAll(store, 'a')).toEqual(['live, at the end of the file']);
  });

  test('the room that a purge makes stays for new messages, until a pass finds it unused or compact runs', async () => {
    const { store, db } = await storeWithCli();
    for (const giveBack of [() => store.purge(), () => store.compact()]) {
      for (let round = 0; round < 2; round++) {
        await makeGarbage(store, 200, { body });
        await store.purge();
        expect(sizeOf(db.address) / MB).toBeCloseTo(21, -1);
      }
      await giveBack();
      expect(sizeOf(db.address)).toBeLessThan(MB);
    }
  });

  test('a WAL that grew behind an outside reader shrinks when that ends, though a stream is half read', async () => {
    const { store, db } = await storeWithCli();
    const { id } = await store.publish('t', { body: Buffer.alloc(5 * MB) });
    await store.hold(id, 'reading');
    await consumeAll(store, 'a');
    const stream = (await store.get(id)).stream()[Symbol.asyncIterator]();
    await stream.next();
    const outsider = new Sqlite(db.address);
    onTestFinished(() => void outsider.close());
    outsider.exec('BEGIN; SELECT * FROM spoolgc_store');

    await makeGarbage(store, 500, { body });
    expect(await store.purge()).toMatchObject({ messages: 500, complete: true });
    expect(sizeOf(`${db.address}-wal`)).toBeGreaterThan(45 * MB);
    outsider.exec('COMMIT');
    await store.runJob('purge');
    expect(sizeOf(`${db.address}-wal`)).toBeLessThan(MB);
    expect((await stream.next()).done).toBe(false);
  });

  test("compact rewrites an application's own file, which cannot shrink in steps, and says so first", async () => {
    const db = await sqlite.create();
    await db.query('CREATE TABLE orders (id INTEGER)');
    const { store, cli } = await storeWithCli(['a'], { create: async () => db });
    await makeGarbage(store, 200, { body });
    await store.purge();
    expect((await store.report()).disk.reclaimableBytes).toBeGreaterThan(18 * MB);
    expect(succeeded(await cli(['compact'])).stderr).toMatch(
      /blocks writers, and needs about .* of free disk/,
    );
    expect(sizeOf(db.address)).toBeLessThan(MB);
  });
});

describe('mysql', () => {
  // A rebuild on Galera, which the shared server may be, is refused.
  async function afterALargePurge() {
    const server = await privateServer();
    const fresh = await storeWithCli(['a'], { create: () => mysql.create(server.address) });
    await makeGarbage(fresh.store, 500, { body });
    await fresh.store.publishMany('t', Array(20).fill({ body }));
    await fresh.store.purge();
    return fresh;
  }

  test('the report says what could be given back, and compact does so beside a publisher', async () => {
    const { store, cli } = await afterALargePurge();
    const { disk } = await store.report();
    expect(disk.reclaimableBytes).toBeGreaterThan(45 * MB);
    expect(succeeded(await cli(['compact', '--dry-run'])).stdout).toMatch(
      /Rebuilding spoolgc_parts needs about 2\.\d+ MB of free disk/,
    );
    expect((await store.report()).disk.fileBytes).toBeGreaterThanOrEqual(disk.fileBytes);

    let isDone = false;
    const compacting = store.compact().finally(() => (isDone = true));
    let published = 20;
    for (; !isDone; published++) await store.publish('t', { body: 'meanwhile' });
    expect((await compacting).reclaimedBytes).toBeGreaterThan(40 * MB);
    expect((await store.report()).disk.reclaimableBytes).toBe(0);
    expect(await consumeAll(store, 'a')).toHaveLength(published);
  });

  test('tables that share a tablespace have nothing to give back, and its free room is not theirs', async () => {
    const server = await privateServer('--innodb-file-per-table=0');
    const { store, db } = await storeWithCli(['a'], { create: () => mysql.create(server.address) });
    await makeGarbage(store, 200, { body });
    await store.publishMany('t', Array(20).fill({ body }));
    await store.purge();
    await db.query('SET GLOBAL innodb_file_per_table = 1');
    const { disk } = await store.report();
    expect(disk).toMatchObject({ reclaimableBytes: 0, isEstimate: true });
    expect(disk.fileBytes).toBeGreaterThan(2 * MB);
    expect(disk.fileBytes).toBeLessThan(5 * MB);
    expect(await store.compact()).toMatchObject({ tables: [] });
  });

  test.each(['my-shop', 'café 店'])('the files of a database named like %s are measured', async (name) => {
    const db = await mysql.create();
    const database = `${name}${new URL(db.address).pathname.slice(-8)}`;
    const store = await openStore(changeAddress(db.address, { pathname: `/${database}` }), { migrate: true });
    onTestFinished(async () => {
      await store.close();
      await db.query('DROP DATABASE ??', [database]);
    });
    expect((await store.report()).disk.isEstimate).toBe(false);
  });

  test('compact gives up rather than keep writers queued behind an open transaction', async () => {
    const { store, db, cli } = await afterALargePurge();
    const caller = await db.begin();
    await store.publish('t', { body: Buffer.alloc(300_000) }, { connection: caller.connection });
    expect(await cli(['compact'])).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/Gave up on spoolgc_parts.* an open transaction/),
    });
    await store.publish('t', { body: 'not queued' });
    await caller.commit();
    expect((await store.compact()).reclaimedBytes).toBeGreaterThan(40 * MB);
  });
});

describe.each(engines)('$name', (engine) => {
  test('past the fill level of a volume, only what retention alone keeps is released', async () => {
    const { store, db } = await freshStore(engine);
    await store.topic('t', { retention: { age: '30d' } });
    await store.subscribe('a', { topic: 't' });
    await makeGarbage(store, 5);
    await store.publish('t', { body: 'undelivered' });

    const roomy = store.startCollector({ volume: { path: tmpdir(), fill: '99.999%' } });
    await expect.poll(async () => (await store.report()).runs.some(({ job }) => job === 'purge')).toBe(true);
    await roomy.stop();
    expect(await db.count('spool')).toBe(6);
    store.startCollector({ volume: { path: tmpdir(), fill: '0.0000001%' } });
    await expect.poll(() => db.count('spool')).toBe(1);
    expect(await consumeAll(store, 'a')).toEqual(['undelivered']);
    expect(() => store.startCollector({ volume: { path: tmpdir(), fill: '85' } })).toThrow(/a percentage/);
  });
});

test("a volume's blocks are counted in the unit that the system names, not in its size for a transfer", () => {
  // No file system on which the two differ can be mounted here, so a `stat` of our own reports one.
  const folder = tempDir();
  writeFileSync(join(folder, 'stat'), '#!/bin/sh\necho 16\n', { mode: 0o755 });
  vi.stubEnv('PATH', folder);
  onTestFinished(() => void vi.unstubAllEnvs());
  const { bavail, bsize, frsize = process.platform === 'linux' ? 16 : bsize } = statfsSync(folder);
  expect(readVolume(folder).freeBytes / bavail / frsize).toBeCloseTo(1, 0);
});
