import type { Database as Handle } from 'better-sqlite3';
import { DEFAULT_PATIENCE } from '../../db/database.js';
import {
  heldWriteLock,
  MARK_TRANSACTION,
  throwIfAborted,
  unlessAborted,
  unlessEnded,
  type HandlerAttempt,
  type HandlerTransactions,
} from '../../db/handler-transactions.js';
import { retrying } from '../../db/retry.js';
import { sql, type Sql } from '../../db/sql.js';
import { sqliteExecutor } from './executor.js';
import { inodeAt, type SqliteFile } from './file.js';

export class SqliteHandlerTransactions implements HandlerTransactions {
  private handle: Handle | undefined;

  constructor(
    private readonly file: SqliteFile,
    private readonly connect: () => Handle,
    /** Runs a task in its turn among the store's writes. */
    private readonly inTurn: (task: () => Promise<void>) => Promise<void>,
  ) {}

  run(attempt: HandlerAttempt): Promise<void> {
    return this.inTurn(async () => {
      throwIfAborted(attempt.abandon);
      const handle = await retrying(() => (this.handle ??= this.connect()), DEFAULT_PATIENCE);
      const run = (statement: Sql) => sqliteExecutor(handle, this.file.path).run(statement, false);
      const { path } = this.file;
      let isOpen = true;
      const lock = {
        isOf: (store: string) => isOpen && (store === path || inodeAt(store) === inodeAt(path)),
      };
      try {
        await retrying(() => run(sql`BEGIN IMMEDIATE`), DEFAULT_PATIENCE);
        await run(MARK_TRANSACTION);
        await unlessAborted(
          heldWriteLock.run(lock, () => attempt.use(handle)),
          attempt.abandon,
        );
        await unlessEnded(() => run(sql`RELEASE ${MARK_TRANSACTION}`));
        if ((await run(attempt.conclusion)).affected === 0) await attempt.finish(handle);
        this.file.check();
        await run(sql`COMMIT`);
      } catch (error) {
        // Closing rolls back, and keeps a handler that is still running from writing in autocommit.
        await this.close();
        throw error;
      } finally {
        isOpen = false;
      }
    });
  }

  close(): Promise<void> {
    this.handle?.close();
    this.handle = undefined;
    return Promise.resolve();
  }
}
