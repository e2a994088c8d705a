import { idBytes, type Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { onIndex } from '../../db/dialect.js';
import { byIds, type KeyList } from '../../db/key-list.js';
import { NOTHING, sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import { Transaction } from '../../db/transaction.js';
import { LEDGER, type LogNumber } from './ledger.js';

const TOTAL = { id: column.id, total: column.int };

export function totalsOf(ids: readonly Id[]): KeyList {
  return byIds(LEDGER.totals, LEDGER.idColumn, ids);
}

export function readTotals(tx: Transaction, ids: readonly Id[], lock = NOTHING) {
  return tx.rows(TOTAL, sql`SELECT t.message_id AS id, t.total FROM ${totalsOf(ids).rows} ${lock}`);
}

/** Leaves out those that the log `notBy` changed last. */
export function* readZeroTotals(
  tx: Transaction,
  after: Id | undefined,
  limit: number,
  notBy?: LogNumber,
): Steps<Id[]> {
  const rows = yield* tx.rows(
    { id: column.id },
    sql`SELECT message_id AS id FROM ${onIndex(LEDGER.totals, 'spoolgc_totals_by_total')}
        WHERE total = 0 AND message_id > ${idBytes(after ?? '')} AND ${notBy ? sql`last_log <> ${notBy}` : sql`1 = 1`}
        ORDER BY message_id LIMIT ${limit}`,
  );
  return rows.map(({ id }) => id);
}
