import { hasCode, SpoolgcError } from '../core/errors.js';
import type { Id } from '../core/ids.js';
import type { Executor } from './database.js';
import type { Sql } from './sql.js';
import type { Steps } from './steps.js';
import type { Transaction } from './transaction.js';

/** A connection that a caller has brought. */
export interface Borrowed {
  readonly executor: Executor;
  /** The same for every wrapper of one connection. */
  readonly identity: object;
  /** Set if statements run on it without a pause, so that none of the caller's can come between them. */
  readonly synchronous?: {
    isInTransaction(): boolean;
    /** Whether the transaction commits as soon as the running function returns. */
    cannotWait(): boolean;
  };
  /** Of a query builder that will hand over the driver's own connection, on which the call then runs. */
  readonly reachDriver?: (() => Promise<unknown>) | undefined;
  /** Has `listener` called once the open transaction has ended, if the driver tells. */
  onEnd?(listener: () => void): void;
}

/** How one open store takes part in callers' transactions. */
export interface Joining {
  /** Equal, within this process, for all opens of one store. The stored id is not: a restored dump has the same. */
  readonly key: Id;
  /** Refuses what is no connection of this engine. */
  borrow(connection: unknown): Borrowed;
  /** Refuses a connection unless it leads to this very store. With one writer, it takes the write lock. */
  check(tx: Transaction, borrowed: Borrowed): Steps<void>;
  /** A condition for its next statement, if there is one to test: the connection is in a transaction, and would pass `check`. */
  isSound(borrowed: Borrowed): Sql | undefined;
  /** Fails if what a call has just written would be lost. */
  confirm(): void;
}

export function refused(problem: string, hint: string, cause?: unknown): SpoolgcError {
  return new SpoolgcError('INVALID_CONNECTION', `The connection ${problem}. Nothing was written.`, hint, {
    cause,
  });
}

export function outsideTransaction(): SpoolgcError {
  return refused('is not inside a transaction', 'Begin one first, or leave `connection` out.');
}

const USE_OWN = "Use a connection to the store's own database.";

/** The refusal of a connection to another database, where a statement fails for lack of the tables. Other errors pass. */
export function asElsewhere(db: { readonly name: string }, error?: unknown): unknown {
  if (error !== undefined && !hasCode(error, 'DATABASE_ERROR')) return error;
  return refused(`does not lead to the store at ${db.name}`, USE_OWN, error);
}

export function asCopy({ name }: { readonly name: string }): SpoolgcError {
  return refused(`leads to a copy of the store at ${name}, not to the store itself`, USE_OWN);
}
