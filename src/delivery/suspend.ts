import { clipError } from '../core/limits.js';
import { NOW } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import type { Work } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { leaveLines, SEQUENCE } from '../store/ordering/queues.js';
import { bookLater, messageIds, updateReferences, type Reference } from '../store/references.js';
import { isTicketed } from '../store/ticket.js';

export const LEASE_RAN_OUT = 'The lease of its last attempt ran out: the consumer stopped, or took too long.';

const isInSequence = ({ ordering_key }: Reference) => ordering_key === SEQUENCE;

/** Assignments that end a delivery's attempt as failed. */
export function failedWith(error: string): Sql {
  return sql`lease_token = 0, last_error = ${clipError(error)}`;
}

/**
 * Sets locked deliveries aside for an operator. Each keeps its message, and the turn of its ordering key.
 * Only a subscription that is in sequence goes on without it.
 */
export function* suspend(
  tx: Transaction,
  holderId: number,
  references: readonly Reference[],
  error: string,
): Work<void> {
  if (isTicketed(tx)) yield* bookLater(tx, references.filter(isInSequence));
  yield* updateReferences(
    tx,
    holderId,
    messageIds(references),
    sql`state = 'suspended', available_at = ${NOW}, ${failedWith(error)}`,
  );
  if (!isTicketed(tx)) yield* leaveSequence(tx, holderId, references);
}

export function* leaveSequence(
  tx: Transaction,
  holderId: number,
  suspended: readonly Reference[],
): Work<void> {
  const inSequence = suspended.filter(isInSequence);
  yield* leaveLines(tx, inSequence);
  yield* updateReferences(tx, holderId, messageIds(inSequence), sql`ordering_key = NULL`);
}
