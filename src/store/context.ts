import { SpoolgcError } from '../core/errors.js';
import type { Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import type { WriteOptions } from '../db/connection.js';
import type { Database, Operation } from '../db/database.js';
import { storeClosed } from '../db/failures.js';
import { StoreIdentity } from '../db/identity.js';
import { joinTransaction } from '../db/join.js';
import { type MysqlPool, openDatabase } from '../db/open.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { MessageCache } from './message-cache.js';
import { Wakeups } from './wakeups.js';

/** Something that runs in the background, such as a worker. Stopping it twice is harmless. */
interface Service {
  stop(): Promise<void>;
}

function* readStoredId(tx: Transaction): Work<Id> {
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

/** An open store, as its operations see it. */
export class Context {
  /** Counts this process's changes of routing. Shared, since it may have opened one store several times. */
  static routingVersion = 0;

  readonly wakeups: Wakeups;
  readonly cache = new MessageCache();
  private readonly services = new Set<Service>();
  private state: 'open' | 'stopping services' | 'closed' = 'open';

  private constructor(
    readonly db: Database,
    private readonly identity: StoreIdentity,
  ) {
    this.wakeups = new Wakeups(identity.key);
  }

  /** As it is stored. A restored dump or a copied file has the same. */
  get id(): Id {
    return this.identity.storedId;
  }

  /** Shared by this process's opens of this very store, and by no copy of it. */
  get key(): Id {
    return this.identity.key;
  }

  static async open(
    address: string | MysqlPool,
    options: { migrate: boolean; connections?: number },
  ): Promise<Context> {
    const db = await openDatabase(address, options);
    try {
      return new Context(db, await StoreIdentity.of(db, await db.read(readStoredId)));
    } catch (error) {
      await db.close();
      throw error;
    }
  }

  /** Runs `operation` in the caller's transaction if there is one, and otherwise in one of its own. */
  write<T>({ connection }: WriteOptions, operation: Operation<T>): T | Promise<T> {
    if (connection === undefined) return this.db.transaction(operation);
    if (this.state === 'closed') throw storeClosed();
    return joinTransaction(this.db, this.identity, connection, operation);
  }

  /** Like `write`, for what decides where a publish goes. No store of this process then uses an earlier route. */
  reroute<T>(options: WriteOptions, operation: Operation<T>): Promise<T> {
    // Not async, so that a failure on a better-sqlite3 database is thrown.
    return Promise.resolve(this.write(options, operation)).finally(() => Context.routingVersion++);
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
