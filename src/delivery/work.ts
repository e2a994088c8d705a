import { checkCount, checkFields, checkFlag, checkName, invalid, optional } from '../core/arguments.js';
import { LONGEST_TIMER, SECOND } from '../core/time.js';
import { type Duration, parseDuration } from '../core/units.js';
import type { Connection } from '../db/connection.js';
import type { Context } from '../store/context.js';
import { acknowledge, markDone } from './acknowledge.js';
import type { Delivery } from './delivery.js';
import { type HandlerCalls, plainCalls, transactionalCalls } from './handler-calls.js';
import { DEFAULT_POLL_INTERVAL, Poller } from './poller.js';
import { type Source, storedSource } from './source.js';
import { Worker, type WorkerPlan } from './worker.js';

export interface WorkOptions {
  /** Handlers that run at once. 1 by default, and always for transactional handlers on SQLite. */
  concurrency?: number;
  /** Give each handler a transaction, which commits together with the acknowledgement. */
  transactional?: boolean;
  /** In place of the subscription's lease. It is renewed while the handler runs. */
  lease?: Duration;
  /** The longest wait between two looks at an idle subscription. 40 ms by default. All the workers of a store share one look. */
  pollInterval?: Duration;
  /** How long `stop` waits for running handlers. 15 s by default. */
  stopTimeout?: Duration;
}

export interface HandlerContext {
  /** Aborts when the lease is lost, or the worker has stopped waiting. The attempt has then failed. */
  signal: AbortSignal;
}

/** Returning acknowledges the delivery, and throwing fails the attempt. */
export type Handler = (delivery: Delivery, context: HandlerContext) => unknown;

/** `C` is the driver's type: a pg `Client`, a mysql2/promise `Connection`, or a better-sqlite3 `Database`. */
export type TransactionalHandler<C extends Connection = Connection> = (
  delivery: Delivery,
  context: HandlerContext & { connection: C },
) => unknown;

/** What the package's own code may ask of a worker, beyond its public options. */
export interface Extras {
  /** Of an activation. */
  readonly maxReaders?: number;
  /** For a transactional worker: each handler gets a session as good as new. */
  readonly needsCleanSession?: boolean;
  /** Adds to what the database has. Not for a transactional worker. */
  readonly extend?: (stored: Source) => Source;
  /** Stands between any kind of worker and its source. */
  readonly wrap?: (source: Source) => Source;
}

export const MOST_CONCURRENCY = 10_000;

type Attempts = Pick<WorkerPlan, 'attempt' | 'concurrency' | 'hurry'>;

export const WORK_FIELDS = ['concurrency', 'transactional', 'lease', 'pollInterval', 'stopTimeout'] as const;

function singleAttempts(
  store: Context,
  handler: Handler | TransactionalHandler,
  calls: HandlerCalls,
): Attempts {
  return {
    concurrency: calls.concurrency,
    attempt: (delivery, aborter, begun) =>
      calls.run({
        deliveries: [delivery],
        aborter,
        begun,
        handle: (context) => (handler as Handler)(delivery, context),
        acknowledgement: () => ({
          conclusion: markDone(delivery.lease),
          finish: (connection) => acknowledge(store, delivery, { connection }),
        }),
      }),
  };
}

export function work(
  store: Context,
  name: string,
  handler: Handler | TransactionalHandler,
  options: WorkOptions,
  extras: Extras = {},
): Worker {
  checkHandler(handler);
  checkFields(options, 'The options', WORK_FIELDS);
  return startWorker(store, name, options, extras, (calls) => singleAttempts(store, handler, calls));
}

export function checkHandler(handler: unknown): void {
  if (typeof handler !== 'function') throw invalid('The handler', handler, 'a function');
}

/** @internal */
export function startWorker(
  store: Context,
  name: string,
  options: WorkOptions,
  { maxReaders, needsCleanSession, extend, wrap = (source) => source }: Extras,
  attemptsFor: (calls: HandlerCalls) => Attempts,
): Worker {
  const subscription = checkName(name, "The subscription's name");
  const concurrency = checkCount(options.concurrency ?? 1, 'concurrency', MOST_CONCURRENCY);
  const isTransactional = checkFlag(options.transactional, 'transactional');
  const stored = storedSource(
    store,
    subscription,
    optional(options.lease, 'lease', parseDuration),
    maxReaders,
  );
  const pollInterval = Math.min(
    LONGEST_TIMER,
    parseDuration(options.pollInterval ?? DEFAULT_POLL_INTERVAL, 'pollInterval'),
  );
  const stopTimeout = Math.min(
    LONGEST_TIMER,
    parseDuration(options.stopTimeout ?? 15 * SECOND, 'stopTimeout', 0),
  );

  return store.adopt(() => {
    const calls = isTransactional
      ? transactionalCalls(store, concurrency, needsCleanSession)
      : plainCalls(concurrency);
    const attempts = attemptsFor(calls);
    const worker: Worker = new Worker({
      ...attempts,
      renewsLeases: calls.renewsLeases,
      subscription,
      source: wrap(extend && !isTransactional ? extend(stored) : stored),
      looksAhead: !attempts.hurry,
      awaitWork: (after, wake) =>
        Poller.of(store).awaitWork({ subscription, interval: pollInterval, after, wake }),
      stopTimeout,
      cleanUp: () => calls.close().finally(() => store.forget(worker)),
    });
    return worker;
  });
}
