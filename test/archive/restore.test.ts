import { randomBytes } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { LIMITS } from '../../src/index.js';
import { engines, freshStore, sqlite } from '../support/engines.js';
import { UNKNOWN_ID } from '../support/samples.js';
import { archiveAndPurge, archivedStore, bodies, flipBit, idsOf, segmentPath } from './support.js';

const firstIds = (deliveries) => deliveries.map(({ properties }) => properties.restoredFrom).sort();

describe.each(engines)('$name', (engine) => {
  test('a selection goes to one subscription, once, and only with force', async () => {
    const { store } = await archivedStore(engine);
    const published = await store.publishMany('t', bodies(4));
    await store.publish('elsewhere', { properties: { n: 3 } });
    await archiveAndPurge(store);
    await store.subscribe('a', { topic: 't' });
    await store.subscribe('b', { topic: 't' });
    const wish = { filter: { n: { gte: 2 } }, since: '1h', subscription: 'a' };

    const figures = { messages: 2, bytes: 4, skipped: { alreadyRestored: 0, unwanted: 1 } };
    expect(await store.archive.restore('audit', wish)).toMatchObject({ ...figures, restored: 0 });
    expect(await store.receive('a')).toEqual([]);
    expect(await store.archive.restore('audit', { ...wish, force: true })).toMatchObject({
      ...figures,
      restored: 2,
    });
    const rest = { all: true, subscription: 'a', force: true };
    expect(await store.archive.restore('audit', rest)).toMatchObject({
      restored: 2,
      skipped: { alreadyRestored: 2 },
    });
    expect(firstIds(await store.receive('a', { max: 10 }))).toEqual(idsOf(published));
    expect(await store.receive('b')).toEqual([]);
    expect(await store.archive.restore('audit', { ...rest, again: true })).toMatchObject({ restored: 4 });
    expect(await archiveAndPurge(store)).toMatchObject({ archived: 0 });
  });
});

test('a fresh store restores from the folder alone, with large parts and the largest properties', async () => {
  const { store: old, folder } = await archivedStore(sqlite);
  const scan = randomBytes(5_000_000);
  const properties = { text: 'x'.repeat(LIMITS.propertiesBytes - 11) };
  const parts = [{ name: 'scan', contentType: 'image/png', data: scan }];
  const { id } = await old.publish('t', {
    body: 'b',
    contentType: 'text/plain',
    orderingKey: 'k',
    properties,
    parts,
  });
  await archiveAndPurge(old);
  const wish = { id, topic: 'review', force: true };
  await expect(old.archive.restore('audit', wish)).rejects.toMatchObject({ code: 'NO_SUBSCRIBERS' });

  const { store } = await freshStore(sqlite);
  await store.subscribe('a', { topic: 'review' });
  const { newId } = await store.archive.restore({ folder }, wish);
  const [delivery] = await store.receive('a');
  expect(delivery).toMatchObject({ id: newId, topic: 'review', contentType: 'text/plain', orderingKey: 'k' });
  expect(delivery.properties).toEqual({ ...properties, restoredFrom: id });
  expect((await delivery.part('scan').bytes()).equals(scan)).toBe(true);

  for (const [options, code] of [
    [{ id: UNKNOWN_ID, topic: 'review' }, 'MESSAGE_GONE'],
    [{ id, subscription: 'a' }, 'INVALID_ARGUMENT'],
    [{ id, subscription: 'b' }, 'UNKNOWN_SUBSCRIPTION'],
    [{ id: undefined, topic: 'review' }, 'INVALID_ARGUMENT'],
    [{ id }, 'INVALID_ARGUMENT'],
  ])
    await expect(store.archive.restore({ folder }, options)).rejects.toMatchObject({ code });
});

test('damage fails a restore after all that is sound, and running it again adds only the rest', async () => {
  const { store, folder } = await archivedStore(sqlite);
  const published = [];
  for (const topic of ['t', 'u', 't']) {
    published.push(await store.publish(topic, { orderingKey: 'k' }));
    await archiveAndPurge(store);
  }
  await store.subscribe('a', { topic: '*' });
  const [segment, wish] = [await segmentPath(folder, 2), { all: true, subscription: 'a', force: true }];
  flipBit(segment);
  await expect(store.archive.restore('audit', wish)).rejects.toMatchObject({ code: 'ARCHIVE_DAMAGED' });
  flipBit(segment);
  expect(await store.archive.restore('audit', wish)).toMatchObject({
    restored: 1,
    skipped: { alreadyRestored: 2 },
  });
  expect(firstIds((await store.list({ holder: 'a' })).messages)).toEqual(idsOf(published));
});
