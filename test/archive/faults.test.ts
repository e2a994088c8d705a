import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { cpSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { FULL } from '../../src/archive/write.js';
import { Metrics } from '../../src/http/metrics.js';
import { letTimePass } from '../support/aging.js';
import { engines, sqlite } from '../support/engines.js';
import { tempDir } from '../support/temp-dir.js';
import {
  alarmsOf,
  archiveAndPurge,
  archivedIds,
  archivedStore,
  bodies,
  flipBit,
  idsOf,
  segmentPath,
} from './support.js';

const metricsOf = async (store) => new Metrics().render('owner', await store.report());
const jobFails = (store, words) =>
  expect(store.runJob('archive')).rejects.toMatchObject({
    code: 'ARCHIVE_FAILED',
    message: expect.stringMatching(words),
  });
const PATIENCE = { timeout: 30_000 };

describe.each(engines)('$name', (engine) => {
  test('two runs at once archive each message once', async () => {
    const { store, db, folder } = await archivedStore(engine);
    const published = await store.publishMany('t', bodies(2_100));
    const runs = await Promise.all([store, await db.open()].map((one) => one.runJob('archive')));
    expect(runs.map(({ figures }) => figures.archived).sort()).toEqual([0, 2_100]);
    expect(await archivedIds(folder)).toEqual(idsOf(published));
    expect(await db.count('refs')).toBe(0);
  });

  test('a damaged or missing segment raises an alarm, until it is put back or given up', async () => {
    const { store, folder } = await archivedStore(engine);
    const published = [];
    for (let n = 0; n < 3; n++) {
      published.push(await store.publish('t', { body: 'x' }));
      await store.runJob('archive');
    }
    const [first, second] = [await segmentPath(folder, 1), await segmentPath(folder, 2)];
    flipBit(first);
    rmSync(second, { recursive: true });
    // It goes round, and begins where it last ended.
    for (let n = 0; n < 2; n++) await store.runJob('archive');
    expect(await alarmsOf(store)).toMatchObject([{ kind: 'archive', command: 'archive verify audit' }]);
    expect(await metricsOf(store)).toContain('spoolgc_archive_damaged_segments{archive="audit"} 2\n');
    expect(await store.archive.locate(published[1].id)).toMatchObject([{ segment: 2, certain: false }]);

    flipBit(first);
    await store.runJob('archive');
    expect(await store.archive.list()).toMatchObject([{ damagedSegments: 1 }]);
    expect(await store.archive.verify('audit', { acceptLoss: true })).toMatchObject({
      ok: false,
      problemCount: 1,
    });
    await store.runJob('archive');
    expect(await alarmsOf(store)).toEqual([]);
  });
});

test('without its marker an archive writes and releases nothing, is named, and holds up no other', async () => {
  const { store, db, folder } = await archivedStore(sqlite, { topic: 't' });
  await store.archive.create('other', { topic: 'u', to: tempDir() });
  const before = await store.publish('t', {});
  await archiveAndPurge(store);
  renameSync(folder, `${folder}.unmounted`);
  mkdirSync(folder);
  const waiting = await store.publish('t', {});
  await store.publish('u', {});
  await store.archive.create('audit', { topic: 't', to: folder });
  await jobFails(store, /^Archive "audit" failed/);
  await store.purge();
  expect([readdirSync(folder), await db.count('spool')]).toEqual([[], 1]);
  expect(await alarmsOf(store)).toMatchObject([
    { kind: 'archive', message: expect.stringContaining(folder), command: 'run archive' },
  ]);
  expect(await metricsOf(store)).toMatch(/_failing\{archive="audit"\} 1\n.*_failing\{archive="other"\} 0\n/);
  expect((await store.why(before.id)).verdict).toContain('Archive audit may have it');

  renameSync(`${folder}.unmounted`, folder);
  await archiveAndPurge(store);
  expect([await archivedIds(folder), await alarmsOf(store)]).toEqual([idsOf([before, waiting]), []]);
});

test('a damaged message stays and is named, and those around it are archived', async () => {
  const { store, db, folder } = await archivedStore(sqlite);
  const [a, small, large, b] = await store.publishMany(
    't',
    ['a', 'small', randomBytes(600_000), 'b'].map((body) => ({ body })),
  );
  await db.query("DELETE FROM spoolgc_parts WHERE fragment_no = 2 OR CAST(data AS TEXT) = 'small'");
  await jobFails(store, new RegExp(`2 messages are damaged.*${small.id}`));
  await store.purge();
  expect(await archivedIds(folder)).toEqual(idsOf([a, b]));
  expect(idsOf((await store.list()).messages)).toEqual(idsOf([small, large]));
});

test.each([
  ['recorded', 'INSERT ON spoolgc_segments'],
  ['released', 'DELETE ON spoolgc_refs'],
])(
  'a run that ends before its segment is %s loses nothing, and readers see each message once',
  async (_, event) => {
    const { store, db, folder } = await archivedStore(sqlite);
    const published = await store.publishMany('t', bodies(3));
    await db.query(`CREATE TRIGGER cut BEFORE ${event} BEGIN SELECT RAISE(ABORT, 'cut short'); END`);
    await jobFails(store, /cut short/);
    expect(await db.count('refs')).toBe(3);
    await db.query('DROP TRIGGER cut');
    // As a killed run leaves it.
    await db.query(`UPDATE spoolgc_archives SET run_until = ${Date.now() + 200}`);
    await archiveAndPurge(store);
    expect([await archivedIds(folder), await db.count('spool'), await db.count('segments')]).toEqual([
      idsOf(published),
      0,
      2,
    ]);
  },
);

test('a reference that another has released meanwhile is not counted twice', async () => {
  const { store, db } = await archivedStore(sqlite);
  await store.subscribe('a', { topic: 't' });
  await store.publishMany('t', bodies(3));
  // The drop comes between the reading of the messages and their release.
  const { db: own } = store.context;
  const transaction = own.transaction.bind(own);
  own.transaction = async (...args) => {
    if ((await db.count('segments')) > 0) {
      own.transaction = transaction;
      await store.drop('audit', { all: true, force: true });
    }
    return transaction(...args);
  };
  expect(await archiveAndPurge(store)).toMatchObject({ archived: 3 });
  expect((await store.archive.list())[0].waiting).toMatchObject({ messages: 0, bytes: 0 });
  expect([await db.count('spool'), (await store.check()).findings]).toEqual([3, []]);
});

test('a folder that was set back to an older copy is found out, and new segments do not hide the loss', async () => {
  const { store, folder } = await archivedStore(sqlite);
  cpSync(folder, `${folder}.backup`, { recursive: true });
  for (let n = 0; n < 2; n++) {
    await store.publish('t', {});
    await archiveAndPurge(store);
  }
  rmSync(folder, { recursive: true });
  renameSync(`${folder}.backup`, folder);
  const { id } = await store.publish('t', {});
  expect(await archiveAndPurge(store)).toMatchObject({ archived: 1 });
  expect(await store.archive.list()).toMatchObject([
    { damagedSegments: 2, damage: expect.stringContaining('missing') },
  ]);
  expect(await store.archive.verify('audit', { acceptLoss: true })).toMatchObject({ ok: false });
  await archiveAndPurge(store);
  expect([await store.archive.locate(id), await alarmsOf(store)]).toMatchObject([
    [{ segment: 3, certain: true }],
    [],
  ]);
});

test('the daemon seals what is full or has waited, and a folder that hangs holds up nothing else', async () => {
  const { store, db, folder } = await archivedStore(sqlite, { topic: 't' });
  const hanging = tempDir();
  await store.archive.create('hangs', { topic: 'u', to: hanging });
  await store.archive.create('full', { topic: 'v', to: tempDir() });
  await store.publishMany('t', bodies(2));
  await store.publish('u', {});
  await letTimePass({ store, db }, 40 * 60_000);
  await db.query('UPDATE spoolgc_holders SET created_at = created_at - 3600000');
  await store.publishMany('v', Array(FULL.messages + 5).fill({}));
  // Reading a pipe that nobody writes to blocks as a dead mount does.
  const marker = join(
    hanging,
    readdirSync(hanging).find((name) => name.endsWith('.json')),
  );
  const text = readFileSync(marker);
  rmSync(marker);
  execFileSync('mkfifo', [marker]);

  const daemon = store.startCollector({
    schedule: '* * * * * *',
    logger: { debug() {}, info() {}, warn() {}, error() {} },
  });
  try {
    await expect.poll(() => db.count('spool'), PATIENCE).toBe(6);
    expect(await archivedIds(folder)).toHaveLength(2);
    expect(await alarmsOf(store)).toMatchObject([
      { kind: 'archive', message: expect.stringMatching(/^Archive hangs is .* behind/) },
    ]);
    await store.publish('t', {});
    await letTimePass({ store, db }, 6 * 60_000);
    await expect.poll(() => db.count('spool'), PATIENCE).toBe(1);
  } finally {
    renameSync(marker, `${hanging}.pipe`);
    writeFileSync(marker, text);
    await writeFile(`${hanging}.pipe`, text);
    rmSync(`${hanging}.pipe`);
  }
  await expect.poll(() => db.count('spool'), PATIENCE).toBe(0);
  await daemon.stop();
});
