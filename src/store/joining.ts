import { SpoolgcError } from '../core/errors.js';
import { settlesWithin } from '../core/time.js';
import type { Borrowed } from '../db/borrow.js';
import { checkConnection, isSound, outsideTransaction } from '../db/check-connection.js';
import type { Database } from '../db/database.js';
import type { StoreIdentity } from '../db/identity.js';
import { SqliteDatabase } from '../db/sqlite.js';
import { awaited, type Work } from '../db/work.js';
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
  operation(tx: TicketedTransaction): Work<T>;
}

/** How long `first` is waited for on SQLite, where the caller may have the one write lock. It goes on by itself. */
const WRITE_LOCK_PATIENCE = 100;

/** Runs a call in a caller's transaction. The first statement is sent at once, so that no ROLLBACK can overtake it. */
export function* joinWithTicket<T>(
  db: Database,
  store: StoreIdentity,
  { link, identity, handle }: Borrowed,
  call: TicketedCall<T>,
): Work<T> {
  const { opening = [bareTicket()], isReady = false, first, turn } = call;
  const isOnFile = db instanceof SqliteDatabase;
  if (handle && !handle.inTransaction) throw outsideTransaction();
  // The ticket would take the write lock. An adapter refuses by itself a transaction that ends meanwhile.
  if (first && isOnFile && !handle) yield* awaited(settlesWithin(first(), WRITE_LOCK_PATIENCE));

  const tx = new TicketedTransaction(db, link, opening);
  const isChecked = yield* tx.open(isSound(db, store), isReady);
  try {
    if (!isChecked && !handle && (yield* tx.hasCommitted())) throw outsideTransaction();
    if (!isChecked) yield* checkConnection(tx, store, identity);
    if (first && !isOnFile) yield* awaited(first());
    yield* awaited(turn);
    const result = yield* call.operation(tx);
    if (isOnFile) db.file.check();
    yield* tx.close();
    return result;
  } catch (error) {
    const hasEnded = yield* tx.undo();
    // Without its ticket the call's writes changed nothing, so what it concluded from them is not true.
    throw hasEnded && error instanceof SpoolgcError && !error.cause ? transactionEnded() : error;
  }
}
