import { hasExpired } from '../collector/expiry.js';
import { checkCount, checkFields, checkName, optional } from '../core/arguments.js';
import { hasCode } from '../core/errors.js';
import { LIMITS } from '../core/limits.js';
import { type Duration, parseDuration } from '../core/units.js';
import { atOnce } from '../db/at-once.js';
import type { WriteOptions } from '../db/connection.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readBacklog } from '../store/backlog.js';
import type { Context } from '../store/context.js';
import { claim, type Request } from './claim.js';
import type { Delivery } from './delivery.js';
import { dueOf, readQueue } from './queue.js';

export interface ClaimOptions extends WriteOptions {
  /** The most deliveries to return. 1 by default. */
  max?: number;
  /** How long they are kept from other consumers. By default the subscription's lease. */
  lease?: Duration;
}

/** Clears the way for a claim in a caller's transaction, which can itself write nothing but the leases. */
async function tend(store: Context, request: Request): Promise<void> {
  function* look(tx: Transaction): Steps<{ replaying: boolean; needsTending: boolean }> {
    const { id, now, replaying, has_wakes, is_held_up } = yield* readQueue(tx, request.subscription);
    const first = yield* readBacklog(tx, { ...dueOf(id, now), limit: request.max });
    const hasExpiredOnes = first.some((reference) => hasExpired(reference, now));
    return { replaying, needsTending: has_wakes === true || is_held_up === true || hasExpiredOnes };
  }
  const clear = (tx: Transaction) => claim(store, tx, { ...request, onlyTends: true });
  await store.bookkeeping.catchUp();
  try {
    let queue = await store.db.read(look);
    if (queue.replaying) queue = await store.bookkeeping.awaitReplays().then(() => store.db.read(look));
    while (queue.needsTending && (await store.db.transaction(clear)).more) queue = await store.db.read(look);
  } catch (error) {
    // The caller's transaction may have made it.
    if (!hasCode(error, 'UNKNOWN_SUBSCRIPTION')) throw error;
  }
}

export function requestOf(subscription: string, options: ClaimOptions): Request {
  checkFields(options as Record<string, unknown>, 'The options', [
    'max',
    'lease',
    'wait',
    'signal',
    'connection',
  ]);
  return {
    subscription: checkName(subscription, "The subscription's name"),
    max: checkCount(options.max ?? 1, 'max', LIMITS.deliveriesPerReceive),
    lease: optional(options.lease, 'lease', parseDuration),
  };
}

export const receive = atOnce(function* (
  store: Context,
  subscription: string,
  options: ClaimOptions,
): Steps<Delivery[]> {
  const request = requestOf(subscription, options);
  const plan = { first: () => tend(store, request) };
  for (let mustYield = options.connection === undefined; ; mustYield = false) {
    // Handed out only once the claim has committed: on Galera another node may have claimed the same rows.
    const { deliveries, more, hasArrivals, isReplaying } = yield* awaited(
      store.write(
        options,
        (tx) => claim(store, tx, { ...request, mustYield, isCallers: options.connection !== undefined }),
        plan,
      ),
    );
    if (!mustYield || !hasArrivals) {
      if (deliveries.length > 0 || !more) return deliveries;
      continue;
    }
    yield* awaited(store.bookkeeping.catchUp());
    if (isReplaying) yield* awaited(store.bookkeeping.awaitReplays());
  }
});
