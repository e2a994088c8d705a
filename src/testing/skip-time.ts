import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { type Grant, readGrants, writeGrants } from '../delivery/limits/rate.js';
import { readBacklog, visitBacklog } from '../store/backlog.js';
import { subscriptionNamed } from '../store/holders.js';
import { BLOCKED } from '../store/ordering/queues.js';
import { rescheduleUrgent } from '../store/priorities.js';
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

/** The clock is the database's, so time passes for a subscription by moving all its times back, which keeps their order. */
function* moveBack(tx: Transaction, holderId: number, grants: readonly Grant[], gap: number): Steps<void> {
  const waiting = yield* readWaiting(tx, holderId);
  yield* updateReferences(tx, holderId, messageIds(waiting), sql`available_at = available_at - ${gap}`);
  const queued = waiting.filter(({ state }) => state === 'queued');
  yield* rescheduleUrgent(tx, queued, sql`due_at - ${gap}`);
  if (grants.length === 0) return;
  const moved = grants.map(([endsAt, deliveries]): Grant => [endsAt - gap, deliveries]);
  yield* writeGrants(tx, holderId, moved);
}

/**
 * After a look that brought nothing: skips to the next end of a delay, a backoff, a lease or a rate's grant.
 * A delivery that is due may have become so since that look, and so counts as held back only after a second one.
 */
export function* skipWait(
  tx: Transaction,
  subscription: string,
  isSecondLook: boolean,
): Steps<'skipped' | 'look again' | 'nothing to wait for'> {
  const { id: holderId, paused } = yield* subscriptionNamed(tx, subscription);
  const queue = { holderId, state: 'queued', limit: 1 } as const;
  const [first] = yield* readBacklog(tx, queue);
  if (paused || !first) return 'nothing to wait for';
  const { grants, now } = yield* readGrants(tx, holderId);
  if (first.available_at <= now && !isSecondLook) return 'look again';
  const [next] = yield* readBacklog(tx, { ...queue, only: sql`t.available_at > ${now}` });
  const grantEnds = grants.map(([endsAt]) => endsAt);
  const until = Math.min(next?.available_at ?? Infinity, ...grantEnds);
  if (until === Infinity) return 'look again';
  yield* moveBack(tx, holderId, grants, until - now);
  return 'skipped';
}
