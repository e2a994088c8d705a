import { randomBytes } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { openArchive } from '../../src/index.js';
import { letTimePass } from '../support/aging.js';
import { engines, freshStore, sqlite } from '../support/engines.js';
import { UNKNOWN_ID } from '../support/samples.js';
import { tempDir } from '../support/temp-dir.js';
import {
  alarmsOf,
  archiveAndPurge,
  archivedIds,
  archivedStore,
  bodies,
  idsOf,
  segmentPath,
} from './support.js';

const failsWith = (promise, code) => expect(promise).rejects.toMatchObject({ code });

describe.each(engines)('$name', (engine) => {
  test('a message is purged only once it is archived, whole, and is then found there', async () => {
    const { store, db, folder } = await archivedStore(engine);
    await store.topic('orders', { tracking: { for: '1d' } });
    await store.subscribe('billing', { topic: 'orders' });
    const scan = randomBytes(700_000);
    const parts = [
      { name: '../scan', contentType: 'application/pdf', data: scan },
      { name: 'empty', data: '' },
    ];
    const fields = { contentType: 'text/plain', properties: { n: 1 }, orderingKey: 'k' };
    const { id, subscriptions } = await store.publish('orders', { body: 'é', parts, ...fields });
    const caller = await db.begin();
    const other = await store.publish(
      'notes',
      { parts: [{ name: 'p', data: 'x' }] },
      { connection: caller.connection },
    );
    await caller.commit();
    const [delivery] = await store.receive('billing');
    const forward = await store.publish('signed', {
      parts: [{ name: 'scan', data: delivery.part('../scan') }],
    });
    await store.ack(delivery);
    await store.purge();
    expect(subscriptions).toEqual(['billing']);
    expect(await db.count('spool')).toBe(3);
    expect((await store.why(id)).holders).toMatchObject([{ name: 'audit', kind: 'archive', state: 'held' }]);
    expect(await store.report()).toMatchObject({
      command: 'run archive',
      blame: { holder: 'audit', alone: { messages: 3, bytes: 700_003 } },
      archives: [{ waiting: { messages: 3 } }],
    });

    expect(await archiveAndPurge(store)).toMatchObject({ archived: 3, segments: 1 });
    expect([await db.count('spool'), await db.count('parts'), await db.count('segments')]).toEqual([0, 0, 1]);
    const reader = await openArchive(folder);
    const { message } = await reader.get(id);
    expect(message).toMatchObject({ topic: 'orders', publishedAt: delivery.publishedAt, ...fields });
    expect([await message.text(), message.part('../scan').contentType]).toEqual(['é', 'application/pdf']);
    expect((await (await reader.get(forward.id)).message.part('scan').bytes()).equals(scan)).toBe(true);
    expect((await reader.verify()).storedBytes).toBeLessThan(1.5 * scan.length);

    const archived = [{ archive: 'audit', folder, segment: 1, certain: true }];
    expect(await store.why(other.id)).toMatchObject({
      archived,
      verdict: expect.stringContaining('Archive audit has it'),
    });
    expect(await store.trace({ id: other.id })).toMatchObject({ messages: [], archived });
    const [story] = (await store.trace({ id })).messages;
    expect(story).toMatchObject({
      archived,
      outcomes: expect.arrayContaining([{ holder: 'audit', outcome: 'archived' }]),
    });
    expect(await store.archive.locate(UNKNOWN_ID)).toEqual([]);
    expect(await store.archive.list()).toMatchObject([
      { waiting: { messages: 0 }, archived: { segments: 1, messages: 3 } },
    ]);
    expect([(await store.check()).findings, await alarmsOf(store)]).toEqual([[], []]);
  });

  test('it starts from what is retained, and can be removed and made again on its folder', async () => {
    const { store } = await freshStore(engine);
    await store.topic('t', { retention: { age: '1h' } });
    const old = await store.publishMany('t', [{ orderingKey: 'k' }, { delay: '30m' }]);
    const options = { topic: ['t', 'u.*'], to: tempDir(), from: 'retained' } as const;
    expect(await store.archive.create('audit', options)).toMatchObject({ outcome: 'created', replayed: 2 });
    expect(await store.archive.create('audit', options)).toMatchObject({ outcome: 'unchanged', replayed: 0 });
    await failsWith(store.archive.remove('audit'), 'WOULD_DROP_MESSAGES');
    await archiveAndPurge(store);
    await store.publish('u.lost', {});
    expect(await store.archive.remove('audit', { force: true })).toMatchObject({ dropped: 1 });
    expect(await store.archive.list()).toEqual([]);
    expect(await store.archive.locate(old[0].id)).toMatchObject([{ archive: 'audit', certain: true }]);

    await store.archive.create('audit', { topic: 'u.*', to: options.to });
    const later = await store.publish('u.1', {});
    await archiveAndPurge(store);
    expect(await archivedIds(options.to)).toEqual(idsOf([...old, later]));
    expect((await store.check()).findings).toEqual([]);
  });
});

test('the small body of a large message stays in its line, where jq finds it', async () => {
  const { store, folder } = await archivedStore(sqlite);
  await store.publish('orders', {
    body: 'order 1042',
    parts: [{ name: 'scan', data: randomBytes(300_000) }],
  });
  await archiveAndPurge(store);
  const lines = gunzipSync(readFileSync(join(await segmentPath(folder, 1), 'messages.jsonl.gz')));
  expect(JSON.parse(lines.toString()).parts).toEqual([
    { name: 'body', size: 10, text: 'order 1042' },
    { name: 'scan', size: 300_000, file: expect.stringMatching(/^parts/) },
  ]);
});

test('no expiry, cancellation, limit or lower level lets a message go unarchived', async () => {
  const { store, db, folder } = await archivedStore(sqlite);
  await store.topic('t', { retention: { age: 1 } });
  await store.configure({ sizeMark: 1 });
  await store.subscribe('a', { topic: ['t', 'fast'] });
  const worker = store.work('a', () => {});
  const fast = [];
  for (const reliability of ['express', 'reliable-nonpersistent', 'reliable-persistent'])
    fast.push(await store.publish('fast', { body: 'x', reliability }));
  await failsWith(store.publish('fast', { reliability: 'best-effort' }), 'RELIABILITY_REFUSED');
  await store.flush();
  await worker.stop();
  const others = await store.publishMany('t', [{ body: 'expires', ttl: 1 }, ...bodies(2)]);
  await store.cancel(others[1].id);
  await store.drop('a', { all: true, force: true });
  await failsWith(store.release(others[2].id, 'audit'), 'NAME_TAKEN');
  expect(await store.drop('audit', { all: true })).toMatchObject({ dropped: false });
  await letTimePass({ store, db }, 10_000);
  for (const job of ['expire', 'retention', 'size-mark']) await store.runJob(job);
  await store.purge();
  await archiveAndPurge(store);
  expect(await archivedIds(folder)).toEqual(idsOf([...fast, ...others]));
  expect(await db.count('spool')).toBe(0);
});

test('creating is refused, with no folder made, where it would take what is another’s', async () => {
  const { store, folder } = await archivedStore(sqlite, { filter: { keep: true } });
  await store.subscribe('a', { topic: 't' });
  const [first, between, last] = await store.publishMany(
    't',
    [true, false, true].map((keep) => ({ properties: { keep } })),
  );
  await store.hold(first.id, 'case');
  const to = join(tempDir(), 'new');
  for (const name of ['a', 'case'])
    await failsWith(store.archive.create(name, { topic: 't', to }), 'NAME_TAKEN');
  await failsWith(store.archive.create('audit', { topic: '*', to }), 'ARCHIVE_CONFLICT');
  await failsWith(store.archive.create('b', { topic: '*', to: folder }), 'ARCHIVE_CONFLICT');
  await failsWith(store.archive.create('b', { topic: '*', to: 's3://bucket/x' }), 'INVALID_ARGUMENT');
  await failsWith(store.archive.create('b', { topic: '*', to, from: 'retained' }), 'INVALID_ARGUMENT');
  await failsWith(store.subscribe('audit', { topic: 't' }), 'NAME_TAKEN');
  await failsWith(store.hold(first.id, 'audit'), 'NAME_TAKEN');
  await failsWith(store.archive.remove('a'), 'UNKNOWN_ARCHIVE');
  expect(existsSync(to)).toBe(false);

  // What waits moves with the archive to its new folder, and an id within a segment's range need not be in it.
  const moved = { topic: '*', to: relative('.', to), filter: { keep: true }, update: true };
  expect(await store.archive.create('audit', moved)).toMatchObject({ outcome: 'updated', folder: to });
  await store.runJob('archive');
  expect(await archivedIds(to)).toEqual(idsOf([first, last]));
  expect(await store.archive.locate(between.id)).toEqual([]);
  await store.release(first.id, 'case');
  expect(await store.archive.create('case', { topic: 't', to: tempDir() })).toMatchObject({
    outcome: 'created',
  });
});

test('a subscriber that has stopped is blamed, and the archive that waits beside it is not', async () => {
  const { store, db } = await archivedStore(sqlite);
  await store.subscribe('a', { topic: 't' });
  await store.publishMany('t', bodies(2));
  await store.publish('u', { body: 'xy' });
  await db.query('UPDATE spoolgc_holders SET created_at = created_at - 3600000');
  await letTimePass({ store, db }, 20 * 60_000);
  expect((await store.report()).blame).toMatchObject({ holder: 'a' });
  expect(await alarmsOf(store)).toMatchObject([{ kind: 'stopped', command: 'subscriptions a' }]);
});

test('segments past keep are deleted, and without keep none is', async () => {
  const { store, db, folder } = await archivedStore(sqlite, { keep: '1h' });
  const forever = tempDir();
  await store.archive.create('forever', { topic: '*', to: forever });
  const { id } = await store.publish('t', {});
  await archiveAndPurge(store);
  expect(await archiveAndPurge(store)).toMatchObject({ expiredSegments: 0 });
  await store.archive.create('audit', { topic: '*', to: folder, keep: 1, update: true });
  expect(await archiveAndPurge(store)).toMatchObject({ expiredSegments: 1 });
  expect([await archivedIds(folder), await archivedIds(forever)]).toEqual([[], [id]]);
  expect(await store.archive.locate(id)).toMatchObject([{ archive: 'forever' }]);
  expect((await store.archive.list())[0].archived).toEqual({ segments: 0, messages: 0, bytes: 0 });
  expect([await db.count('segments'), await alarmsOf(store)]).toEqual([1, []]);
});
