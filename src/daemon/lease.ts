import { idBytes, type Id } from '../core/ids.js';
import { NOW } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';

// Each change is one statement in autocommit, so that a frozen daemon never holds the row's lock.

export interface Candidate {
  readonly engineId: string;
  readonly incarnationId: Id;
}

/** Takes the lease if it is free, or renews it if it is ours. Whether it is ours now. */
export function* claimLease(
  tx: Transaction,
  { engineId, incarnationId }: Candidate,
  duration: number,
): Steps<boolean> {
  const ours = sql`incarnation_id = ${idBytes(incarnationId)}`;
  const changed = yield* tx.change(
    sql`UPDATE spoolgc_store_owner
        SET acquired_at = CASE WHEN ${ours} THEN acquired_at ELSE ${NOW} END,
          engine_id = ${engineId}, incarnation_id = ${idBytes(incarnationId)}, expires_at = ${NOW} + ${duration}
        WHERE singleton = 1 AND (${ours} OR expires_at <= ${NOW})`,
  );
  return changed > 0;
}

export function giveUpLease(tx: Transaction, { incarnationId }: Candidate): Steps<void> {
  return tx.defer(
    sql`UPDATE spoolgc_store_owner SET expires_at = 0 WHERE singleton = 1 AND incarnation_id = ${idBytes(incarnationId)}`,
  );
}
