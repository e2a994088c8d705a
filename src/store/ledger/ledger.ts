export type LogNumber = 1 | 2;

/** The tables in which the references to messages are counted. Its counts only nominate, and never decide. */
export const LEDGER = {
  logs: { 1: 'spoolgc_refcount_log_1', 2: 'spoolgc_refcount_log_2' },
  /** The one row that says which log writers append to. */
  activeLog: 'spoolgc_active_refcount_log',
  totals: 'spoolgc_refcount_totals',
  /** The key of the totals. */
  idColumn: 'message_id',
  zeroSum: 'spoolgc_zero_sum',
};
