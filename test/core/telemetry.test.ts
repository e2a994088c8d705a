import { context, propagation, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import { expect, onTestFinished, test } from 'vitest';
import { SILENT } from '../broker/support.js';
import { engines, freshStore, sqlite } from '../support/engines.js';

function startSdk() {
  const exporter = new InMemorySpanExporter();
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
  onTestFinished(() => {
    for (const api of [trace, context, propagation]) api.disable();
    delete globalThis[Symbol.for('opentelemetry.js.api.1')];
  });
  return (name: string) => exporter.getFinishedSpans().filter((span) => span.name === name);
}

async function shop(engine) {
  const { store, db } = await freshStore(engine);
  await store.subscribe('billing', { topic: 'orders', retry: { attempts: 1 } });
  return { store, db };
}

const idOf = (span) => span.spanContext().spanId;

test.each(engines)('$name: a trace goes from a request through the store to the handler', async (engine) => {
  const spans = startSdk();
  const { store, db } = await shop(engine);
  const { connection, commit } = await db.begin();
  const { id } = await trace
    .getTracer('shop')
    .startActiveSpan('request', (span) =>
      store.publish('orders', { body: 'a', properties: { n: 1 } }, { connection }).finally(() => span.end()),
    );
  await commit();
  const seen = [];
  (await db.open()).work(
    'billing',
    ({ properties }) => void seen.push(properties, idOf(trace.getActiveSpan())),
  );
  await expect.poll(() => spans('process orders')).toHaveLength(1);

  const [[request], [send], [handling]] = ['request', 'send orders', 'process orders'].map(spans);
  expect([send.parentSpanContext.spanId, handling.parentSpanContext.spanId]).toEqual(
    [request, send].map(idOf),
  );
  expect([send.kind, handling.kind, seen]).toEqual([
    SpanKind.PRODUCER,
    SpanKind.CONSUMER,
    [{ n: 1 }, idOf(handling)],
  ]);
  expect(handling.attributes).toEqual({
    'messaging.system': 'spoolgc',
    'messaging.operation.name': 'process',
    'messaging.operation.type': 'process',
    'messaging.destination.name': 'orders',
    'messaging.destination.subscription.name': 'billing',
    'messaging.message.id': id,
  });
});

test('a batch and a receive link to their sends, and failures are marked', async () => {
  const spans = startSdk();
  const { store } = await shop(sqlite);
  for (const body of ['a', 'b']) await store.publish('orders', { body });
  const sends = spans('send orders').map(idOf);
  await store.giveBack(await store.receive('billing', { max: 2 }));
  store.workBatch('billing', () => Promise.reject(new RangeError('No.'))).on('error', () => undefined);
  await expect.poll(() => spans('process orders')).toHaveLength(3);
  for (const [span] of [spans('receive orders'), spans('process orders')])
    expect(span.links.map((link) => link.context.spanId)).toEqual(sends);
  await expect(store.publish('nobody', {})).rejects.toThrow();
  expect([spans('process orders')[0], ...spans('send nobody')]).toMatchObject(
    ['RangeError', 'NO_SUBSCRIBERS'].map((type) => ({
      status: { code: SpanStatusCode.ERROR },
      attributes: { 'error.type': type },
    })),
  );
});

test('a message in memory carries its trace', async () => {
  const spans = startSdk();
  const { store } = await shop(sqlite);
  store.work('billing', () => undefined);
  await expect
    .poll(async () => (await store.publish('orders', { reliability: 'express' })).stored)
    .toBe(false);
  await expect
    .poll(() => spans('process orders').map((span) => span.parentSpanContext.spanId))
    .toContain(idOf(spans('send orders').at(-1)));
});

test('without an SDK nothing is stored, but the HTTP API passes a trace and a priority on', async () => {
  const { store } = await shop(sqlite);
  await store.publish('orders', { body: 'untraced' });
  const token = 'a-token-that-is-long-enough';
  const url = await store.startCollector({ logger: SILENT }).listen(0, { apiTokens: [{ token }] });
  const post = (path, body, headers) =>
    fetch(`${url}v1/${path}`, {
      method: 'POST',
      body,
      headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json', ...headers },
    }).then((reply) => reply.json());
  const traceparent = '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01';
  await post('topics/orders/messages', '1', { traceparent, tracestate: 'a=b', 'spoolgc-priority': '7' });
  await post('topics/orders/batch', '{"messages": [{"priority": 3}]}', { traceparent });
  await post('topics/orders/messages', '2', { traceparent: 'garbled' });
  const { deliveries } = await post('subscriptions/billing/receive', '{"max": 4}');
  expect(deliveries.map(({ traceContext, priority }) => [traceContext, priority])).toEqual([
    [{ traceparent, tracestate: 'a=b' }, 7],
    [{ traceparent }, 3],
    [undefined, undefined],
    [undefined, undefined],
  ]);
});
