export type LogNumber = 1 | 2;

/** The tables in which the references to messages are counted. Its counts only nominate, and never decide. */
export interface Ledger {
  readonly logs: Readonly<Record<LogNumber, string>>;
  /** The one row that says which log writers append to. */
  readonly activeLog: string;
  readonly totals: string;
  /** The key of the totals, and their index by total. */
  readonly idColumn: string;
  readonly totalsIndex: string;
  readonly zeroSum: string;
}

export const MESSAGE_LEDGER: Ledger = {
  logs: { 1: 'spoolgc_refcount_log_1', 2: 'spoolgc_refcount_log_2' },
  activeLog: 'spoolgc_active_refcount_log',
  totals: 'spoolgc_refcount_totals',
  idColumn: 'message_id',
  totalsIndex: 'spoolgc_totals_by_total',
  zeroSum: 'spoolgc_zero_sum',
};
