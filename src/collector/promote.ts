import type { Run } from '../batch/run.js';
import { sweep } from '../batch/sweep.js';
import { idBytes, type Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE_SKIP_LOCKED, useIndex } from '../db/dialect.js';
import { byIds, IDS_PER_LIST, type KeyList } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { nominate, type LogNumber } from '../store/logs.js';
import { messageIds } from '../store/references.js';

export const TOTAL = { message_id: column.id, total: column.int };

export function totalsOf(ids: readonly Id[]): KeyList {
  return byIds('spoolgc_refcount_totals', 'message_id', ids);
}

export function* readZeroTotals(
  tx: Transaction,
  after: Id | undefined,
  limit: number,
  notBy?: LogNumber,
): Work<Id[]> {
  const rows = yield* tx.rows(
    { message_id: column.id },
    sql`SELECT message_id FROM spoolgc_refcount_totals ${useIndex('spoolgc_totals_by_total')}
        WHERE total = 0 AND message_id > ${idBytes(after ?? '')} AND ${notBy ? sql`last_log <> ${notBy}` : sql`1 = 1`}
        ORDER BY message_id LIMIT ${limit}`,
  );
  return messageIds(rows);
}

function* promoteBatch(tx: Transaction, keys: Id[], limit: number) {
  const ids = keys.slice(0, limit);
  const mine = yield* tx.rows(
    TOTAL,
    sql`SELECT t.message_id, t.total FROM ${totalsOf(ids).rows} ${FOR_UPDATE_SKIP_LOCKED}`,
  );
  const zero = messageIds(mine.filter(({ total }) => total === 0));
  if (zero.length > 0) yield* tx.write(totalsOf(zero).remove);
  yield* nominate(tx, zero);

  const got = new Set(messageIds(mine));
  const missed = ids.filter((id) => !got.has(id));
  const locked =
    missed.length > 0
      ? yield* tx.rows(TOTAL, sql`SELECT t.message_id, t.total FROM ${totalsOf(missed).rows}`)
      : [];
  return { locked: messageIds(locked), remaining: keys.slice(limit), promoted: zero.length };
}

/**
 * Moves totals that are zero to zero_sum, and says how many. Those last changed by the log `justFolded` stay:
 * the other log may still have a new reference to them.
 */
export async function promote(run: Run, justFolded?: LogNumber): Promise<number> {
  let promoted = 0;
  await sweep(run, {
    rowsAre: 'totals that are zero',
    pageSize: IDS_PER_LIST,
    page: (tx, after: Id | undefined) => readZeroTotals(tx, after, IDS_PER_LIST, justFolded),
    work: (tx, keys) => promoteBatch(tx, keys, run.pace.rows),
    committed: (result) => (promoted += result.promoted),
  });
  return promoted;
}
