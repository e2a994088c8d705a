import { chunked } from '../core/collections.js';
import { idBytes } from '../core/ids.js';
import * as column from '../db/columns.js';
import { onConflictUpdate, proposed } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { KEYS_PER_BATCH, rowsOfKeys } from '../store/idempotency-keys.js';
import type { Receipt } from './receipt.js';

// An `ack` that finds its delivery gone is a harmless repeat as long as the lease lasts, but a receipt tells only the
// lease's first end. So a renewal records the new end as an idempotency key, which outlasts the delivery and is
// forgotten like any other.

const TABLE = 'spoolgc_idempotency_keys';
/** No topic has this name. */
const TOPIC = '';

const keyOf = ({ messageId, holderId, token }: Receipt) => `${messageId}/${holderId}/${token}`;

/** For leases whose references are locked. */
export function recordRenewals(tx: Transaction, leases: readonly Receipt[], until: number): Steps<void> {
  return tx.insert(
    `${TABLE} (topic, idempotency_key, message_id, expires_at)`,
    leases.map((lease) => [TOPIC, keyOf(lease), idBytes(lease.messageId), until]),
    onConflictUpdate(TABLE, sql`expires_at = ${proposed('expires_at')}`),
  );
}

/** Those of the leases that no recorded renewal has made last beyond `now`. */
export function* notRenewed(tx: Transaction, leases: readonly Receipt[], now: number): Steps<Receipt[]> {
  const renewed = new Set<string>();
  const keys = leases.map((lease) => [TOPIC, keyOf(lease)] as const);
  for (const batch of chunked(keys, KEYS_PER_BATCH)) {
    const { rows } = rowsOfKeys(batch);
    const statement = sql`SELECT t.idempotency_key FROM ${rows} WHERE t.expires_at > ${now}`;
    for (const row of yield* tx.rows({ idempotency_key: column.text }, statement))
      renewed.add(row.idempotency_key);
  }
  // A lease that this process has given up has no end left.
  return leases.filter((lease) => lease.until === 0 || !renewed.has(keyOf(lease)));
}
