// Compiled, and never run: a program that declares nothing.

import {
  type BatchHandler,
  type Delivery,
  type Handler,
  type NewMessage,
  openStore,
  type SubscribeOptions,
} from 'spoolgc';
import { createDelivery, createTestStore, drain, drainBatches } from 'spoolgc/testing';
import { is } from './same.js';

declare const [name, message, options, handler, batches]: [
  string,
  NewMessage,
  SubscribeOptions,
  Handler,
  BatchHandler,
];

const store = await openStore('shop.db');
await store.subscribe(name, options);
await store.publish(name, message);
await store.publishMany('orders', [message, { body: 'text' }, { json: [1] }]);
store.work(name, handler);
store.workBatch(name, batches);
const [delivery] = await store.receive('billing');
is<Delivery>()(delivery);
is<unknown>()(await delivery.json());
is<number>()(await delivery.json<number>());
// @ts-expect-error only a transactional handler has a connection
store.work('billing', (_, { connection }) => connection);
// @ts-expect-error an object is no body
await store.publish('orders', { body: { id: 1 } });

await using throwaway = await createTestStore();
is<Delivery[]>()((await drain(throwaway, name, handler)).acknowledged);
await drainBatches(store, name, batches, { size: 5 });
is<Delivery>()(await createDelivery('orders', message));
