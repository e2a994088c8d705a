import type { EventEmitter } from 'node:events';
import type { Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import type { Executor, Outcome } from '../../db/database.js';
import { asCopy, outsideTransaction, refused, type Borrowed, type Joining } from '../../db/joining.js';
import { sql, type Sql } from '../../db/sql.js';
import { awaited, type Steps } from '../../db/steps.js';
import { Transaction } from '../../db/transaction.js';
import { adapterExecutor, keyFor, readOwnRow, recogniseFor } from '../callers.js';
import { postgresFailure } from './errors.js';
import { withOriginalText, type Statement } from './executor.js';
import { STARTED, type ServerDatabase } from './server.js';
import { parserOf } from './values.js';

/** In the place of the parsers that an application has set, for its client or for all of pg. */
const OWN_TYPES = { getTypeParser: parserOf };

/** A client of an application's pg, of any version. */
interface CallersClient {
  readonly binary?: boolean;
  readonly readyForQuery?: boolean;
  readonly connection?: EventEmitter;
  getTransactionStatus?(): string | null;
  query(
    statement: Statement & { types: typeof OWN_TYPES },
  ): Promise<{ rows: Outcome['rows']; rowCount: number | null }>;
}

/** Follows the state of a client's transaction, which the server reports after every statement. */
class TransactionWatch {
  private static readonly all = new WeakMap<CallersClient, TransactionWatch>();
  private status: string | null | undefined;
  readonly onEnd = new Set<() => void>();

  private constructor(private readonly client: CallersClient) {
    this.status = client.getTransactionStatus?.();
    // The client's own listener runs between these two. It calls a query's callback before it sends the next query.
    client.connection?.prependListener('readyForQuery', () => (this.status = undefined));
    client.connection?.on('readyForQuery', ({ status }: { status: string }) => {
      this.status = status;
      if (status !== 'I') return;
      for (const listener of this.onEnd) listener();
      this.onEnd.clear();
    });
  }

  static of(client: CallersClient): TransactionWatch {
    const watch = TransactionWatch.all.get(client) ?? new TransactionWatch(client);
    TransactionWatch.all.set(client, watch);
    return watch;
  }

  /** In a transaction (T), or idle (I). Neither is sure while a statement is under way, which may change it. */
  isSurely(status: 'T' | 'I'): boolean {
    return this.status === status && this.client.readyForQuery === true;
  }
}

interface PostgresBorrowed extends Borrowed {
  /** Whether its next statement will run inside a transaction. A statement cannot ask the server that. */
  isSurelyOpen(): boolean;
}

const PLACE = sql`(${STARTED} || ' ' || current_database())`;

export function* readPostgresPlace(tx: Transaction): Steps<string> {
  return (yield* tx.onlyRow({ place: column.text }, sql`SELECT ${PLACE} AS place`)).place;
}

export class PostgresJoining implements Joining {
  readonly key: Id;

  constructor(
    private readonly db: ServerDatabase,
    private readonly storedId: Id,
    private home: string,
  ) {
    // A store follows its address, so one opened after a failover is the one that was opened before it.
    this.key = keyFor(storedId, [`${home} ${db.renderer.schema}`, db.name]);
  }

  /** It reads no table, so it makes no SERIALIZABLE transaction conflict with another. */
  isSound(borrowed: Borrowed): Sql | undefined {
    return (borrowed as PostgresBorrowed).isSurelyOpen() ? sql`(${PLACE} = ${this.home})` : undefined;
  }

  borrow(connection: unknown): PostgresBorrowed {
    const { engine, name, renderer } = this.db;
    const { kind, given } = recogniseFor(engine, connection);
    const failureOf = (error: unknown) => postgresFailure(error, name);
    if (kind === 'adapter') {
      return {
        identity: given.transaction,
        executor: withOriginalText(
          adapterExecutor(given, (statement) => renderer.render(statement), failureOf),
        ),
        reachDriver: given.driver,
        isSurelyOpen: () => given.refusesOnceEnded === true,
      };
    }
    const client = given as CallersClient;
    if (client.binary)
      throw refused('has `binary: true`, with which pg corrupts bytes', 'Use one without it.');
    const watch = TransactionWatch.of(client);
    if (watch.isSurely('I')) throw outsideTransaction();
    const run: Executor['run'] = (statement) =>
      client.query({ ...renderer.render(statement), types: OWN_TYPES }).then(
        ({ rows, rowCount }) => ({ rows, affected: rowCount ?? 0 }),
        (error: unknown) => Promise.reject(failureOf(error)),
      );
    return {
      identity: client,
      executor: { run },
      isSurelyOpen: () => watch.isSurely('T'),
      onEnd: (listener) => watch.onEnd.add(listener),
    };
  }

  *check(tx: Transaction): Steps<void> {
    const { place } = yield* readOwnRow(tx, this.storedId, { place: column.text }, sql`${PLACE} AS place`);
    if (place === this.home) return;
    this.home = yield* awaited(
      tx.db.transaction(function* (own) {
        // A demoted server refuses this, which makes the store follow its address to the new primary.
        yield* own.defer(sql`DELETE FROM spoolgc_store WHERE false`);
        return yield* readPostgresPlace(own);
      }),
    );
    if (place !== this.home) throw asCopy(this.db);
  }

  confirm(): void {
    // The server answers for what it has taken.
  }
}
