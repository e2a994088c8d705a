import type { Database as Handle } from 'better-sqlite3';
import type { Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import type { Database } from '../../db/database.js';
import { asCopy, asElsewhere, type Borrowed, type Joining } from '../../db/joining.js';
import { sql, withPlaceholders, type Sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { adapterExecutor, keyFor, readOwnRow, recogniseFor } from '../callers.js';
import { sqliteFailure } from './errors.js';
import { sqliteExecutor } from './executor.js';
import type { SqliteFile } from './file.js';

/**
 * Whether this runs inside better-sqlite3's `db.transaction(() => ...)`, which commits as soon as the function
 * returns. The database does not tell that from a BEGIN that will wait for us; only the stack does.
 */
function cannotWait(): boolean {
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = Infinity;
  const { stack = '' } = new Error();
  Error.stackTraceLimit = stackTraceLimit;
  return /\bsqliteTransaction\b/.test(stack);
}

export class SqliteJoining implements Joining {
  readonly key: Id;
  readonly isSound = () => undefined;

  constructor(
    private readonly db: Database & {
      readonly file: SqliteFile;
      isLockedBy(connection: object, path: string): boolean;
    },
    private readonly storedId: Id,
  ) {
    this.key = keyFor(storedId, [db.file.inode ?? db.name]);
  }

  borrow(connection: unknown): Borrowed {
    const { engine, name } = this.db;
    const { kind, given } = recogniseFor(engine, connection);
    if (kind === 'adapter') {
      const render = (statement: Sql) => withPlaceholders(statement, engine.dialect);
      const executor = adapterExecutor(given, render, (error) => sqliteFailure(error, name));
      return { identity: given.transaction, executor, reachDriver: given.driver };
    }
    const handle = given as Handle;
    const synchronous = { isInTransaction: () => handle.inTransaction, cannotWait };
    return { identity: handle, executor: sqliteExecutor(handle, name), synchronous };
  }

  *check(tx: Transaction, { identity }: Borrowed): Steps<void> {
    try {
      // This takes the write lock, so that what is read from here on is current.
      yield* tx.defer(sql`DELETE FROM spoolgc_store WHERE 0`);
    } catch (error) {
      throw asElsewhere(this.db, error);
    }
    const facts = sql`(SELECT file FROM pragma_database_list WHERE name = 'main') AS path`;
    const { path } = yield* readOwnRow(tx, this.storedId, { path: column.text }, facts);
    if (!this.db.isLockedBy(identity, path)) throw asCopy(this.db);
  }

  confirm(): void {
    this.db.file.check();
  }
}
