import type { Run } from '../batch/run.js';
import { onIndex } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readBacklog } from '../store/backlog.js';
import { readSubscriptions } from '../store/holder-lists.js';
import { lockFreeReferences } from '../store/reference-locks.js';
import {
  BLOCKS_QUEUE,
  isReleased,
  messageIds,
  type Reference,
  releaseReferences,
} from '../store/references.js';
import { RELEASE_PAGE, releaseStretches } from './release.js';

// An acknowledgement only marks its reference. Here the marked ones are deleted, many with one row in the log.

function hasMarked(only: Sql): Sql {
  return sql`(SELECT r.holder_id FROM ${onIndex('spoolgc_refs', 'spoolgc_refs_by_holder', 'r')}
    WHERE r.holder_id = h.id AND r.state = 'held' AND ${only} LIMIT 1) IS NOT NULL`;
}

/** A condition on a subscription `h`: a message waits behind one that has been acknowledged. */
export const HAS_BLOCKED_QUEUE = hasMarked(sql`r.available_at = ${BLOCKS_QUEUE}`);

/** Passes on the ordering keys of acknowledged deliveries. Returns those deliveries, up to `RELEASE_PAGE`. */
export function* unblockQueues(tx: Transaction, holderId: number): Steps<Reference[]> {
  const only = sql`t.available_at = ${BLOCKS_QUEUE}`;
  const marked = yield* readBacklog(tx, { holderId, state: 'held', only, limit: RELEASE_PAGE });
  const locked = yield* lockFreeReferences(tx, holderId, messageIds(marked));
  const released = locked.filter(isReleased);
  yield* releaseReferences(tx, released, 'acknowledged');
  return released;
}

/** The subscriptions that have marked references. */
export function* readAcknowledging(tx: Transaction): Steps<number[]> {
  return (yield* readSubscriptions(tx, hasMarked(sql`1 = 1`))).map(({ id }) => id);
}

/** Of these subscriptions, or of all. Says how many there were. */
export async function releaseAcknowledged(run: Run, among?: readonly number[]): Promise<number> {
  const holderIds = among ?? (await run.db.read(readAcknowledging));
  if (holderIds.length === 0) return 0;
  const stretches = holderIds.map((holderId) => ({ holderId, state: 'held' as const }));
  return (
    await releaseStretches(run, stretches, {
      rowsAre: 'acknowledged deliveries',
      applies: isReleased,
      ending: 'acknowledged',
    })
  ).messages;
}
