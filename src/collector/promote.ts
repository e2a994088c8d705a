import type { Run } from '../batch/run.js';
import { sweep } from '../batch/sweep.js';
import type { Id } from '../core/ids.js';
import { FOR_UPDATE_SKIP_LOCKED } from '../db/dialect.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import type { Transaction } from '../db/transaction.js';
import type { LogNumber } from '../store/ledger/ledger.js';
import { nominate } from '../store/ledger/logs.js';
import { readTotals, readZeroTotals, totalsOf } from '../store/ledger/totals.js';

function* promoteBatch(tx: Transaction, keys: Id[], limit: number) {
  const ids = keys.slice(0, limit);
  const mine = yield* readTotals(tx, ids, FOR_UPDATE_SKIP_LOCKED);
  const zero = mine.flatMap(({ id, total }) => (total === 0 ? id : []));
  if (zero.length > 0) yield* tx.defer(totalsOf(zero).remove);
  yield* nominate(tx, zero);

  const got = new Set(mine.map(({ id }) => id));
  const missed = ids.filter((id) => !got.has(id));
  const locked = missed.length > 0 ? yield* readTotals(tx, missed) : [];
  return { locked: locked.map(({ id }) => id), remaining: keys.slice(limit), promoted: zero.length };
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
    work: (tx, keys) => promoteBatch(tx, keys, run.batchSize.rows),
    committed: (result) => (promoted += result.promoted),
  });
  return promoted;
}
