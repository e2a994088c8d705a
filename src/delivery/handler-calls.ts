import type { Connection } from '../db/connection.js';
import { type HandlerAttempt, throwIfAborted } from '../db/handler-transactions.js';
import type { Context } from '../store/context.js';
import type { Aborter } from './aborter.js';
import type { Delivery } from './delivery.js';
import { inProcessSpan } from './spans.js';

/** One call of a handler, with one delivery or with a batch. */
interface HandlerCall {
  readonly deliveries: readonly Delivery[];
  readonly aborter: Aborter;
  /** Called just before the handler. */
  readonly begun: () => void;
  readonly handle: (context: { signal: AbortSignal; connection?: Connection }) => unknown;
  /** How the handler's transaction, if it has one, acknowledges the deliveries. */
  readonly acknowledgement: () => Pick<HandlerAttempt, 'conclusion' | 'finish'>;
}

/** How a worker calls its handler. */
export interface HandlerCalls {
  /** How many calls may run at once. */
  readonly concurrency: number;
  /** False where no other consumer can take a delivery while its handler runs. */
  readonly renewsLeases: boolean;
  /** Says whether the call has acknowledged its deliveries itself. */
  run(call: HandlerCall): Promise<boolean>;
  close(): Promise<void>;
}

function callHandler(
  { deliveries, aborter, begun, handle }: HandlerCall,
  connection?: Connection,
): Promise<void> {
  begun();
  return aborter.runHandler((context) =>
    inProcessSpan(deliveries, () => handle(connection ? Object.assign(context, { connection }) : context)),
  );
}

export function plainCalls(concurrency: number): HandlerCalls {
  return {
    concurrency,
    renewsLeases: true,
    async run(call) {
      await callHandler(call);
      return false;
    },
    close: () => Promise.resolve(),
  };
}

export function transactionalCalls(
  { db, bookkeeping }: Context,
  wanted: number,
  needsCleanSession = false,
): HandlerCalls {
  // On SQLite the handler has the only write lock, so nobody else can run, renew or take anything.
  const isAlone = db.engine.hasOneWriter;
  const concurrency = isAlone ? 1 : wanted;
  const transactions = db.handlerTransactions(concurrency);
  return {
    concurrency,
    renewsLeases: !isAlone,
    async run(call) {
      await transactions.run({
        abandon: call.aborter,
        needsCleanSession,
        async use(connection) {
          throwIfAborted(call.aborter);
          await callHandler(call, connection);
        },
        ...call.acknowledgement(),
      });
      // The conclusion of a lone delivery only marks it.
      const [lone] = call.deliveries.length === 1 ? call.deliveries : [];
      if (lone) bookkeeping.expectReleases(lone.lease.holderId);
      return true;
    },
    close: () => transactions.close(),
  };
}
