import type { Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { raw, sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { LEDGER, type LogNumber } from './ledger.js';
import { PACKED_COLUMNS, packedRows } from './packed.js';

export const LOG_NUMBERS = [1, 2] as const;

export function logTable(log: LogNumber): string {
  return LEDGER.logs[log];
}

export function otherLog(log: LogNumber): LogNumber {
  return log === 1 ? 2 : 1;
}

/** For a SELECT list. A damaged pointer reads as log 1, so that writers carry on. */
export const ACTIVE_LOG = sql`COALESCE((SELECT MAX(log_no) FROM ${raw(LEDGER.activeLog)} WHERE log_no = 2), 1)`;

export const logNumber = column.int as column.Column<LogNumber>;

export function* readActiveLog(tx: Transaction): Steps<LogNumber> {
  return (yield* tx.onlyRow({ log: logNumber }, sql`SELECT ${ACTIVE_LOG} AS log`)).log;
}

/** Adds `delta` to the count of each message. Either log is right; the active one keeps clear of the fold. */
export function appendToLog(tx: Transaction, log: LogNumber, delta: number, ids: readonly Id[]): Steps<void> {
  const rows = packedRows(ids).map((row) => [...row, delta]);
  return tx.insert(`${logTable(log)} (${PACKED_COLUMNS}, delta)`, rows);
}

/** Says that these messages look free. It is always safe: purge deletes none that has a reference. */
export function nominate(tx: Transaction, ids: readonly Id[]): Steps<void> {
  return tx.insert(`${LEDGER.zeroSum} (${PACKED_COLUMNS})`, packedRows(ids));
}
