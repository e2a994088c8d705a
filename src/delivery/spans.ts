import { inSpan, type MessagingSpan, telemetry } from '../core/telemetry.js';
import { Delivery } from './delivery.js';

function about(deliveries: readonly Delivery[]): Omit<MessagingSpan, 'operation'> {
  const [{ topic, subscription }] = deliveries as [Delivery];
  return {
    topic: deliveries.every((one) => one.topic === topic) ? topic : undefined,
    subscription,
    messages: deliveries,
  };
}

export function inProcessSpan(deliveries: readonly Delivery[], handle: () => unknown): unknown {
  const api = telemetry();
  // A handler may return any thenable, such as a query builder.
  return api
    ? inSpan(api, { operation: 'process', ...about(deliveries) }, async () => await handle())
    : handle();
}

/** A receive that finds nothing makes no span, or an idle consumer would fill the traces. */
export function inReceiveSpan(receive: () => Promise<Delivery[]>): Promise<Delivery[]> {
  const api = telemetry();
  if (!api) return receive();
  const startTime = Date.now();
  return receive().then((deliveries) =>
    deliveries.length > 0
      ? inSpan(api, { operation: 'receive', ...about(deliveries), startTime }, () => deliveries)
      : deliveries,
  );
}
