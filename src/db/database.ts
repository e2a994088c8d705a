import type { ErrorCode } from '../core/errors.js';
import type { Id } from '../core/ids.js';
import type { HandlerTransactions } from './handler-transactions.js';
import type { Joining } from './joining.js';
import type { Maintenance } from './maintenance.js';
import type { Procedures } from './procedures.js';
import type { Dialect, Sql } from './sql.js';
import type { Steps } from './steps.js';
import type { Isolation, Transaction } from './transaction.js';

export type Operation<T> = (tx: Transaction) => Steps<T>;

export interface Outcome {
  readonly rows: readonly Record<string, unknown>[];
  readonly affected: number;
}

/** One connection, as far as a transaction needs it. Its failures are already `SpoolgcError`s. */
export interface Executor {
  run(statement: Sql, returnsRows: boolean): Outcome | Promise<Outcome>;
  /** Runs a statement whose outcome nobody reads, now or together with the next one. */
  queue?(statement: Sql): unknown;
}

export interface TransactionOptions {
  /** How long to keep retrying while rows or the file are locked, in milliseconds. */
  readonly patience?: number;
}

/** Tells other processes which subscriptions may have work. A notification may get lost, so they poll as well. */
export interface Channel {
  send(subscriptions: readonly string[]): void;
  /** Returns the function that ends the listening. */
  listen(hear: (subscriptions: readonly string[]) => void): () => void;
}

/** What is the same for every store on one kind of database. */
export interface Engine {
  /** Also the name of its folder in `schema/`. */
  readonly name: string;
  readonly dialect: Dialect;
  /** True if a transaction that writes has the whole database to itself, so that there are no row locks. */
  readonly hasOneWriter: boolean;
  /** True if a scan has to step over deleted rows for as long as any older snapshot is open. */
  readonly keepsDeadRows: boolean;
  /** True if a locking read of a range locks only the rows that it returns. */
  readonly locksOnlyResults: boolean;
  /** What to allow for in a caller's transaction, whose isolation level is not known. */
  readonly callersIsolation: Isolation;
  /** Whether the broker keeps stored routines in the database, which a copy lacks. */
  readonly hasRoutines: boolean;
  /** What a script must run before the migrations. */
  readonly schemaPreamble: string;
  /** The error for a database that has none of the store's tables. */
  readonly withoutStore: ErrorCode;
}

/** An address that has been read. */
export interface Address {
  readonly engine: Engine;
  /** Without the password. With that put back, it is an address of the same database. */
  readonly name: string;
  /** Whether the text that was parsed must be kept secret. */
  readonly holdsPassword?: boolean;
  /** The limit that the address sets, if any. */
  readonly connections?: number | undefined;
  /** Makes a script of the migrations create the store where the address says, if that takes more than connecting. */
  readonly placeScript?: (script: string) => string;
  /** `mayCreate` allows it to make the database, but not its tables. */
  open(options: { mayCreate: boolean; connections?: number | undefined }): Promise<Database>;
}

/** A store's own connections. Everything that an engine implements is reached from here. */
export interface Database {
  readonly engine: Engine;
  /** True if several nodes take writes. They share no locks, so only two changes of a row conflict. */
  readonly isCluster: boolean;
  /** Whether deleting a message writes it once more, to a binary log or to other nodes. */
  readonly logsDeletedRows: boolean;
  /** Whether a DELETE with a plain list of keys is faster than a key list, and is sure not to scan. */
  readonly prefersPlainLists: boolean;
  readonly maintenance: Maintenance;
  readonly procedures: Procedures;
  /** The address, without its password. */
  readonly name: string;
  /** The most bytes of text in one statement. */
  readonly statementBytes: number;
  /** One READ COMMITTED transaction. It runs again after a deadlock, so it must keep no state outside. */
  transaction<T>(operation: Operation<T>, options?: TransactionOptions): Promise<T>;
  /**
   * Writes that commit one by one, so that a process frozen between two of them keeps no lock. They must be safe to
   * repeat, since all run again after a conflict or a broken connection.
   */
  autocommit<T>(operation: Operation<T>, options?: TransactionOptions): Promise<T>;
  /** Reads without locks, each of which sees what was committed when it began. */
  read<T>(operation: Operation<T>): Promise<T>;
  /** Reads without locks that all see the same instant. */
  snapshot<T>(operation: Operation<T>): Promise<T>;
  /** For the store's own statements: a condition that every row of spoolgc_arrivals meets, and that spares a scan the dead ones. */
  skipDeadArrivals?(): Sql | undefined;
  /** If the engine has a way to wake other processes. */
  openChannel?(storedId: Id): Channel;

  /** For callers' transactions. `storedId` is the store's. */
  joining(storedId: Id): Promise<Joining>;
  /** For up to `concurrency` transactions at once that run an application's code. */
  handlerTransactions(concurrency: number): HandlerTransactions;
  /** Lets running operations finish for a short while, then cuts them off. */
  close(): Promise<void>;
}

/** How long a write waits for a lock unless told otherwise, in milliseconds. */
export const DEFAULT_PATIENCE = 60_000;
/** A server may end a session that is idle this long, and with it the locks of a frozen process. Seconds. */
export const IDLE_TIMEOUT = 15;
/** How long `close` waits for running operations, in milliseconds. */
export const CLOSE_GRACE = 3_000;
