import { hasCode, type ErrorCode, type SpoolgcError } from '../core/errors.js';
import { newNonce } from '../core/ids.js';
import type { Operation } from '../db/database.js';
import { raw, sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';

/** The store has refused a message for what it is or where it goes, as opposed to having failed. */
const REFUSALS: readonly ErrorCode[] = [
  'INVALID_ARGUMENT',
  'INVALID_MESSAGE',
  'LIMIT_EXCEEDED',
  'NO_SUBSCRIBERS',
  'THRESHOLD_REACHED',
  'UNDECLARED',
  'CONTRACT_VIOLATION',
  'CONVERSATION_ENDED',
];

/** Runs `operation`. If that is refused, it leaves nothing, the transaction goes on, and the refusal is returned. */
export function* refusalOf(tx: Transaction, operation: Operation<unknown>): Steps<SpoolgcError | undefined> {
  // These nest, and on MySQL a second savepoint of the same name replaces the first.
  const savepoint = raw(`SAVEPOINT spoolgc_refusal_${newNonce()}`);
  yield* tx.defer(savepoint);
  let refusal: SpoolgcError | undefined;
  try {
    yield* operation(tx);
  } catch (error) {
    if (!hasCode(error, ...REFUSALS)) throw error;
    refusal = error;
    yield* tx.defer(sql`ROLLBACK TO ${savepoint}`);
  }
  yield* tx.defer(sql`RELEASE ${savepoint}`);
  return refusal;
}
