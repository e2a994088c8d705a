import { expect, test } from 'vitest';
import { kysely } from '../support/builders.js';
import { freshStore, sqlite } from '../support/engines.js';
import { makeGarbage } from '../support/garbage.js';

test('an address in the wrong place is quoted without its password', async () => {
  const { store } = await freshStore(sqlite);
  const address = 'mysql://app:se@cr:et@127.0.0.1:1/shop';
  for (const call of [() => store.purge({ replicas: address }), () => store.get(address)]) {
    await expect(call()).rejects.toThrow('"mysql://app@127.0.0.1:1/shop"');
  }
});

test('runJob has no dry run, and deletes nothing when asked for one', async () => {
  const { store, db } = await freshStore(sqlite);
  await store.subscribe('a', { topic: 't' });
  await makeGarbage(store, 1);
  await expect(store.runJob('purge', { dryRun: true })).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
  expect(await db.count('spool')).toBe(1);
});

test('a bare transaction in the place of { connection } is refused, not ignored', async () => {
  const { store, db } = await freshStore(sqlite);
  await store.subscribe('a', { topic: 't' });
  const { id } = await store.publish('t', { body: 'x' });
  const app = await kysely.open(db.address);
  await app.transaction(async (trx) => {
    for (const call of [
      () => store.subscribe('b', { topic: 't' }, trx),
      () => store.unsubscribe('a', { force: true }, trx),
      () => store.receive('a', {}, trx),
      () => store.nack([], {}, trx),
      () => store.resume({ all: true }, trx),
      () => store.discard({ all: true }, trx),
      () => store.drop('a', { all: true, force: true }, trx),
      () => store.topic('t', {}, trx),
      () => store.hold(id, 'audit', {}, trx),
    ]) {
      await expect(call()).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
    }
  });
});

test('an error in the place of { error } does not end a conversation as a success', async () => {
  const { broker } = (await freshStore(sqlite)).store;
  await broker.messageType('Order');
  await broker.contract('Ordering', { Order: 'initiator' });
  await broker.service('shop', { contracts: ['Ordering'] });
  const conversation = await broker.begin({ from: 'shop', to: 'shop', contract: 'Ordering' });
  for (const error of [new Error('out of stock'), 'out of stock'])
    await expect(broker.end(conversation, error)).rejects.toThrow('a plain object with any of: error');
  expect(await broker.conversations()).toMatchObject([{ state: 'open' }, { state: 'open' }]);
});

test('a logger that lacks a level is refused before the collector starts', async () => {
  const { store } = await freshStore(sqlite);
  for (const logger of [false, () => {}, { info() {} }])
    expect(() => store.startCollector({ logger })).toThrow('logger must be an object with the methods');
});

test('a wrong conversation handle is not called a message id', async () => {
  const { broker } = (await freshStore(sqlite)).store;
  for (const call of [() => broker.end('warehouse'), () => broker.send('warehouse', { type: 'Order' })])
    await expect(call()).rejects.toThrow(`"warehouse" is not a conversation's handle.`);
});

test('a refused property is named for what it is', async () => {
  const { store } = await freshStore(sqlite);
  for (const [value, words] of [
    [1042n, 'not the BigInt 1042.'],
    [new Date(), 'not a Date.'],
    [new Map(), 'not a Map.'],
  ])
    await expect(store.publish('t', { properties: { value } })).rejects.toThrow(words);
});

test('the holder of uploads, which the report names, says why it cannot be listed or dropped', async () => {
  const { store } = await freshStore(sqlite);
  const why = 'only uploads that are not finished';
  await expect(store.list({ holder: 'spoolgc:uploads' })).rejects.toThrow(why);
  await expect(store.drop('spoolgc:uploads', { all: true })).rejects.toThrow(why);
});
