import type { Run } from '../batch/run.js';
import { sweep } from '../batch/sweep.js';
import { takeWithin } from '../core/collections.js';
import type { Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE_SKIP_LOCKED, onConflictUpdate, proposed } from '../db/dialect.js';
import { byIds } from '../db/key-list.js';
import { list, raw, sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import {
  readUsageLogKeys,
  USAGE_LOG_BYTES_AT_ONCE,
  USAGE_LOG_PAGE,
  usageChanges,
  UsageSums,
  usageTotalsOf,
  type UsageLogKey,
} from '../store/usage.js';

const ADD_FIGURES = list(
  ['messages', 'bytes', 'expired'].map(
    (name) => sql`${raw(name)} = spoolgc_usage_totals.${raw(name)} + ${proposed(name)}`,
  ),
);

/** The rows of the log are not in the order of their times, and collectors may fold side by side. */
const KEEP_LATER = sql`acknowledged_at = CASE WHEN ${proposed('acknowledged_at')} > spoolgc_activity.acknowledged_at
  THEN ${proposed('acknowledged_at')} ELSE spoolgc_activity.acknowledged_at END`;

function logRows(keys: readonly { id: Id }[]) {
  return byIds(
    'spoolgc_usage_log',
    'id',
    keys.map(({ id }) => id),
  );
}

/** `limit` bounds both the rows that are folded and the totals that they change. */
function* foldBatch(tx: Transaction, keys: UsageLogKey[], limit: number) {
  const taken = takeWithin(keys.slice(0, limit), USAGE_LOG_BYTES_AT_ONCE, ({ bytes }) => bytes);
  const rows = yield* tx.rows(
    { id: column.id, bytes: column.int, changes: usageChanges },
    sql`SELECT t.id, LENGTH(t.changes) AS bytes, t.changes FROM ${logRows(taken).rows} ${FOR_UPDATE_SKIP_LOCKED}`,
  );
  const sums = new UsageSums();
  let used = 0;
  for (const { changes } of rows) {
    if (sums.byHolder.size >= limit) break;
    sums.addAll(changes);
    used++;
  }
  const changes = sums.toChanges().filter(([, ...figures]) => figures.some((figure) => figure !== 0));
  yield* tx.insert(
    'spoolgc_usage_totals (holder_id, messages, bytes, expired)',
    changes,
    onConflictUpdate('spoolgc_usage_totals', ADD_FIGURES),
  );
  yield* tx.insert(
    'spoolgc_activity (holder_id, acknowledged_at)',
    [...sums.acknowledgedAt].sort(([a], [b]) => a - b),
    onConflictUpdate('spoolgc_activity', KEEP_LATER),
  );
  yield* tx.defer(logRows(rows.slice(0, used)).remove);

  const emptied = yield* tx.rows(
    { holder_id: column.int },
    sql`SELECT t.holder_id FROM ${usageTotalsOf(changes.map(([holderId]) => holderId)).rows}
        WHERE t.messages = 0 AND t.bytes = 0 AND t.expired = 0`,
  );
  if (emptied.length > 0) yield* tx.defer(usageTotalsOf(emptied.map((row) => row.holder_id)).remove);
  const unused = rows.slice(used).map(({ id, bytes }) => ({ id, bytes }));
  return { locked: [], remaining: [...unused, ...keys.slice(taken.length)] };
}

/** A fold that is no part of a pass `keepsOldest`: the age of that row says since when no pass has run. */
export function foldUsage(run: Run, { keepsOldest = false } = {}): Promise<void> {
  return sweep(run, {
    pageSize: USAGE_LOG_PAGE,
    *page(tx, after: UsageLogKey | undefined) {
      const start = after ?? (keepsOldest ? (yield* readUsageLogKeys(tx, undefined, 1))[0] : undefined);
      return yield* readUsageLogKeys(tx, start);
    },
    work: (tx, keys) => foldBatch(tx, keys, run.batchSize.rows),
  });
}
