import * as column from '../db/columns.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { ACTIVE_LOG, logNumber } from '../store/logs.js';

/** How much is waiting at each stage of the collector. */
export interface Depths {
  activeLog: 1 | 2;
  /** Changes of count, one for each message in a row. */
  log1: number;
  log2: number;
  /** Messages that have a folded count. */
  totals: number;
  /** Nominated messages. */
  zeroSum: number;
}

export function readDepths(tx: Transaction): Work<Depths> {
  return tx.onlyRow(
    { activeLog: logNumber, log1: column.int, log2: column.int, totals: column.int, zeroSum: column.int },
    sql`SELECT ${ACTIVE_LOG} AS activeLog,
          (SELECT SUM(id_count) FROM spoolgc_refcount_log_1) AS log1,
          (SELECT SUM(id_count) FROM spoolgc_refcount_log_2) AS log2,
          (SELECT COUNT(*) FROM spoolgc_refcount_totals) AS totals,
          (SELECT SUM(id_count) FROM spoolgc_zero_sum) AS zeroSum`,
  );
}

export function* countNominated(tx: Transaction): Work<number> {
  return (yield* tx.onlyRow({ count: column.int }, sql`SELECT SUM(id_count) AS count FROM spoolgc_zero_sum`))
    .count;
}
