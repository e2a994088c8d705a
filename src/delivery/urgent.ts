import { groupBy } from '../core/collections.js';
import { type Id, idBytes } from '../core/ids.js';
import * as column from '../db/columns.js';
import { sortsAfter } from '../db/dialect.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import { list, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import {
  dueTimeOf,
  HIGHEST_PRIORITY,
  PRIORITIES_BY_DUE,
  removePriorities,
  rescheduleUrgent,
} from '../store/priorities.js';
import { lockFreeReferences } from '../store/reference-locks.js';
import { messageIds, type Reference, referencesOf } from '../store/references.js';

/** A condition on a subscription `h`: one of its deliveries has a priority. */
export const HAS_URGENT = sql`(SELECT p.holder_id FROM ${PRIORITIES_BY_DUE} WHERE p.holder_id = h.id LIMIT 1) IS NOT NULL`;

const PLACE = { message_id: column.id, due_at: column.int };

function dueWith(holderId: number, priority: number, now: number): Sql {
  return sql`FROM ${PRIORITIES_BY_DUE} WHERE p.holder_id = ${holderId} AND p.priority = ${priority} AND p.due_at <= ${now}`;
}

/** The priorities of which something looks due, the highest first. */
function* readDuePriorities(tx: Transaction, holderId: number, now: number): Steps<number[]> {
  const firsts = Array.from(
    { length: HIGHEST_PRIORITY },
    (_, below) =>
      sql`SELECT priority FROM (SELECT p.priority ${dueWith(holderId, below + 1, now)} LIMIT 1) f`,
  );
  const rows = yield* tx.rows({ priority: column.int }, list(firsts, ' UNION ALL '));
  return rows.map(({ priority }) => priority).sort((a, b) => b - a);
}

/** Corrects the rows that only looked due, so that no claim meets them again. */
function* tidy(
  tx: Transaction,
  holderId: number,
  ids: readonly Id[],
  locked: Reference[],
  now: number,
): Steps<void> {
  for (const [dueAt, alike] of groupBy(locked, dueTimeOf))
    if (dueAt > now) yield* rescheduleUrgent(tx, alike, dueAt);
  if (locked.length === ids.length) return;
  // A consumer of release 0.1.0 leaves such a row behind.
  const statement = sql`SELECT t.message_id FROM ${referencesOf(holderId, ids).rows}`;
  const existing = new Set(messageIds(yield* tx.rows({ message_id: column.id }, statement)));
  const gone = ids.filter((id) => !existing.has(id));
  yield* removePriorities(
    tx,
    gone.map((message_id) => ({ message_id, holder_id: holderId, priority: 1 })),
  );
}

/**
 * Locks due deliveries that have a priority, the most urgent first, skipping those that others have locked. It hands
 * them to `consider`, for as long as any are `stillWanted`.
 */
export function* lockUrgent(
  tx: Transaction,
  holderId: number,
  now: number,
  stillWanted: () => number,
  consider: (due: Reference[]) => Steps<void>,
): Steps<void> {
  for (const priority of yield* tx.fresh((own) => readDuePriorities(own, holderId, now))) {
    for (let after = sql`1 = 1`; stillWanted() > 0;) {
      const wanted = Math.min(IDS_PER_LIST, stillWanted());
      const statement = sql`SELECT p.message_id, p.due_at ${dueWith(holderId, priority, now)} AND ${after}
        ORDER BY p.due_at, p.message_id LIMIT ${wanted}`;
      const page = yield* tx.fresh((own) => own.rows(PLACE, statement));
      const locked = yield* lockFreeReferences(tx, holderId, messageIds(page));
      if (!tx.isInterruptible) yield* tidy(tx, holderId, messageIds(page), locked, now);
      yield* consider(locked.filter((reference) => dueTimeOf(reference) <= now));
      const last = page[wanted - 1];
      if (!last) break;
      after = sortsAfter({ 'p.due_at': last.due_at, 'p.message_id': idBytes(last.message_id) });
    }
  }
}
