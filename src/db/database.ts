import type { Lender } from './lender.js';
import type { Engine, Sql } from './sql.js';
import type { Transaction } from './transaction.js';
import type { Work } from './work.js';

export type Operation<T> = (tx: Transaction) => Work<T>;

export interface Outcome {
  readonly rows: readonly Record<string, unknown>[];
  readonly affected: number;
}

/** One connection, as far as a transaction needs it. Its failures are already `SpoolgcError`s. */
export interface Link {
  run(statement: Sql, returnsRows: boolean): Outcome | Promise<Outcome>;
  /** Runs a statement whose outcome nobody reads, now or together with the next one. */
  queue?(statement: Sql): unknown;
}

export interface TransactionOptions {
  /** How long to keep retrying while rows or the file are locked, in milliseconds. */
  readonly patience?: number;
}

/** A store's own connections. */
export interface Database {
  readonly engine: Engine;
  readonly isMariaDb: boolean;
  readonly isGalera: boolean;
  /** The address, without its password. */
  readonly name: string;
  /** The most bytes of text in one statement. */
  readonly statementBytes: number;
  /** One READ COMMITTED transaction. It runs again after a deadlock, so it must keep no state outside. */
  transaction<T>(operation: Operation<T>, options?: TransactionOptions): Promise<T>;
  /** Writes that commit one by one, so that a process frozen between two of them keeps no lock. */
  autocommit<T>(operation: Operation<T>, options?: TransactionOptions): Promise<T>;
  /** Reads without locks, each of which sees what was committed when it began. */
  read<T>(operation: Operation<T>): Promise<T>;
  /** Reads without locks that all see the same instant. */
  snapshot<T>(operation: Operation<T>): Promise<T>;
  /** For up to `concurrency` transactions at once that run an application's code. */
  lender(concurrency: number): Lender;
  /** Lets running operations finish for a short while, then cuts them off. */
  close(): Promise<void>;
}

/** How long a write waits for a lock unless told otherwise, in milliseconds. */
export const DEFAULT_PATIENCE = 60_000;
/** How long `close` waits for running operations, in milliseconds. */
export const CLOSE_GRACE = 3_000;
