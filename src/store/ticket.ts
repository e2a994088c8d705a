import { SpoolgcError } from '../core/errors.js';
import { idBytes, newId, type Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import type { Database, Executor } from '../db/database.js';
import { FOR_UPDATE, onlyIf } from '../db/dialect.js';
import { asElsewhere } from '../db/joining.js';
import { list, raw, sql, type Sql, type Value } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import { Transaction } from '../db/transaction.js';
import {
  arrivalsOf,
  completeTicketIf,
  insertArrivals,
  isArrival,
  type Arrival,
  type Headers,
} from './arrivals.js';

/** Outside a transaction the ticket commits at once, and may be discarded before the call can see that it has. */
export function transactionEnded(): SpoolgcError {
  return new SpoolgcError(
    'INVALID_CONNECTION',
    'The transaction ended before the call did, or the connection is not inside a transaction.',
    'Await the call before you commit or roll back.',
  );
}

/**
 * One call in a caller's transaction, which may commit or roll back between any two statements.
 *
 * The call's first statement inserts its ticket, a row of spoolgc_arrivals, and every later write takes effect only
 * while that row is there. So after a rollback nothing more is written, neither by itself nor in the next transaction.
 * A ticket that others can see tells of a commit, and they discard what depends on it unless it is complete.
 */
export class TicketedTransaction extends Transaction {
  override readonly isInterruptible = true;
  /** For rows of spoolgc_arrivals, which do no harm by themselves. */
  readonly unguarded: Transaction;
  readonly ticket: Id;
  isComplete = false;
  /** Holds until the caller commits or rolls back, on an engine that can tell without reading the ticket. */
  private isOpen: Sql | undefined;
  private readonly undoing: { statement: Sql; isGuarded: boolean }[] = [];
  private lastWriteTook = false;

  /** The last of `opening` is the ticket, and the others depend on it. */
  constructor(
    db: Database,
    executor: Executor,
    private readonly opening: readonly Arrival[],
  ) {
    super(db, executor, db.engine.callersIsolation);
    this.unguarded = new Transaction(db, executor, db.engine.callersIsolation);
    this.ticket = (opening.at(-1) as Arrival).id;
  }

  /** Whether its writes now read no table. What follows a complete ticket is made up for after a commit. */
  get avoidsReads(): boolean {
    return this.isComplete && this.isOpen !== undefined;
  }

  /** A subquery that has a row while writes may take effect. */
  private get stands(): Sql {
    return this.isComplete && this.isOpen
      ? sql`(SELECT 1 ${onlyIf(this.isOpen)})`
      : sql`(SELECT 1 FROM spoolgc_arrivals WHERE id = ${idBytes(this.ticket)} ${FOR_UPDATE})`;
  }

  /** Inserts the ticket, and says whether `isSound` held. If so, a call that `isReady` is complete already. */
  *open(isSound: Sql | undefined, isReady: boolean): Steps<boolean> {
    const ticket = sql`${idBytes(this.ticket)}`;
    const atOnce = isReady && isSound && sql`CASE WHEN ${isSound} THEN NULL ELSE ${ticket} END`;
    const insert = insertArrivals(this.opening, (id) => (id === this.ticket && atOnce) || ticket);
    const { writers } = this.db.engine.dialect;
    let held = false;
    try {
      if (!isSound && !writers) yield* this.unguarded.defer(insert);
      else {
        const rows = yield* this.rows(
          { held: column.flag, writer: column.optionalText },
          sql`${insert} RETURNING ${atOnce ? sql`ticket IS NULL` : (isSound ?? 0)} AS held, ${writers?.ofArrival ?? null} AS writer`,
        );
        held = rows.some((row) => row.held);
        if (rows[0]?.writer) this.isOpen = writers?.isOpen(rows[0].writer);
      }
    } catch (error) {
      throw asElsewhere(this.db, error);
    }
    this.isComplete = held && isReady;
    return held;
  }

  /** Whether others can see the ticket, as they can after a commit. */
  *hasCommitted(): Steps<boolean> {
    return yield* awaited(this.db.read((own) => isArrival(own, this.ticket)));
  }

  /** The statement must end in a condition to which another can be added with AND. */
  override *change(statement: Sql): Steps<number> {
    // A commit has ended the locks that the statement relies on.
    if (!this.isComplete && (yield* this.hasCommitted())) throw transactionEnded();
    return yield* this.guarded(sql`${statement} AND ${this.stands} = 1`);
  }

  override *defer(statement: Sql): Steps<void> {
    yield* this.change(statement);
  }

  /** Fails if the last write found the ticket gone, or the transaction has been committed. */
  *confirm(): Steps<void> {
    if (!this.lastWriteTook || (yield* this.hasCommitted())) throw transactionEnded();
  }

  /** Inserts arrivals that count only once the ticket is complete. */
  *follow(arrivals: readonly Arrival[]): Steps<void> {
    yield* this.unguarded.defer(insertArrivals(arrivals, () => sql`${idBytes(this.ticket)}`));
    // That of a large message stays, to lead to whatever of it the undoing does not reach.
    const ids = arrivals.flatMap(({ id, header }) => ('isInPlace' in header ? [] : id));
    this.undoing.push({ statement: arrivalsOf(ids).remove, isGuarded: false });
  }

  /** Leaves work for after the commit. It comes before the write that it is about, and must be harmless without it. */
  putOff<Kind extends 'references' | 'replay'>(kind: Kind, header: Headers[Kind]): Steps<void> {
    return this.unguarded.defer(insertArrivals([{ id: newId(), kind, header } as Arrival], () => sql`NULL`));
  }

  /** The one statement that makes the ticket, and all that depends on it, count. */
  *complete(): Steps<void> {
    if (this.isComplete) return;
    if (!this.isOpen && (yield* this.hasCommitted())) throw transactionEnded();
    const completion = this.isOpen
      ? completeTicketIf(this.isOpen, this.ticket)
      : sql`UPDATE spoolgc_arrivals SET ticket = NULL WHERE id = ${idBytes(this.ticket)}`;
    if ((yield* this.unguarded.change(completion)) === 0) throw transactionEnded();
    this.isComplete = true;
  }

  /** Ends a call that has not completed its ticket, and so needs it no longer. */
  *close(): Steps<void> {
    if (this.isComplete) return;
    const wasThere = (yield* this.unguarded.change(arrivalsOf([this.ticket]).remove)) > 0;
    if (!wasThere && !this.lastWriteTook) throw transactionEnded();
  }

  /** `statement` takes back what has just been written, should the call fail. It ends as for `change`. */
  onFailure(statement: Sql): void {
    this.undoing.push({ statement, isGuarded: true });
  }

  /**
   * Takes back the call's own rows, the newest first. No savepoint could: it would take the caller's along.
   * Says whether the ticket was gone already.
   */
  *undo(): Steps<boolean> {
    try {
      for (const { statement, isGuarded } of this.undoing.toReversed())
        yield* this.unguarded.defer(isGuarded ? sql`${statement} AND ${this.stands} = 1` : statement);
      return (yield* this.unguarded.change(arrivalsOf(this.opening.map(({ id }) => id)).remove)) === 0;
    } catch {
      // What is left has no complete ticket, so it is discarded after the commit.
      return false;
    }
  }

  /** Inserts rows that go into one statement, and returns their `columns` as they then are. Only if it `avoidsReads`. */
  insertReturning<C extends column.Columns>(
    target: string,
    rows: readonly (readonly Value[])[],
    ending: Sql,
    columns: C,
  ): Steps<column.Row<C>[]> {
    const names = raw(Object.keys(columns).join(', '));
    return this.rows(columns, sql`${this.guardedInsert(raw(target), rows, ending)} RETURNING ${names}`);
  }

  protected override *insertSome(target: Sql, rows: readonly (readonly Value[])[], ending: Sql): Steps<void> {
    yield* this.guarded(this.guardedInsert(target, rows, ending));
  }

  private guardedInsert(target: Sql, rows: readonly (readonly Value[])[], ending: Sql): Sql {
    const selects = rows.map((row) => sql`SELECT ${list(row)} FROM ${this.stands} k WHERE 1 = 1`);
    return sql`INSERT INTO ${target} ${list(selects, ' UNION ALL ')} ${ending}`;
  }

  private *guarded(statement: Sql): Steps<number> {
    const changed = yield* this.unguarded.change(statement);
    this.lastWriteTook = changed > 0;
    return changed;
  }
}

export function isTicketed(tx: Transaction): tx is TicketedTransaction {
  return tx.isInterruptible;
}
