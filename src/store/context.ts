import { SpoolgcError } from '../core/errors.js';
import type { Id } from '../core/ids.js';
import { loadTelemetry } from '../core/telemetry.js';
import * as column from '../db/columns.js';
import type { Connection, WriteOptions } from '../db/connection.js';
import type { Database, Operation } from '../db/database.js';
import { storeClosed } from '../db/failures.js';
import { asElsewhere, type Borrowed, type Joining } from '../db/joining.js';
import { frequent, sql, type Sql } from '../db/sql.js';
import { perform, type Steps } from '../db/steps.js';
import { Transaction } from '../db/transaction.js';
import { openDatabase, type StoreAddress } from '../engines/open.js';
import { type Bookkeeping, NO_BOOKKEEPING } from './bookkeeping.js';
import { joinWithoutPause, joinWithTicket, type TicketedCall } from './joining.js';
import { MessageCache } from './message-cache.js';
import { Wakeups } from './wakeups.js';

/** Something that runs in the background, such as a worker. Stopping it twice is harmless. */
interface Service {
  stop(): Promise<void>;
}

function* readStoredId(tx: Transaction): Steps<Id> {
  const store = yield* tx.row(
    { id: column.id, copy: column.nullable(column.json<object>()) },
    sql`SELECT id, copy FROM spoolgc_store`,
  );
  if (!store)
    throw new SpoolgcError(
      'NOT_A_STORE',
      `The table spoolgc_store in ${tx.db.name} is empty.`,
      'Put its row back with `spoolgc init`, or open the store with `migrate: true`.',
    );
  if (store.copy && !('checksums' in store.copy)) {
    throw new SpoolgcError(
      'COPY_UNFINISHED',
      `A copy into ${tx.db.name} has not finished.`,
      'Wait for it, or run `spoolgc copy` again.',
    );
  }
  return store.id;
}

export interface WritePlan {
  /** True if it must see every message that has been published. */
  readonly needsRouting?: boolean;
  /** In place of that, before it runs with a ticket. */
  readonly first?: () => Promise<unknown>;
}

const storeKeys = new WeakMap<Database, Id>();

/** The `key` of the store that these connections were opened to. */
export function storeKeyOf(db: Database): Id | undefined {
  return storeKeys.get(db);
}

/** An open store, as its operations see it. */
export class Context {
  /** Counts this process's changes of routing. Shared, since it may have opened one store several times. */
  static routingVersion = 0;

  readonly wakeups: Wakeups;
  readonly cache = new MessageCache();
  bookkeeping: Bookkeeping = NO_BOOKKEEPING;
  /** The connections on which a caller has changed the routing, perhaps without a commit so far. */
  readonly rerouting = new WeakSet<object>();
  /** For each connection, its latest call. Calls that overlapped would not see each other's locks. */
  private readonly turns = new WeakMap<object, Promise<unknown>>();
  private readonly services = new Set<Service>();
  private state: 'open' | 'stopping services' | 'closed' = 'open';

  private constructor(
    readonly db: Database,
    /** As it is stored. A restored dump or a copied file has the same. */
    readonly id: Id,
    private readonly joining: Joining,
  ) {
    storeKeys.set(db, joining.key);
    this.wakeups = new Wakeups(joining.key, db.openChannel?.(id));
  }

  /** Shared by this process's opens of this very store, and by no copy of it. */
  get key(): Id {
    return this.joining.key;
  }

  static async open(
    address: StoreAddress,
    options: { migrate: boolean; connections?: number },
  ): Promise<Context> {
    await loadTelemetry();
    const db = await openDatabase(address, options);
    try {
      const id = await db.read(readStoredId);
      return new Context(db, id, await db.joining(id));
    } catch (error) {
      await db.close();
      throw error;
    }
  }

  /** Runs `operation` in the caller's transaction if there is one, and otherwise in one of its own. */
  write<T>({ connection }: WriteOptions, operation: Operation<T>, plan: WritePlan = {}): T | Promise<T> {
    const { db, bookkeeping } = this;
    if (connection === undefined)
      return plan.needsRouting
        ? bookkeeping.catchUp().then(() => db.transaction(operation))
        : db.transaction(operation);
    const borrowed = this.borrow(connection);
    const { executor, identity, synchronous } = borrowed;
    const reaching = this.reachDriver(borrowed);
    if (reaching) return reaching.then((reached) => this.write({ connection: reached }, operation, plan));
    if (synchronous) {
      return perform(
        joinWithoutPause(new Transaction(db, executor), this.joining, borrowed, function* (tx) {
          if (plan.needsRouting ?? plan.first) yield* bookkeeping.catchUpWithin(tx);
          return yield* operation(tx);
        }),
      );
    }
    const first = plan.first ?? (plan.needsRouting ? () => bookkeeping.catchUp() : undefined);
    const turn = this.turns.get(identity);
    const result = Promise.resolve(this.join(borrowed, { operation, first, turn }));
    this.turns.set(
      identity,
      Promise.allSettled([turn, result]).then(() => undefined),
    );
    return result;
  }

  borrow(connection: unknown): Borrowed {
    if (this.state === 'closed') throw storeClosed();
    return this.joining.borrow(connection);
  }

  /** The connection behind a query builder, if the call is to run on that. */
  reachDriver({ identity, reachDriver }: Borrowed): Promise<Connection> | undefined {
    return reachDriver?.().then((reached) => {
      if (this.rerouting.has(identity)) this.rerouting.add(this.borrow(reached).identity);
      return reached as Connection;
    });
  }

  /** Runs a call in a caller's transaction, which may end at any point of it. */
  join<T>(borrowed: Borrowed, call: TicketedCall<T>): T | Promise<T> {
    const { db, joining, bookkeeping } = this;
    return perform(
      (function* () {
        try {
          return yield* joinWithTicket(db, joining, borrowed, call);
        } finally {
          bookkeeping.expectArrivals(borrowed);
        }
      })(),
    );
  }

  /**
   * Runs the one statement of a usual call in a caller's transaction, and says how many rows it changed. The statement
   * does nothing unless the condition that it is given holds. Undefined if the server cannot test that condition.
   */
  runAlone(borrowed: Borrowed, statement: (isSound: Sql) => Sql): Promise<number> | undefined {
    const condition = this.joining.isSound(borrowed);
    if (!condition) return undefined;
    return Promise.resolve(borrowed.executor.run(frequent(statement(condition)), false)).then(
      ({ affected }) => affected,
      (error: unknown) => {
        throw asElsewhere(this.db, error);
      },
    );
  }

  /** Like `write`, for what decides where a publish goes. What has arrived before is routed the old way. */
  reroute<T>(
    options: WriteOptions,
    operation: Operation<T>,
    plan: WritePlan = { needsRouting: true },
  ): T | Promise<T> {
    if (options.connection !== undefined) this.rerouting.add(this.borrow(options.connection).identity);
    // No store of this process uses an earlier route from then on.
    const outdate = () => Context.routingVersion++;
    const result = this.write(options, operation, plan);
    if (result instanceof Promise) return result.finally(outdate);
    outdate();
    return result;
  }

  /** Starts a service that `close` will stop. */
  adopt<T extends Service>(start: () => T): T {
    if (this.state !== 'open') throw storeClosed();
    const service = start();
    this.services.add(service);
    return service;
  }

  /** For a service that has stopped. */
  forget(service: Service): void {
    this.services.delete(service);
  }

  /** `lastWrites` runs once the services have stopped. If it fails, the connections stay open. */
  async close(lastWrites?: () => Promise<void>): Promise<void> {
    this.state = 'stopping services';
    await Promise.allSettled([...this.services].map((service) => service.stop()));
    await lastWrites?.();
    this.state = 'closed';
    await this.db.close();
  }
}
