import { AsyncLocalStorage } from 'node:async_hooks';
import { hasCode, SpoolgcError } from '../core/errors.js';
import type { Connection } from './connection.js';
import { sql, type Sql } from './sql.js';

/** Gives open transactions to an application's code, on connections that the store's own work never uses. */
export interface HandlerTransactions {
  /**
   * Begins a transaction, lets `use` work in it, concludes it, and commits unless any of that fails.
   * If `abandon` aborts, the connection is cut, so that nothing `use` still does can take effect.
   */
  run(attempt: HandlerAttempt): Promise<void>;
  close(): Promise<void>;
}

export interface HandlerAttempt {
  use(connection: Connection): Promise<unknown>;
  /** The acknowledgement as one statement. If it changes no row, `finish` is called to do it the long way. */
  readonly conclusion: Sql;
  finish(connection: Connection): Promise<unknown>;
  readonly abandon: Abandonment;
  /** On a server: nothing that an earlier attempt left in the session, such as a variable or a temporary table, is there. */
  readonly needsCleanSession?: boolean | undefined;
}

/** Shows whether a handler has ended its transaction: the savepoint is then gone, even if it has begun another. */
export const MARK_TRANSACTION = sql`SAVEPOINT spoolgc_handler`;

/** Runs the statement that releases the mark, which fails if the handler has ended its transaction. */
export async function unlessEnded<T>(release: () => T | Promise<T>): Promise<T> {
  try {
    return await release();
  } catch (cause) {
    throw hasCode(cause, 'DATABASE_ERROR') ? handlerEndedTransaction(cause) : cause;
  }
}

export function handlerEndedTransaction(cause?: unknown): SpoolgcError {
  return new SpoolgcError(
    'INVALID_CONNECTION',
    "The handler's transaction ended before the handler did, so the message was not acknowledged.",
    'Do not commit, roll back or run DDL there, and let database errors propagate.',
    { cause },
  );
}

/** Lighter than an AbortSignal, of which each attempt would need one. It has one listener. */
export interface Abandonment {
  readonly reason: Error | undefined;
  onAbort: ((reason: Error) => void) | undefined;
}

export function throwIfAborted({ reason }: Abandonment): void {
  if (reason) throw reason;
}

/** Settles as `work` does, or rejects as soon as it is abandoned. */
export function unlessAborted<T>(work: Promise<T>, abandon: Abandonment): Promise<T> {
  return new Promise((resolve, reject) => {
    if (abandon.reason) reject(abandon.reason);
    abandon.onAbort = reject;
    work.then(resolve, reject);
  });
}

/** The one write lock of a database, while the running code is a handler that has it. */
export const heldWriteLock = new AsyncLocalStorage<{ isOf(store: string): boolean }>();

/** Starts work that a handler may set off, but does not wait for. */
export function outsideHandler<T>(start: () => T): T {
  // The first `run` slows every promise of the process, so it is left to those whose handlers have such a lock.
  return heldWriteLock.getStore() ? heldWriteLock.run({ isOf: () => false }, start) : start();
}

export function holdsWriteLock(store: string): boolean {
  return heldWriteLock.getStore()?.isOf(store) ?? false;
}

/** A write that would wait for the very handler that makes it. */
export function refuseInsideHandler(store: string): void {
  if (!holdsWriteLock(store)) return;
  throw new SpoolgcError(
    'INVALID_CONNECTION',
    "A transactional handler has SQLite's one write lock, so a write outside its transaction would wait forever.",
    "Pass the handler's { connection } to the call.",
  );
}
