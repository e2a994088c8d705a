import * as column from '../db/columns.js';
import { NOTHING, raw, sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readActiveLog } from '../store/ledger/logs.js';

/** How much is waiting at each stage of the collector. */
export interface Depths {
  /** What applications have committed, and nobody has routed yet. */
  arrivals: number;
  activeLog: 1 | 2;
  /** Changes of count, one for each message in a row. */
  log1: number;
  log2: number;
  /** Messages that have a folded count. */
  totals: number;
  /** Nominated messages. */
  zeroSum: number;
}

type Stage = Exclude<keyof Depths, 'activeLog'>;

const STAGES: Record<Stage, [table: string, messagesInRow: string]> = {
  arrivals: ['spoolgc_arrivals', '1'],
  log1: ['spoolgc_refcount_log_1', 'id_count'],
  log2: ['spoolgc_refcount_log_2', 'id_count'],
  totals: ['spoolgc_refcount_totals', '1'],
  zeroSum: ['spoolgc_zero_sum', 'id_count'],
};

export function countStage(tx: Transaction, stage: Stage, mostRows?: number) {
  const [table, messagesInRow] = STAGES[stage];
  const limit = mostRows === undefined ? NOTHING : sql`LIMIT ${mostRows}`;
  return tx.onlyRow(
    { depth: column.int, counted: column.int },
    sql`SELECT SUM(n) AS depth, COUNT(*) AS counted FROM (SELECT ${raw(messagesInRow)} AS n FROM ${raw(table)} ${limit}) t`,
  );
}

/** `capped` names the stages where counting stopped at `mostRows`. */
export function* readDepths(tx: Transaction, mostRows?: number): Steps<{ depths: Depths; capped: Stage[] }> {
  const depths: Depths = {
    arrivals: 0,
    activeLog: yield* readActiveLog(tx),
    log1: 0,
    log2: 0,
    totals: 0,
    zeroSum: 0,
  };
  const capped: Stage[] = [];
  for (const stage of Object.keys(STAGES) as Stage[]) {
    const { depth, counted } = yield* countStage(tx, stage, mostRows);
    depths[stage] = depth;
    if (counted === mostRows) capped.push(stage);
  }
  return { depths, capped };
}
