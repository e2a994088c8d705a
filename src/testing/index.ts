// What `spoolgc/testing` exports.

import { guarded } from '../core/public-methods.js';
import * as deliveries from './delivery.js';
import * as draining from './drain.js';
import * as stores from './test-store.js';

/** A real store in a place of its own, which is removed when the store is closed or the process ends. */
export const createTestStore = guarded('createTestStore', stores.createTestStore, 1);

/** A delivery of a message, to call a handler with. It needs no store. */
export const createDelivery = guarded('createDelivery', deliveries.createDelivery, 3);

/** Runs a handler until the subscription is empty, without waiting for delays, backoff, leases or limits. */
export const drain = guarded('drain', draining.drain, 4);

/** The same for a handler of `workBatch`. */
export const drainBatches = guarded('drainBatches', draining.drainBatches, 4);

export type { DeliveryOptions } from './delivery.js';
export type { DrainBatchesOptions, DrainOptions, DrainResult } from './drain.js';
export type { TestStore, TestStoreOptions } from './test-store.js';
