import * as column from '../db/columns.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readHolders } from '../store/holders.js';
import { readCatalogue, type Entry } from './catalogue.js';

/** Counting stops here, so that it is quick at any size. */
const MOST_COUNTED = 10_000;

/** Rows, each counted up to 10,000. */
export interface BrokerCounts {
  inbox: number;
  rejected: number;
  conversations: number;
}

export interface BrokerStatus extends BrokerCounts {
  enabled: boolean;
  /** The subscriptions that deliver nothing for now. */
  paused: string[];
  declarations: Entry[];
}

export function readBrokerCounts(tx: Transaction): Steps<BrokerCounts> {
  return tx.onlyRow(
    { inbox: column.int, rejected: column.int, conversations: column.int },
    sql`SELECT (SELECT COUNT(*) FROM (SELECT id FROM spoolgc_inbox LIMIT ${MOST_COUNTED}) i) AS inbox,
          (SELECT COUNT(*) FROM (SELECT id FROM spoolgc_inbox_rejects LIMIT ${MOST_COUNTED}) r) AS rejected,
          (SELECT COUNT(*) FROM (SELECT handle FROM spoolgc_conversations LIMIT ${MOST_COUNTED}) c) AS conversations`,
  );
}

export function* readBrokerStatus(tx: Transaction): Steps<BrokerStatus> {
  const entries = yield* readCatalogue(tx);
  return {
    enabled: entries.some(({ kind }) => kind === 'switch'),
    ...(yield* readBrokerCounts(tx)),
    paused: (yield* readHolders(tx, sql`h.live_name IS NOT NULL AND h.paused = 1`)).map(({ name }) => name),
    declarations: entries.filter(({ kind }) => kind !== 'switch'),
  };
}
