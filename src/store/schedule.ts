import type { Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { byIds } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readTerms, type Termed } from './delivery-terms.js';
import { BLOCKED } from './ordering/queues.js';

export interface Scheduled extends Termed {
  /** No delivery of it may be made earlier. */
  readonly dueAt: number;
  readonly position: number;
}

/**
 * When and in what order stored messages are to be delivered. Those that 0.1.0 wrote have no terms, so their
 * references are asked too: any has the position, and a delivery that was never tried has the due time.
 */
export function* readSchedule(tx: Transaction, ids: readonly Id[], now: number): Steps<Scheduled[]> {
  if (ids.length === 0) return [];
  const rows = yield* tx.rows(
    { message_id: column.id, place: column.optionalInt, due_at: column.optionalInt },
    sql`SELECT t.message_id, MAX(t.line_position) AS place,
          MAX(CASE WHEN t.state IN ('queued', ${BLOCKED}) AND t.attempts = 0 AND t.lease_token = 0
            AND t.available_at > ${now} THEN t.available_at END) AS due_at
        FROM ${byIds('spoolgc_refs', 'message_id', ids).rows} GROUP BY t.message_id`,
  );
  const referenced = new Map(rows.map((row) => [row.message_id, row]));
  return (yield* readTerms(tx, ids)).map((message) => {
    const [{ created_at, terms }, known] = [message, referenced.get(message.id)];
    return {
      ...message,
      dueAt: terms.delay === undefined ? (known?.due_at ?? 0) : created_at + terms.delay,
      // Positions are microseconds, so that those given at publish and these compare.
      position: terms.position ?? known?.place ?? created_at * 1000,
    };
  });
}
