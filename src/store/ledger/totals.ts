import { idBytes, type Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { onIndex } from '../../db/dialect.js';
import { byIds, type KeyList } from '../../db/key-list.js';
import { NOTHING, raw, sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import { Transaction } from '../../db/transaction.js';
import type { Ledger, LogNumber } from './ledger.js';

const TOTAL = { id: column.id, total: column.int };

export function totalsOf({ totals, idColumn }: Ledger, ids: readonly Id[]): KeyList {
  return byIds(totals, idColumn, ids);
}

export function readTotals(tx: Transaction, ledger: Ledger, ids: readonly Id[], lock = NOTHING) {
  return tx.rows(
    TOTAL,
    sql`SELECT t.${raw(ledger.idColumn)} AS id, t.total FROM ${totalsOf(ledger, ids).rows} ${lock}`,
  );
}

/** Leaves out those that the log `notBy` changed last. */
export function* readZeroTotals(
  tx: Transaction,
  ledger: Ledger,
  after: Id | undefined,
  limit: number,
  notBy?: LogNumber,
): Steps<Id[]> {
  const key = raw(ledger.idColumn);
  const rows = yield* tx.rows(
    { id: column.id },
    sql`SELECT ${key} AS id FROM ${onIndex(ledger.totals, ledger.totalsIndex)}
        WHERE total = 0 AND ${key} > ${idBytes(after ?? '')} AND ${notBy ? sql`last_log <> ${notBy}` : sql`1 = 1`}
        ORDER BY ${key} LIMIT ${limit}`,
  );
  return rows.map(({ id }) => id);
}
