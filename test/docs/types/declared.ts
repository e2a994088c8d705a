// Compiled, and never run. Each line below an expected error must fail.

import { type DeliveryOf, type Handler, type HandlerOf, openStore, type Store } from 'spoolgc';
import { createDelivery, createTestStore, drain, drainBatches } from 'spoolgc/testing';
import { is } from './same.js';

interface Order {
  id: number;
  note?: string;
}
interface Routing {
  region: 'eu' | 'us';
}
interface Topics {
  orders: { json: Order; properties: Routing };
  'doc.created': { json: { title: string }; properties: { author?: string } };
  'doc.deleted': { json: number };
  scans: object;
}
interface Shop {
  topics: Topics;
  subscriptions: { billing: 'orders'; index: 'doc.*'; audit: 'orders' | 'scans' };
}

const store = await openStore<Shop>('shop.db');
const order = { json: { id: 1 }, properties: { region: 'eu' } } as const;

await store.publish('orders', { ...order, delay: '1s' });
await store.publish('doc.created', { json: { title: 'a' } });
await store.publish('scans', { body: new Uint8Array(), properties: { any: 1 } });
await store.publishMany('doc.deleted', [{ json: 1 }, { json: 2 }]);
// @ts-expect-error no such topic
await store.publish('ordres', order);
// @ts-expect-error the wrong payload
await store.publish('orders', { ...order, json: { id: '1' } });
// @ts-expect-error a misspelt field
await store.publish('orders', { ...order, json: { id: 1, nte: '' } });
// @ts-expect-error another topic's payload
await store.publish('doc.created', { json: 1 });
// @ts-expect-error a body would escape the check
await store.publish('doc.deleted', { body: '1' });
// @ts-expect-error the properties are required
await store.publish('orders', { json: order.json });
// @ts-expect-error no such region
await store.publish('orders', { ...order, properties: { region: 'moon' } });
// @ts-expect-error one of many is wrong
await store.publishMany('doc.deleted', [{ json: 1 }, { json: '2' }]);
declare const either: 'doc.created' | 'doc.deleted';
// @ts-expect-error it suits only one of the two
await store.publish(either, { json: 1 });

await store.subscribe('index', { topic: 'doc.*' });
await store.subscribe('audit', { topic: ['orders', 'scans'], lease: '1m' });
// @ts-expect-error not the topic that was declared
await store.subscribe('billing', { topic: 'scans' });
// @ts-expect-error no such subscription
store.work('biling', () => {});

store.work('billing', async (delivery) => {
  is<Order>()(await delivery.json());
  is<'eu' | 'us'>()(delivery.properties.region);
  // @ts-expect-error the wanted type does not change the declared one
  const text: string = await delivery.json();
  await store.ack(delivery);
  return text;
});
store.work(
  'index',
  async (delivery, { connection }) => {
    is<{ title: string } | number>()(await delivery.json());
    if (delivery.topic === 'doc.deleted') is<number>()(await delivery.json());
    // @ts-expect-error the pattern does not cover it
    if (delivery.topic === 'orders') return;
    await store.publish('orders', order, { connection });
  },
  { transactional: true },
);
store.workBatch('billing', async ([first]) => is<Order>()(await first.json()));
store.workBatch('billing', async ([first]) => is<Order>()(await first.json()), { transactional: true });
for (const delivery of await store.receive('audit'))
  if (delivery.topic === 'orders') is<Order>()(await delivery.json());
  else is<unknown>()(await delivery.json());

declare const [bill, general]: [HandlerOf<Shop, 'billing'>, Handler];
store.work('billing', bill);
store.work('billing', general);
// @ts-expect-error another subscription's handler
store.work('index', bill);
export const plain: Store = store;

// @ts-expect-error a subscription to no declared topic
await openStore<{ topics: Topics; subscriptions: { billing: 'ordres' } }>('shop.db');
// @ts-expect-error a payload belongs under `json`
await openStore<{ topics: { orders: Order } }>('shop.db');

const onlyTopics = await openStore<{ topics: Topics }>('shop.db');
await onlyTopics.subscribe('any name', { topic: 'doc.*' });
onlyTopics.work('any name', async (delivery) => {
  if (delivery.topic === 'orders') is<Order>()(await delivery.json());
});

await using throwaway = await createTestStore<Shop>();
is<DeliveryOf<Shop, 'billing'>[]>()((await drain(throwaway, 'billing', bill)).acknowledged);
await drain(
  throwaway,
  'billing',
  async (delivery, { connection }) => connection.query('', [(await delivery.json()).id]),
  { transactional: true },
);
await drainBatches(throwaway, 'billing', async ([first]) => is<Order>()(await first.json()));
// @ts-expect-error another subscription's handler
await drain(throwaway, 'index', bill);
await bill(await createDelivery<Shop, 'orders'>('orders', order), { signal: new AbortController().signal });
// @ts-expect-error the wrong payload
await createDelivery<Shop, 'orders'>('orders', { ...order, json: 1 });

const tenants = await openStore<{ topics: Topics; subscriptions: { [name: `tenant-${string}`]: 'orders' } }>(
  'shop.db',
);
tenants.work(`tenant-${process.pid}`, async (delivery) => is<Order>()(await delivery.json()));
// @ts-expect-error so that `is` is seen to fail
tenants.work('tenant-7', async (delivery) => is<unknown>()(await delivery.json()));
