import { existsSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import type BetterSqlite from 'better-sqlite3';
import { SpoolgcError } from '../core/errors.js';
import { MiB } from '../core/limits.js';
import { letOthersRun } from '../core/time.js';
import { DEFAULT_PATIENCE, type Database, type Operation, type TransactionOptions } from './database.js';
import { databaseFailure } from './failures.js';
import { InFlight } from './in-flight.js';
import { refuseIfLent, type Lender } from './lender.js';
import { retrying } from './retry.js';
import { raw } from './sql.js';
import { SqliteLender } from './sqlite-lender.js';
import { sqliteLink } from './sqlite-link.js';
import { Transaction } from './transaction.js';
import { perform, type Work } from './work.js';

type Handle = BetterSqlite.Database;

/** A WAL file that grew past this behind a slow reader is cut back to it. */
const WAL_BYTES = 32 * MiB;

/** A store in a file: one writer, whose users queue, and readers that never wait for it. */
export class SqliteDatabase implements Database {
  readonly engine = 'sqlite';
  readonly isMariaDb = false;
  readonly isGalera = false;
  readonly statementBytes = 16 * MiB;
  private readonly inFlight = new InFlight();
  private readonly handles = new Set<Handle>();
  private readonly idleReaders: Handle[] = [];
  private writer: Handle | undefined;
  private lastWrite: Promise<unknown> = Promise.resolve();

  private constructor(
    readonly name: string,
    private readonly driver: typeof BetterSqlite,
    private readonly mayCreate: boolean,
  ) {}

  static async open(path: string, mayCreate: boolean): Promise<SqliteDatabase> {
    if (!existsSync(path)) {
      if (!mayCreate) {
        const hint = 'Check the address, or create the store with `spoolgc init`.';
        throw new SpoolgcError('STORE_NOT_FOUND', `There is no store at ${path}.`, hint);
      }
      if (!existsSync(dirname(path))) {
        const hint = 'Check the path, or create the folder.';
        throw new SpoolgcError('STORE_NOT_FOUND', `The folder ${dirname(path)} does not exist.`, hint);
      }
    } else if (!statSync(path).isFile()) {
      throw new SpoolgcError('NOT_A_STORE', `${path} is not a file.`, 'Name a file, such as spoolgc.db.');
    } else if (statSync(path).size === 1) {
      // SQLite takes such a file for an empty one, and would overwrite it.
      throw new SpoolgcError('NOT_A_STORE', `${path} is not a database.`, 'Check the path.');
    }
    // Loaded here, so that a program on MySQL never loads the native module.
    return new SqliteDatabase(path, (await import('better-sqlite3')).default, mayCreate);
  }

  transaction<T>(operation: Operation<T>, options: TransactionOptions = {}): Promise<T> {
    return this.write('BEGIN IMMEDIATE', operation, options.patience ?? DEFAULT_PATIENCE);
  }

  autocommit<T>(operation: Operation<T>, options: TransactionOptions = {}): Promise<T> {
    return this.write(undefined, operation, options.patience ?? DEFAULT_PATIENCE);
  }

  read<T>(operation: Operation<T>): Promise<T> {
    return this.onReader(undefined, operation);
  }

  snapshot<T>(operation: Operation<T>): Promise<T> {
    return this.onReader('BEGIN', operation);
  }

  lender(): Lender {
    return new SqliteLender(
      this.name,
      () => this.connect(),
      (task) => this.inTurn(task),
    );
  }

  async close(): Promise<void> {
    await this.inFlight.close();
    for (const handle of this.handles) handle.close();
  }

  private write<T>(begin: string | undefined, operation: Operation<T>, patience: number): Promise<T> {
    const deadline = performance.now() + patience;
    const attempt = () => perform(this.within((this.writer ??= this.connect()), begin, operation));
    return this.inTurn(() => retrying(attempt, deadline - performance.now()));
  }

  private inTurn<T>(task: () => Promise<T>): Promise<T> {
    return this.inFlight.track(() => {
      refuseIfLent(this.name);
      const result = this.lastWrite.then(letOthersRun).then(task);
      this.lastWrite = result.catch(() => undefined);
      return result;
    });
  }

  private onReader<T>(begin: string | undefined, operation: Operation<T>): Promise<T> {
    const attempt = async () => {
      await letOthersRun();
      const reader = this.idleReaders.pop() ?? this.connect();
      try {
        const result = perform(this.within(reader, begin, operation));
        // Without a pause the reader is free again at once, so any number of calls share one.
        return result instanceof Promise ? await result : result;
      } finally {
        this.idleReaders.push(reader);
      }
    };
    return this.inFlight.track(() => retrying(attempt, DEFAULT_PATIENCE));
  }

  private *within<T>(handle: Handle, begin: string | undefined, operation: Operation<T>): Work<T> {
    this.inFlight.refuseIfCutOff();
    const tx = new Transaction(this, sqliteLink(handle, this.name));
    if (!begin) return yield* operation(tx);
    yield* tx.write(raw(begin));
    try {
      const result = yield* operation(tx);
      yield* tx.write(raw('COMMIT'));
      return result;
    } finally {
      if (handle.open && handle.inTransaction) yield* tx.write(raw('ROLLBACK'));
    }
  }

  private connect(): Handle {
    this.inFlight.refuseIfCutOff();
    let handle: Handle | undefined;
    try {
      // SQLite's own wait for a busy file would block the event loop.
      handle = new this.driver(this.name, { timeout: 0, fileMustExist: !this.mayCreate });
      // The file does not keep these, and under WAL the default would not sync a commit.
      handle.exec(`PRAGMA synchronous = FULL; PRAGMA journal_size_limit = ${WAL_BYTES}`);
      for (const known of this.handles) if (!known.open) this.handles.delete(known);
      this.handles.add(handle);
      return handle;
    } catch (error) {
      handle?.close();
      throw databaseFailure(error, this.name);
    }
  }
}
