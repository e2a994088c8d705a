import { int, type Columns, type Row } from './columns.js';
import type { Database, Executor, Operation } from './database.js';
import { NOTHING, raw, sql, type Sql, type Value } from './sql.js';
import { awaited, type Steps } from './steps.js';

/** At most how long a value is when written out as hex. */
function literalBytes(value: Value): number {
  if (typeof value === 'string') return 2 * Buffer.byteLength(value) + 4;
  return value instanceof Uint8Array ? 2 * value.length + 4 : 20;
}

/** What an operation has to allow for in a transaction. */
export interface Isolation {
  /** Plain reads may miss what has been committed since the transaction began. */
  readonly hasOldSnapshot: boolean;
  /** Locking a key that is missing locks the gap around it, which blocks publishers. */
  readonly locksGaps: boolean;
  /** Even a read that locks misses the rows that are newer than the snapshot. */
  readonly hidesNewerRows: boolean;
}

/** Of the store's own transactions, and of any that has the database to itself. */
export const OWN_ISOLATION: Isolation = { hasOldSnapshot: false, locksGaps: false, hidesNewerRows: false };

/** What an operation runs its statements on. */
export class Transaction implements Isolation {
  readonly hasOldSnapshot: boolean;
  readonly locksGaps: boolean;
  readonly hidesNewerRows: boolean;
  /**
   * True in a caller's transaction that can end between two statements. An operation must then leave a valid store
   * after each of its writes, and put the bookkeeping off until after the commit.
   */
  readonly isInterruptible: boolean = false;

  constructor(
    readonly db: Database,
    protected readonly executor: Executor,
    { hasOldSnapshot, locksGaps, hidesNewerRows }: Isolation = OWN_ISOLATION,
  ) {
    this.hasOldSnapshot = hasOldSnapshot;
    this.locksGaps = locksGaps;
    this.hidesNewerRows = hidesNewerRows;
  }

  *rows<C extends Columns>(columns: C, statement: Sql): Steps<Row<C>[]> {
    const { rows } = yield* awaited(this.executor.run(statement, true));
    const readers = Object.entries(columns);
    return rows.map((found) => {
      const row: Record<string, unknown> = {};
      for (const [name, read] of readers) row[name] = read(found[name]);
      return row as Row<C>;
    });
  }

  *row<C extends Columns>(columns: C, statement: Sql): Steps<Row<C> | undefined> {
    return (yield* this.rows(columns, statement))[0];
  }

  /** The row of a statement that always has one, such as an aggregate. */
  *onlyRow<C extends Columns>(columns: C, statement: Sql): Steps<Row<C>> {
    const row = yield* this.row(columns, statement);
    if (!row) throw new Error('A statement that always returns a row returned none.');
    return row;
  }

  /** Runs a statement and returns how many rows it changed. An UPDATE must really change each row it matches. */
  *change(statement: Sql): Steps<number> {
    return (yield* awaited(this.executor.run(statement, false))).affected;
  }

  /** Runs a statement, perhaps in one round trip with the next, so its failure may surface there. */
  *defer(statement: Sql): Steps<void> {
    yield* awaited(
      this.executor.queue ? this.executor.queue(statement) : this.executor.run(statement, false),
    );
  }

  /** Makes a change, and reads some `values` in the same round trip. */
  *changeAndRead<C extends Columns>(
    change: Sql,
    columns: C,
    values: Sql,
  ): Steps<Row<C> & { changed: number }> {
    const statements = this.db.engine.dialect.countChanged(change, values);
    const last = statements.pop() as Sql;
    for (const statement of statements) yield* this.defer(statement);
    return yield* this.onlyRow({ ...columns, changed: int }, last);
  }

  /** Inserts any number of rows. `target` is the table with its column list. */
  *insert(target: string, rows: readonly (readonly Value[])[], ending: Sql = NOTHING): Steps<void> {
    const mostRows = this.db.engine.dialect.rowsPerInsert;
    for (let start = 0, end = 0; start < rows.length; start = end) {
      for (let bytes = 0; end < rows.length && end - start < mostRows; end++) {
        for (const value of rows[end] ?? []) bytes += literalBytes(value);
        if (bytes > this.db.statementBytes && end > start) break;
      }
      yield* this.insertSome(raw(target), rows.slice(start, end), ending);
    }
  }

  protected insertSome(target: Sql, rows: readonly (readonly Value[])[], ending: Sql): Steps<void> {
    return this.defer(sql`INSERT INTO ${target} ${this.db.engine.dialect.values(rows)} ${ending}`);
  }

  /** Reads what is committed now: here, unless this transaction's snapshot may be old. */
  *fresh<T>(read: Operation<T>): Steps<T> {
    return this.hasOldSnapshot ? yield* awaited(this.db.read(read)) : yield* read(this);
  }

  /** Bookkeeping that needs no caller's commit, kept out of a caller's transaction and its row locks. */
  *apart<T>(operation: Operation<T>): Steps<T> {
    const mustStay = !this.isInterruptible || this.db.engine.hasOneWriter;
    return mustStay ? yield* operation(this) : yield* awaited(this.db.transaction(operation));
  }
}
