import { clipError } from '../core/limits.js';
import { NOW } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { leaveQueues, SEQUENCE } from '../store/ordering/queues.js';
import { bookLater, messageIds, updateReferences, type Reference } from '../store/references.js';
import { isTicketed } from '../store/ticket.js';
import { recordEvents } from '../store/tracking/events.js';

export const LEASE_RAN_OUT = 'The lease of its last attempt ran out: the consumer stopped, or took too long.';

const isInSequence = ({ ordering_key }: Reference) => ordering_key === SEQUENCE;

/** Assignments that end a delivery's attempt as failed. */
export function failedWith(error: string): Sql {
  return sql`lease_token = 0, last_error = ${clipError(error)}`;
}

/**
 * Sets locked deliveries aside for an operator. Each keeps its message, and stays the head of its ordering queue.
 * Only a subscription that is in sequence goes on without it.
 */
export function* suspend(
  tx: Transaction,
  holderId: number,
  references: readonly Reference[],
  error: string,
): Steps<void> {
  if (isTicketed(tx)) yield* bookLater(tx, references.filter(isInSequence));
  yield* updateReferences(
    tx,
    holderId,
    messageIds(references),
    sql`state = 'suspended', available_at = ${NOW}, ${failedWith(error)}`,
  );
  yield* recordEvents(tx, 'suspended', references, error);
  if (!isTicketed(tx)) yield* leaveSequence(tx, holderId, references);
}

export function* leaveSequence(
  tx: Transaction,
  holderId: number,
  suspended: readonly Reference[],
): Steps<void> {
  const inSequence = suspended.filter(isInSequence);
  yield* leaveQueues(tx, inSequence);
  yield* updateReferences(tx, holderId, messageIds(inSequence), sql`ordering_key = NULL`);
}
