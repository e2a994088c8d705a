import { chunked } from '../core/collections.js';
import { isoTime, MINUTE } from '../core/time.js';
import * as column from '../db/columns.js';
import { onIndex, onPrimaryKey } from '../db/dialect.js';
import { list, sql, type Sql } from '../db/sql.js';
import { breathe, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { backlogQuery } from '../store/backlog.js';
import type { Holder } from '../store/holders.js';
import { BLOCKED } from '../store/ordering/queues.js';
import type { ReferenceState } from '../store/references.js';
import { StatusEntry } from '../store/status.js';
import type { UsageSums } from '../store/usage.js';

// Whether each subscription's consumers are at work, from a few steps in an index. Nothing here is sampled.

/** Longer than a deploy or a restart takes. */
export const STOPPED_AFTER = 15 * MINUTE;
/** MariaDB makes a table of a list of 1,000 values. */
const SUBSCRIPTIONS_PER_READ = 900;
const LEASE_LOOKS_PER_READ = 100;
/** Leases share their stretch of the index with delayed deliveries, of which there can be any number. */
const MOST_SEARCHED_FOR_A_LEASE = 5_000;

/** Left by the migration in a store that had subscriptions. Their earlier acknowledgements were not recorded. */
const UPGRADED = new StatusEntry<object>('upgraded');

export interface Activity {
  /** When it last acknowledged a stored message. Undefined if no acknowledgement is on record. */
  lastAcknowledgedAt?: string | undefined;
  /** Since when the delivery that is next in line has been due. Undefined if none is. */
  waitingSince?: string | undefined;
  /** Set if it has work and has stopped taking it: since when. Never while it is paused. */
  stoppedSince?: string | undefined;
}

/** A value of the first reference `r` that the subscription `h` has in a state. */
function ofFirst(state: ReferenceState, value: Sql, only = sql`1 = 1`): Sql {
  return sql`(SELECT ${value} FROM ${onIndex('spoolgc_refs', 'spoolgc_refs_by_holder', 'r')}
    WHERE r.holder_id = h.id AND r.state = ${state} AND ${only} ORDER BY r.holder_id, r.state, r.available_at LIMIT 1)`;
}

/** A retained message is due from its publication, but has waited only since the subscription got it. */
const DUE_AT = sql`CASE WHEN r.created_at > r.available_at THEN r.created_at ELSE r.available_at END`;

/** Ordering queues get their heads from a receive or the daemon. Until one comes, all their deliveries are blocked. */
const NEXT_DUE_AT = sql`COALESCE(${ofFirst('queued', DUE_AT)},
  CASE WHEN ${ofFirst('suspended', sql`1`)} IS NULL THEN ${ofFirst(BLOCKED, DUE_AT)} END)`;

function* readLeasing(tx: Transaction, holderIds: readonly number[], now: number): Steps<Set<number>> {
  const leasing = new Set<number>();
  const range = {
    state: 'queued',
    only: sql`t.available_at > ${now}`,
    limit: MOST_SEARCHED_FOR_A_LEASE,
  } as const;
  for (const batch of chunked(holderIds, LEASE_LOOKS_PER_READ)) {
    const looks = batch.map(
      (holderId) => sql`SELECT (SELECT c.holder_id
        FROM (SELECT t.holder_id, t.lease_token ${backlogQuery({ holderId, ...range })}) c
        WHERE c.lease_token <> 0 LIMIT 1) AS id`,
    );
    for (const { id } of yield* tx.rows({ id: column.optionalInt }, list(looks, ' UNION ALL ')))
      if (id !== undefined) leasing.add(id);
    yield* breathe();
  }
  return leasing;
}

/** By the subscription's id. `usage` must have been read in the same snapshot. */
export function* readActivity(
  tx: Transaction,
  subscriptions: readonly Holder[],
  usage: UsageSums,
  now: number,
): Steps<Map<number, Activity>> {
  const upgradedAt = (yield* UPGRADED.read(tx))?.at ?? 0;
  const delivering = new Set(
    subscriptions.filter((one) => !one.paused && !one.replaying).map(({ id }) => id),
  );
  const activity = new Map<number, Activity>();
  const quiet = new Map<number, number>();
  for (const batch of chunked(subscriptions, SUBSCRIPTIONS_PER_READ)) {
    const rows = yield* tx.rows(
      { id: column.int, due_at: column.optionalInt, folded: column.optionalInt, marked: column.optionalInt },
      sql`SELECT h.id, ${NEXT_DUE_AT} AS due_at, ${ofFirst('held', sql`1`, sql`r.size >= 0`)} AS marked,
            (SELECT a.acknowledged_at FROM ${onPrimaryKey('spoolgc_activity', 'a')} WHERE a.holder_id = h.id) AS folded
          FROM ${onPrimaryKey('spoolgc_holders', 'h')} WHERE h.id IN (${list(batch.map(({ id }) => id))})`,
    );
    for (const { id, due_at: dueAt = Infinity, folded = 0, marked } of rows) {
      // A mark has no time. It gets that of its bookkeeping, which is due now.
      const acknowledgedAt = marked ? now : Math.max(folded, usage.acknowledgedAt.get(id) ?? 0);
      activity.set(id, {
        lastAcknowledgedAt: acknowledgedAt > 0 ? isoTime(acknowledgedAt) : undefined,
        waitingSince: dueAt <= now ? isoTime(dueAt) : undefined,
      });
      const since = Math.max(dueAt, acknowledgedAt, upgradedAt);
      if (delivering.has(id) && now - since >= STOPPED_AFTER) quiet.set(id, since);
    }
    yield* breathe();
  }
  // A slow handler acknowledges nothing for long, but keeps its lease.
  const leasing = yield* readLeasing(tx, [...quiet.keys()], now);
  for (const [id, since] of quiet)
    if (!leasing.has(id)) activity.set(id, { ...activity.get(id), stoppedSince: isoTime(since) });
  return activity;
}
