import { formatId } from '../core/ids.js';
import { isoTime } from '../core/time.js';
import * as column from '../db/columns.js';
import { NOW } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';

export interface Owner {
  engineId: string;
  incarnationId: string;
  since: string;
  expiresAt: string;
}

/** Undefined when no daemon holds the lease. */
export function* readOwner(tx: Transaction): Steps<Owner | undefined> {
  const row = yield* tx.row(
    { engine_id: column.text, incarnation_id: column.id, acquired_at: column.int, expires_at: column.int },
    sql`SELECT engine_id, incarnation_id, acquired_at, expires_at FROM spoolgc_store_owner WHERE expires_at > ${NOW}`,
  );
  return (
    row && {
      engineId: row.engine_id,
      incarnationId: formatId(row.incarnation_id),
      since: isoTime(row.acquired_at),
      expiresAt: isoTime(row.expires_at),
    }
  );
}
