import type { Connection } from '../db/connection.js';
import type { HandlerContext } from '../delivery/work.js';
import type { ConnectionOf, DeliveryOf, SubscriptionName } from './declarations.js';

/** A handler of a declared subscription. */
export type HandlerOf<D, Name extends SubscriptionName<D>> = (
  delivery: DeliveryOf<D, Name>,
  context: HandlerContext,
) => unknown;

export type TransactionalHandlerOf<
  D,
  Name extends SubscriptionName<D>,
  C extends Connection = ConnectionOf<D>,
> = (delivery: DeliveryOf<D, Name>, context: HandlerContext & { connection: C }) => unknown;

export type BatchHandlerOf<D, Name extends SubscriptionName<D>> = (
  deliveries: DeliveryOf<D, Name>[],
  context: HandlerContext,
) => unknown;

export type TransactionalBatchHandlerOf<
  D,
  Name extends SubscriptionName<D>,
  C extends Connection = ConnectionOf<D>,
> = (deliveries: DeliveryOf<D, Name>[], context: HandlerContext & { connection: C }) => unknown;
