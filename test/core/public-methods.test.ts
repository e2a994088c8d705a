// No argument is ignored. The methods are found by reflection, so a new one fails here until it has a sample
// call below, and from then on is put through every mistake.

import { EventEmitter } from 'node:events';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import * as exported from '../../src/index.js';
import { openStore } from '../../src/index.js';
import { contentsOf } from '../support/contents.js';
import { engines, freshStore, sqlite } from '../support/engines.js';
import { UNKNOWN_ID } from '../support/samples.js';
import { tempDir } from '../support/temp-dir.js';

async function scene() {
  const { store, db } = await freshStore(sqlite);
  await store.subscribe('a', { topic: 't' });
  const { id } = await store.publish('t', { body: '1' });
  const [delivery] = await store.receive('a', { lease: '1h' });
  // Those that have stopped write nothing by themselves.
  const [worker, collector] = [store.work('a', () => {}), store.startCollector()];
  await Promise.all([worker.stop(), collector.stop()]);
  await store.archive.create('kept', { topic: 'other.*', to: tempDir() });
  const [archive, reader] = [store.archive, await store.archive.open('kept')];
  const objects = {
    store,
    broker: store.broker,
    archive,
    reader,
    worker,
    collector,
    delivery,
    part: delivery.parts[0],
  };
  return { store, db, id, delivery, objects };
}

/** Every argument of every method. */
function sampleCalls({ id, delivery }) {
  const readers = { bytes: [], text: [], json: [], stream: [] };
  return {
    store: {
      subscribe: ['b', { topic: 't' }, {}],
      unsubscribe: ['a', { force: true }, {}],
      publish: ['t', {}, {}],
      publishMany: ['t', [{}], {}],
      publishSync: ['t', {}, {}],
      flush: [],
      stats: [],
      receive: ['a', {}, {}],
      ack: [delivery, {}],
      nack: [delivery, {}, {}],
      renew: [delivery, {}],
      giveBack: [delivery],
      work: ['a', () => {}, {}],
      workBatch: ['a', () => {}, {}],
      suspended: [{}],
      resume: [{ all: true }, {}],
      discard: [{ all: true }, {}],
      pause: ['a', {}],
      replay: ['a', { id, force: true }],
      cancel: [id, {}, {}],
      subscriptions: [],
      trace: [{ id }],
      refcounts: [{}],
      drop: ['a', { all: true, force: true }, {}],
      topic: ['t', {}, {}],
      topics: [],
      hold: [id, 'audit', {}, {}],
      release: [id, 'audit', {}],
      get: [id],
      purge: [{}],
      report: [{}],
      list: [{}],
      why: [id],
      check: [{}],
      compact: [{}],
      copyTo: [join(tempDir(), 'copy.db'), {}],
      unseal: [],
      settings: [],
      configure: [{ sizeMark: '1 GB' }, {}],
      startCollector: [{}],
      runJob: ['rollup', {}],
      close: [],
    },
    broker: {
      enable: [],
      status: [],
      activate: ['a', { statement: 'DELETE FROM spoolgc_topics' }],
      pause: ['a', {}],
      resume: ['a', {}],
      messageType: ['Order', {}],
      contract: ['Ordering', { Order: 'initiator' }],
      service: ['shop', {}],
      route: ['far', join(tempDir(), 'far.db')],
      remove: ['type', 'Order'],
      begin: [{ from: 'shop', to: 'shop', contract: 'Ordering' }, {}],
      send: [UNKNOWN_ID, { type: 'Order' }, {}],
      end: [UNKNOWN_ID, {}, {}],
      conversations: [{}],
      events: [{}],
      rejected: [{}],
      retryRejected: [{ all: true }],
      discardRejected: [{ all: true }],
    },
    archive: {
      create: ['more', { topic: 't', to: join(tempDir(), 'more') }],
      list: [],
      remove: ['kept', { force: true }],
      verify: ['kept', {}],
      restore: ['kept', { all: true, topic: 't', force: true }],
      locate: [id],
      open: ['kept'],
    },
    reader: { list: [{}], find: [{}, {}], get: [id], verify: [{}] },
    worker: { stop: [] },
    collector: { listen: [0, {}], stop: [] },
    delivery: { part: ['body'], ...readers },
    part: readers,
  };
}

function methodsOf(object): string[] {
  const prototype = Object.getPrototypeOf(object);
  if (prototype === Object.prototype || prototype === EventEmitter.prototype) return [];
  const own = Object.entries(Object.getOwnPropertyDescriptors(prototype))
    .filter(([name, { value }]) => name !== 'constructor' && typeof value === 'function')
    .map(([name]) => name);
  return [...own, ...methodsOf(prototype)];
}

const isOptions = (value) => typeof value === 'object' && Object.getPrototypeOf(value) === Object.prototype;

/** Makes each call that `mistakes` derives from each method's sample. All must fail, and change nothing. */
async function expectAllRefused(mistakes: (args: unknown[]) => unknown[][], codes: RegExp) {
  const given = await scene();
  const samples = sampleCalls(given);
  const before = await contentsOf(given.db);
  for (const [kind, object] of Object.entries(given.objects)) {
    expect(methodsOf(object).sort()).toEqual(Object.keys(samples[kind]).sort());
    for (const method of methodsOf(object)) {
      for (const [index, args] of mistakes(samples[kind][method]).entries()) {
        const error = await (async () => void (await object[method](...args)))().catch((thrown) => thrown);
        expect.soft(error?.code ?? String(error), `${kind}.${method}, mistake ${index}`).toMatch(codes);
      }
    }
  }
  expect(await contentsOf(given.db)).toEqual(before);
}

const withEachOptions = (field) => (args) =>
  args.flatMap((value, index) => (isOptions(value) ? [args.with(index, { ...value, ...field })] : []));

describe('every public method', () => {
  test('refuses a surplus argument', async () => {
    const surplus = [[{ connection: {} }], [{}], [() => {}], ['latin1'], [null], [false], [undefined, 0]];
    await expectAllRefused((args) => surplus.map((more) => [...args, ...more]), /^INVALID_ARGUMENT$/);
  });

  test('refuses an argument of the wrong kind, in each place', async () => {
    const wrong = [null, false, new Date(), { unheardOf: true }];
    await expectAllRefused(
      (args) => args.flatMap((_, index) => wrong.map((value) => args.with(index, value))),
      /^(INVALID_ARGUMENT|INVALID_ADDRESS|UNKNOWN_PART)$/,
    );
  });

  test('refuses an unknown option, and a callback or a signal that is none', async () => {
    for (const field of [{ unheardOf: true }, { onProgress: 1 }, { onPlan: 1 }, { signal: {} }])
      await expectAllRefused(withEachOptions(field), /^INVALID_ARGUMENT$/);
  });

  test('refuses a connection that is undefined or null', async () => {
    for (const connection of [undefined, null])
      await expectAllRefused(withEachOptions({ connection }), /^INVALID_(CONNECTION|ARGUMENT)$/);
  });
});

test('openStore refuses a surplus argument, by a rejected promise like any other mistake', async () => {
  const opening = openStore(join(tempDir(), 'store.db'), {}, { migrate: true });
  await expect(opening).rejects.toThrow('openStore takes at most 2 arguments');
});

test('every exported function refuses a surplus argument', async () => {
  const functions = Object.entries(exported).filter(([name]) => /^[a-z]/.test(name));
  expect(functions.length).toBeGreaterThan(1);
  for (const [name, call] of functions)
    await expect(async () => call({}, {}, {})).rejects.toThrow(`${name} takes at most`);
});

test('a dry run reports its progress', async () => {
  const { store, delivery } = await scene();
  await store.ack(delivery);
  const progress = [];
  await store.purge({ dryRun: true, onProgress: (figures) => progress.push(figures) });
  expect(progress).toEqual([{ messages: 1, bytes: 1, nominated: 1 }]);
});

test('a dry run of compact says whether the volume that it names has the room', async () => {
  // A file that the application made first must be rewritten to shrink.
  const db = await sqlite.create();
  await db.query('CREATE TABLE old AS SELECT zeroblob(20000000) AS data');
  const store = await db.open();
  await db.query('DROP TABLE old');
  expect((await store.compact({ dryRun: true })).roomNeeded).toBeGreaterThan(0);
  const noFreeBlocks = '/proc';
  await expect(store.compact({ dryRun: true, volume: noFreeBlocks })).rejects.toMatchObject({
    code: 'DISK_FULL',
  });
});

test('a method can be a callback of an array, an event or a signal, and be given a trailing undefined', async () => {
  const { store, id, delivery } = await scene();
  expect(await Promise.all([id].map(store.get, store))).toMatchObject([{ id }]);
  expect(await Promise.all([delivery].map(store.ack, store))).toEqual([{ acknowledged: 1 }]);
  expect(await store.topics(undefined)).toHaveLength(1);
  await store.work('a', () => {}).stop(new Event('abort'));
  await store.close('SIGTERM', 15);
  await expect(store.topics()).rejects.toMatchObject({ code: 'STORE_CLOSED' });
});

describe.each(engines)('$name', (engine) => {
  test('a release with its connection one place too late does not commit by itself', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('a', { topic: 't' });
    const { id } = await store.publish('t', {});
    await store.hold(id, 'audit');
    await store.ack(await store.receive('a'));
    const { connection, rollback } = await db.begin();
    await expect(async () => store.release(id, 'audit', {}, { connection })).rejects.toThrow(
      'release takes at most 3 arguments',
    );
    await rollback();
    expect(await store.purge()).toMatchObject({ messages: 0 });
  });

  test('a publish whose connection is undefined is refused, and not committed', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('a', { topic: 't' });
    await expect(store.publish('t', {}, { connection: undefined })).rejects.toMatchObject({
      code: 'INVALID_CONNECTION',
    });
    expect(await db.count('spool')).toBe(0);
  });
});

test('the last argument overrides no option', async () => {
  const { store, db, id } = await scene();
  const { connection, commit } = await db.begin();
  for (const [options, last, words] of [
    [{ for: '1d' }, { for: '1ms' }, 'Unknown field "for" in the last argument'],
    [{ connection: {} }, { connection }, 'Two connections'],
    [{ connection: undefined }, { connection }, 'Two connections'],
  ])
    await expect(async () => store.hold(id, 'audit', options, last)).rejects.toThrow(words);
  expect(await store.hold(id, 'audit', { connection }, { connection })).toBe(true);
  await commit();
});

test('an option that the others leave without effect is refused', async () => {
  const { store, db } = await scene();
  const before = await contentsOf(db);
  const { connection, commit } = await db.begin();
  await expect(async () => store.drop('a', { all: true, connection })).rejects.toThrow('without force');
  await commit();
  for (const call of [
    () => store.subscribe('b', { topic: 't', retry: { delay: '1h', maxDelay: '1m' } }),
    () => store.subscribe('b', { topic: 't', from: 'retained' }),
    () => store.purge({ maxLag: '1s' }),
    () => store.purge({ dryRun: true, rate: 5 }),
    () => store.startCollector({ maxLag: '1s', replicas: [] }),
    () => openStore(db.address, { connections: 4 }),
    () => store.startCollector({ schedule: '* * * * *', schedules: { rollup: '0 * * * *' } }),
  ])
    await expect(async () => call()).rejects.toThrow('has no effect');
  expect(await contentsOf(db)).toEqual(before);
});
