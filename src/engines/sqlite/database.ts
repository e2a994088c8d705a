import { existsSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import type BetterSqlite from 'better-sqlite3';
import { SpoolgcError } from '../../core/errors.js';
import type { Id } from '../../core/ids.js';
import { MiB } from '../../core/limits.js';
import { letOthersRun } from '../../core/time.js';
import {
  DEFAULT_PATIENCE,
  type Address,
  type Database,
  type Engine,
  type Operation,
  type TransactionOptions,
} from '../../db/database.js';
import { refuseInsideHandler, type HandlerTransactions } from '../../db/handler-transactions.js';
import { InFlight } from '../../db/in-flight.js';
import type { Joining } from '../../db/joining.js';
import type { Maintenance } from '../../db/maintenance.js';
import type { Procedures } from '../../db/procedures.js';
import { retrying } from '../../db/retry.js';
import { raw, sql } from '../../db/sql.js';
import { perform, type Steps } from '../../db/steps.js';
import { OWN_ISOLATION, Transaction } from '../../db/transaction.js';
import { sqliteDialect } from './dialect.js';
import { loadSqliteDriver } from './driver.js';
import { sqliteFailure } from './errors.js';
import { sqliteExecutor } from './executor.js';
import { inodeAt, SqliteFile } from './file.js';
import { SqliteHandlerTransactions } from './handler-transactions.js';
import { SqliteJoining } from './joining.js';
import { SqliteMaintenance } from './maintenance.js';
import { SqliteProcedures } from './procedures.js';

type Handle = BetterSqlite.Database;

/** A WAL file that grew past this behind a slow reader is cut back to it. */
const WAL_BYTES = 32 * MiB;

const BEGIN_WRITE = 'BEGIN IMMEDIATE';

/**
 * Handles on spoiled files, kept from the garbage collector. Closing one would drop the locks of the other copy of
 * SQLite, and delete the WAL that it writes to.
 */
const neverClosed: Handle[] = [];

export const SQLITE: Engine = {
  name: 'sqlite',
  dialect: sqliteDialect,
  hasOneWriter: true,
  locksOnlyResults: true,
  keepsDeadRows: false,
  callersIsolation: OWN_ISOLATION,
  hasRoutines: false,
  schemaPreamble:
    '-- Outside any transaction, and before the first table.\nPRAGMA auto_vacuum = INCREMENTAL;\nPRAGMA journal_mode = WAL;\n\n',
  withoutStore: 'NOT_A_STORE',
};

/** A store in a file: one writer, whose users queue, and readers that never wait for it. */
export class SqliteDatabase implements Database {
  readonly engine = SQLITE;
  readonly maintenance: Maintenance = new SqliteMaintenance(this);
  readonly procedures: Procedures = new SqliteProcedures(this);
  readonly logsDeletedRows = false;
  readonly prefersPlainLists = false;
  readonly isCluster = false;
  readonly statementBytes = 16 * MiB;
  readonly file: SqliteFile;
  private readonly inFlight = new InFlight();
  private readonly handles = new Set<Handle>();
  private readonly idleReaders: Handle[] = [];
  private writer: Handle | undefined;
  private lastWrite: Promise<unknown> = Promise.resolve();

  private constructor(
    readonly name: string,
    private readonly driver: typeof BetterSqlite,
    private mayCreate: boolean,
  ) {
    this.file = new SqliteFile(name);
  }

  static async open(path: string, { mayCreate }: Parameters<Address['open']>[0]): Promise<SqliteDatabase> {
    const isNew = !existsSync(path);
    if (isNew) {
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
    const db = new SqliteDatabase(path, await loadSqliteDriver(), isNew);
    if (db.file.copiesOfSqlite() > 0)
      await retrying(() => {
        db.refuseSecondCopy();
      }, DEFAULT_PATIENCE);
    return db;
  }

  transaction<T>(operation: Operation<T>, options: TransactionOptions = {}): Promise<T> {
    return this.write(BEGIN_WRITE, operation, options.patience ?? DEFAULT_PATIENCE);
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

  joining(storedId: Id): Promise<Joining> {
    return Promise.resolve(new SqliteJoining(this, storedId));
  }

  handlerTransactions(): HandlerTransactions {
    return new SqliteHandlerTransactions(
      this.file,
      () => this.connect(),
      (task) => this.inTurn(task),
    );
  }

  /**
   * Whether a caller's connection, which has the write lock of the file at `path`, keeps the store's own writers out.
   * It does not if it is on a copy, or on an earlier file of that name.
   */
  isLockedBy(connection: object, path: string): boolean {
    this.file.check();
    if (inodeAt(path) !== this.file.inode) return false;
    // Before the attempt below, whose unlocking would release the lock of a second copy of SQLite too.
    if ('inTransaction' in connection && !(connection instanceof this.driver)) this.file.checkLocks();
    const handle = this.idleReaders.pop() ?? this.connect();
    try {
      handle.exec(`${BEGIN_WRITE}; ROLLBACK`);
    } catch (error) {
      const failure = sqliteFailure(error, this.name);
      if (failure.code === 'LOCK_TIMEOUT') return true;
      throw failure;
    } finally {
      this.idleReaders.push(handle);
    }
    this.file.checkLocks();
    return false;
  }

  async close(): Promise<void> {
    await this.inFlight.close();
    const handles = [...this.handles].filter(({ open }) => open);
    this.handles.clear();
    if (handles.length === 0) return;
    try {
      this.file.check();
      this.file.checkLocks();
    } catch {
      // All that matters here is whether the file is spoiled.
    }
    if (!this.file.isSpoiled) {
      for (const handle of handles) handle.close();
      return;
    }
    neverClosed.push(...handles);
    // What only the deleted WAL has would be lost with the process.
    if (this.file.isLogMissing)
      handles.find(({ inTransaction }) => !inTransaction)?.exec('PRAGMA wal_checkpoint');
  }

  /** For a file that this process has open already. A handle that cannot write cannot delete the WAL either. */
  private refuseSecondCopy(): void {
    this.file.check();
    let handle: Handle | undefined;
    try {
      handle = new this.driver(this.name, { timeout: 0, readonly: true });
      handle.exec('PRAGMA schema_version');
      this.file.checkLocks();
    } catch (error) {
      throw sqliteFailure(error, this.name);
    } finally {
      if (handle && this.file.isSpoiled) neverClosed.push(handle);
      else handle?.close();
    }
  }

  private write<T>(begin: string | undefined, operation: Operation<T>, patience: number): Promise<T> {
    const deadline = performance.now() + patience;
    const attempt = () => perform(this.within((this.writer ??= this.connect()), begin, operation));
    return this.inTurn(() => retrying(attempt, deadline - performance.now()));
  }

  private inTurn<T>(task: () => Promise<T>): Promise<T> {
    return this.inFlight.track(() => {
      refuseInsideHandler(this.name);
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

  private *within<T>(handle: Handle, begin: string | undefined, operation: Operation<T>): Steps<T> {
    this.inFlight.refuseIfCutOff();
    const tx = new Transaction(this, sqliteExecutor(handle, this.name));
    this.file.check();
    if (!this.file.hasLog) {
      // It takes a read to open the WAL.
      yield* tx.defer(sql`PRAGMA schema_version`);
      if (handle.pragma('journal_mode', { simple: true }) === 'wal') this.file.noteLog();
    }
    if (!begin) return yield* operation(tx);
    yield* tx.defer(raw(begin));
    try {
      const result = yield* operation(tx);
      if (begin === BEGIN_WRITE) this.file.check();
      yield* tx.defer(raw('COMMIT'));
      return result;
    } finally {
      if (handle.open && handle.inTransaction) yield* tx.defer(raw('ROLLBACK'));
    }
  }

  private connect(): Handle {
    this.inFlight.refuseIfCutOff();
    this.file.check();
    let handle: Handle | undefined;
    try {
      // SQLite's own wait for a busy file would block the event loop.
      handle = new this.driver(this.name, { timeout: 0, fileMustExist: !this.mayCreate });
      this.file.noteOpened();
      if (this.mayCreate) this.file.shareAsFolderDoes();
      this.mayCreate = false;
      // The file does not keep these, and under WAL the default would not sync a commit.
      handle.exec(`PRAGMA synchronous = FULL; PRAGMA journal_size_limit = ${WAL_BYTES}`);
      for (const known of this.handles) if (!known.open) this.handles.delete(known);
      this.handles.add(handle);
      return handle;
    } catch (error) {
      handle?.close();
      throw sqliteFailure(error, this.name);
    }
  }
}
