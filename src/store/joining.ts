import { SpoolgcError } from '../core/errors.js';
import { settlesWithin } from '../core/time.js';
import type { Database, Operation } from '../db/database.js';
import { outsideTransaction, type Borrowed, type Joining } from '../db/joining.js';
import { sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import { Transaction } from '../db/transaction.js';
import { bareTicket, type Arrival } from './arrivals.js';
import { TicketedTransaction, transactionEnded } from './ticket.js';

export interface TicketedCall<T> {
  /** What the first statement inserts. By default that is a bare ticket. */
  readonly opening?: readonly Arrival[] | undefined;
  /** True if `opening` needs no further check, so that the first statement may complete it. */
  readonly isReady?: boolean;
  /** Work on the store's own connections that the operation builds on. */
  readonly first?: (() => Promise<unknown>) | undefined;
  /** Resolves when the calls before this one on the connection have ended. */
  readonly turn?: Promise<unknown> | undefined;
  operation(tx: TicketedTransaction): Steps<T>;
}

/** How long `first` is waited for where the caller may have the one write lock. It goes on by itself. */
const WRITE_LOCK_PATIENCE = 100;

/** Runs a call in a caller's transaction. The first statement is sent at once, so that no ROLLBACK can overtake it. */
export function* joinWithTicket<T>(
  db: Database,
  joining: Joining,
  borrowed: Borrowed,
  call: TicketedCall<T>,
): Steps<T> {
  const { opening = [bareTicket()], isReady = false, first, turn } = call;
  const [{ executor, synchronous }, { hasOneWriter }] = [borrowed, db.engine];
  if (synchronous && !synchronous.isInTransaction()) throw outsideTransaction();
  // The ticket would take the write lock. An adapter refuses by itself a transaction that ends meanwhile.
  if (first && hasOneWriter && !synchronous) yield* awaited(settlesWithin(first(), WRITE_LOCK_PATIENCE));

  const tx = new TicketedTransaction(db, executor, opening);
  const isChecked = yield* tx.open(joining.isSound(borrowed), isReady);
  try {
    if (!isChecked && !synchronous && (yield* tx.hasCommitted())) throw outsideTransaction();
    if (!isChecked) yield* joining.check(tx, borrowed);
    if (first && !hasOneWriter) yield* awaited(first());
    yield* awaited(turn);
    const result = yield* call.operation(tx);
    joining.confirm();
    yield* tx.close();
    return result;
  } catch (error) {
    const hasEnded = yield* tx.undo();
    // Without its ticket the call's writes changed nothing, so what it concluded from them is not true.
    throw hasEnded && error instanceof SpoolgcError && !error.cause ? transactionEnded() : error;
  }
}

/**
 * Runs `operation` in the open transaction of a synchronous connection. It does not pause, so no statement of the
 * caller's can come between its own, and a savepoint makes it all or nothing.
 */
export function* joinWithoutPause<T>(
  tx: Transaction,
  joining: Joining,
  borrowed: Borrowed,
  operation: Operation<T>,
): Steps<T> {
  if (!borrowed.synchronous?.isInTransaction()) throw outsideTransaction();
  yield* tx.defer(sql`SAVEPOINT spoolgc`);
  try {
    yield* joining.check(tx, borrowed);
    const result = yield* operation(tx);
    joining.confirm();
    yield* tx.defer(sql`RELEASE spoolgc`);
    return result;
  } catch (error) {
    try {
      yield* tx.defer(sql`ROLLBACK TO spoolgc`);
      yield* tx.defer(sql`RELEASE spoolgc`);
    } catch {
      // A full disk has undone the whole transaction, and the savepoint with it.
    }
    throw error;
  }
}
