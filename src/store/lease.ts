import { formatId, idBytes, type Id } from '../core/ids.js';
import { isoTime } from '../core/time.js';
import * as column from '../db/columns.js';
import { NOW } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';

// Each change is one statement in autocommit, so that a frozen daemon never holds the row's lock.

export interface Candidate {
  readonly engineId: string;
  readonly incarnationId: Id;
}

export interface Owner {
  engineId: string;
  incarnationId: string;
  since: string;
  expiresAt: string;
}

/** Takes the lease if it is free, or renews it if it is ours. Whether it is ours now. */
export function* claimLease(
  tx: Transaction,
  { engineId, incarnationId }: Candidate,
  duration: number,
): Work<boolean> {
  const ours = sql`incarnation_id = ${idBytes(incarnationId)}`;
  const changed = yield* tx.change(
    sql`UPDATE spoolgc_store_owner
        SET acquired_at = CASE WHEN ${ours} THEN acquired_at ELSE ${NOW} END,
          engine_id = ${engineId}, incarnation_id = ${idBytes(incarnationId)}, expires_at = ${NOW} + ${duration}
        WHERE singleton = 1 AND (${ours} OR expires_at <= ${NOW})`,
  );
  return changed > 0;
}

export function giveUpLease(tx: Transaction, { incarnationId }: Candidate): Work<void> {
  return tx.write(
    sql`UPDATE spoolgc_store_owner SET expires_at = 0 WHERE singleton = 1 AND incarnation_id = ${idBytes(incarnationId)}`,
  );
}

/** Undefined when no daemon holds the lease. */
export function* readOwner(tx: Transaction): Work<Owner | undefined> {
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
