import { checkCount, checkFields } from '../core/arguments.js';
import { LIMITS } from '../core/limits.js';
import { LONGEST_TIMER } from '../core/time.js';
import { type Duration, parseDuration } from '../core/units.js';
import type { Connection } from '../db/connection.js';
import { sql } from '../db/sql.js';
import { Context } from '../store/context.js';
import { acknowledge, leaseLost } from './acknowledge.js';
import { Batcher, type RunBatch } from './batcher.js';
import { Delivery } from './delivery.js';
import type { HandlerCalls } from './handler-calls.js';
import {
  checkHandler,
  type Extras,
  type HandlerContext,
  MOST_CONCURRENCY,
  startWorker,
  WORK_FIELDS,
  type WorkOptions,
} from './work.js';
import { Worker } from './worker.js';

export interface WorkBatchOptions extends WorkOptions {
  /** The most deliveries in a batch. 100 by default. */
  size?: number;
  /** How long a batch that is not full waits for more. By default it takes what is ready, and does not wait. */
  wait?: Duration;
}

/** Returning acknowledges all the deliveries. If it throws, it is called again with each half of them. */
export type BatchHandler = (deliveries: Delivery[], context: HandlerContext) => unknown;

export type TransactionalBatchHandler<C extends Connection = Connection> = (
  deliveries: Delivery[],
  context: HandlerContext & { connection: C },
) => unknown;

const DEFAULT_SIZE = 100;

/** A batch is acknowledged all or none, which takes more than the one statement of a lone delivery. */
const NO_CONCLUSION = sql`UPDATE spoolgc_refs SET attempts = 0 WHERE 1 = 0`;

function batchRunner(store: Context, handler: BatchHandler, calls: HandlerCalls): RunBatch {
  // A commit that seemed to fail may have happened. `acknowledge` would then take the halves for harmless repeats.
  const mayBeCommitted = new WeakSet<Delivery>();
  async function finish(deliveries: Delivery[], connection: Connection): Promise<void> {
    const { acknowledged } = await acknowledge(store, deliveries, { connection });
    if (acknowledged < deliveries.length && deliveries.some((delivery) => mayBeCommitted.has(delivery)))
      throw leaseLost(
        deliveries.map(({ lease }) => lease),
        'An earlier call was committed, so this one is rolled back.',
      );
    for (const delivery of deliveries) mayBeCommitted.add(delivery);
  }
  return (deliveries, aborter, begun) =>
    calls.run({
      deliveries,
      aborter,
      begun,
      handle: (context) => handler([...deliveries], context),
      acknowledgement: () => ({
        conclusion: NO_CONCLUSION,
        finish: (connection) => finish(deliveries, connection),
      }),
    });
}

export function workBatch(
  store: Context,
  name: string,
  handler: BatchHandler | TransactionalBatchHandler,
  options: WorkBatchOptions,
  extras: Extras = {},
): Worker {
  checkHandler(handler);
  checkFields(options, 'The options', ['size', 'wait', ...WORK_FIELDS]);
  const size = checkCount(options.size ?? DEFAULT_SIZE, 'size', MOST_CONCURRENCY);
  const wait = Math.min(LONGEST_TIMER, parseDuration(options.wait ?? 0, 'wait', 0));
  return startWorker(store, name, options, extras, (calls) => {
    const { concurrency, renewsLeases } = calls;
    checkCount(size * concurrency, 'size times concurrency', LIMITS.deliveriesPerReceive);
    const batcher = new Batcher(
      { size, wait, concurrency, renewsLeases },
      batchRunner(store, handler as BatchHandler, calls),
    );
    return {
      concurrency: size * concurrency,
      attempt: (delivery, aborter, begun) =>
        new Promise((resolve, reject) => batcher.add({ delivery, aborter, begun, resolve, reject })),
      hurry: () => batcher.hurry(),
    };
  });
}
