import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readBacklog, visitBacklog } from '../store/backlog.js';
import { readClock } from '../store/clock.js';
import { subscriptionNamed } from '../store/holders.js';
import { BLOCKED } from '../store/ordering/queues.js';
import { messageIds, type Reference, updateReferences } from '../store/references.js';

/** What waits for a subscription, less what is suspended. */
export function* readWaiting(tx: Transaction, holderId: number): Steps<Reference[]> {
  const waiting: Reference[] = [];
  for (const state of [BLOCKED, 'queued'] as const)
    yield* visitBacklog(tx, { holderId, state }, function* (page) {
      waiting.push(...page);
    });
  return waiting;
}

/**
 * The clock is the database's, so time passes for a subscription by moving all its times back. They move by the same
 * amount, which keeps their order. Says whether any delivery is due afterwards.
 */
export function* skipToNextDue(tx: Transaction, subscription: string): Steps<boolean> {
  const { id: holderId, paused } = yield* subscriptionNamed(tx, subscription);
  const [next] = yield* readBacklog(tx, { holderId, state: 'queued', limit: 1 });
  if (paused || !next) return false;
  const gap = next.available_at - (yield* readClock(tx));
  if (gap > 0) {
    const ids = messageIds(yield* readWaiting(tx, holderId));
    yield* updateReferences(tx, holderId, ids, sql`available_at = available_at - ${gap}`);
  }
  return true;
}
