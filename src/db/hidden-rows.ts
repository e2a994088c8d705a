import { SpoolgcError } from '../core/errors.js';
import type { Operation } from './database.js';
import { FAILURES } from './failures.js';
import type { Steps } from './steps.js';
import type { Transaction } from './transaction.js';

/** For a transaction that `hidesNewerRows`. It fails if `read` finds a key that is committed, and that it cannot see. */
export function* refuseIfHidden(
  tx: Transaction,
  what: string,
  read: Operation<Iterable<string | number>>,
): Steps<void> {
  // In this order, a row that is inserted between two of the reads is not taken for a hidden one.
  const committed = [...(yield* tx.fresh(read))];
  if (committed.length === 0) return;
  const visible = new Set(yield* read(tx));
  const unseen = committed.filter((key) => !visible.has(key));
  if (unseen.length === 0) return;
  const still = new Set(yield* tx.fresh(read));
  if (!unseen.some((key) => still.has(key))) return;
  const { code, hint } = FAILURES.CONFLICT;
  throw new SpoolgcError(code, `The ${what} is newer than the transaction's snapshot.`, hint);
}
