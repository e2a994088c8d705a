import type { Database as Handle } from 'better-sqlite3';
import { DEFAULT_PATIENCE } from './database.js';
import {
  lentFile,
  MARK_LOAN,
  throwIfAborted,
  unlessAborted,
  whileLent,
  type Lender,
  type Loan,
} from './lender.js';
import { retrying } from './retry.js';
import { sql, type Sql } from './sql.js';
import type { SqliteFile } from './sqlite-file.js';
import { sqliteLink } from './sqlite-link.js';

export class SqliteLender implements Lender {
  private handle: Handle | undefined;

  constructor(
    private readonly file: SqliteFile,
    private readonly connect: () => Handle,
    /** Runs a task in its turn among the store's writes. */
    private readonly inTurn: (task: () => Promise<void>) => Promise<void>,
  ) {}

  lend(loan: Loan): Promise<void> {
    return this.inTurn(async () => {
      throwIfAborted(loan.abandon);
      const handle = await retrying(() => (this.handle ??= this.connect()), DEFAULT_PATIENCE);
      const run = (statement: Sql) => sqliteLink(handle, this.file.path).run(statement, false);
      const lent = { path: this.file.path, isOpen: true };
      try {
        await retrying(() => run(sql`BEGIN IMMEDIATE`), DEFAULT_PATIENCE);
        await run(MARK_LOAN);
        await unlessAborted(
          lentFile.run(lent, () => loan.use(handle)),
          loan.abandon,
        );
        await whileLent(() => run(sql`RELEASE ${MARK_LOAN}`));
        if ((await run(loan.conclusion)).affected === 0) await loan.finish(handle);
        this.file.check();
        await run(sql`COMMIT`);
      } catch (error) {
        // Closing rolls back, and keeps a handler that is still running from writing in autocommit.
        await this.close();
        throw error;
      } finally {
        lent.isOpen = false;
      }
    });
  }

  close(): Promise<void> {
    this.handle?.close();
    this.handle = undefined;
    return Promise.resolve();
  }
}
