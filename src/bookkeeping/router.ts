import { BatchSize } from '../batch/batch-size.js';
import { takeWithin } from '../core/collections.js';
import { hasCode, mayComeFromData, messageOf, quoted, SpoolgcError } from '../core/errors.js';
import { formatId, idBytes, type Id } from '../core/ids.js';
import { MiB } from '../core/limits.js';
import { SECOND } from '../core/time.js';
import * as column from '../db/columns.js';
import { list, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { replay, replayWithin } from '../delivery/catch-up-retained.js';
import { KnownHolders } from '../publish/known-holders.js';
import { arrivalsOf, FIRST_BARE_TICKET, type Headers } from '../store/arrivals.js';
import type { Context } from '../store/context.js';
import { bookBatch } from './batch.js';
import { listArrivals, readNewestId, type Listed } from './tickets.js';

const ROWS_PER_BATCH = 1_000;
const BYTES_PER_BATCH = 4 * MiB;
/** How long an arrival that has failed by itself is left alone. */
const REST_AFTER_FAILURE = SECOND;

const isReplay = ({ kind }: Listed) => kind === 'replay';

function nextBatch(listed: readonly Listed[]): Listed[] {
  return takeWithin(listed, BYTES_PER_BATCH, ({ row_size }) => row_size);
}

function* readReplayed(tx: Transaction, id: Id): Steps<number> {
  const statement = sql`SELECT header FROM spoolgc_arrivals WHERE id = ${idBytes(id)}`;
  return (yield* tx.row({ header: column.json<Headers['replay']>() }, statement))?.header.holderId ?? 0;
}

/** In a SQLite transaction that has the write lock. */
export function* routeWithin(store: Context, tx: Transaction): Steps<void> {
  for (const left = new Set<Id>(); ;) {
    const batch = nextBatch(yield* listArrivals(tx, left, ROWS_PER_BATCH));
    if (batch.length === 0) return;
    for (const { id } of batch.filter(isReplay)) yield* replayWithin(tx, yield* readReplayed(tx, id));
    try {
      const booked = yield* bookBatch(tx, batch, true);
      for (const id of booked.left) left.add(id);
      store.wakeups.wake(booked.woken);
    } finally {
      // The caller may have changed a subscription, and may yet roll back.
      KnownHolders.forget(tx.db);
    }
  }
}

/** An arrival that fails by itself. It stays where it is, and so do the later ones of its topic, to keep their order. */
interface Stuck {
  readonly arrival: Listed;
  readonly failure: SpoolgcError;
  readonly until: number;
}

function stuckWith(arrival: Listed, cause: unknown): Stuck {
  const message = `Arrival ${formatId(arrival.id)} cannot be routed, and holds up topic ${quoted(arrival.topic)}: ${messageOf(cause)}`;
  const hint = 'It is tried again. Remove the cause, or cancel the arrival as the operations manual says.';
  const failure = new SpoolgcError('DATABASE_ERROR', message, hint, { cause });
  return { arrival, failure, until: performance.now() + REST_AFTER_FAILURE };
}

/** Works off the arrivals on the store's own connections. */
export class Router {
  stuck: Stuck[] = [];
  /** The replays that are under way. They can take long, and wait for locks, so no message waits for them. */
  readonly replays = new Map<Id, Promise<unknown>>();
  private readonly batchSize = new BatchSize();

  constructor(private readonly store: Context) {}

  /** Deals with all that had been committed when it began. Says whether there was anything. */
  async run(): Promise<boolean> {
    const { db } = this.store;
    this.stuck = this.stuck.filter(({ until }) => until > performance.now());
    const left = new Set<Id>();
    for (let found = false, newest: Id | undefined; ; found = true) {
      const limit = Math.min(ROWS_PER_BATCH, this.batchSize.rows);
      const listed = await db.read((tx) => listArrivals(tx, left, limit, this.notHeldUp()));
      const [first] = listed;
      // Under steady traffic the table is never empty.
      if (!first || (newest && first.id > newest && first.id < FIRST_BARE_TICKET)) return found;
      const batch = nextBatch(listed);
      if (batch.length === limit || batch.length < listed.length) newest ??= await db.read(readNewestId);
      const done = await this.bookAround(batch, left);
      if (done === listed.length && done < limit && !batch.some(({ id, ticket }) => ticket === id))
        return true;
    }
  }

  /** Bare tickets stay too, since they must outlast their rows. */
  private notHeldUp(): Sql | undefined {
    if (this.stuck.length === 0) return undefined;
    const isSaid = this.stuck.some(({ arrival }) => arrival.kind === 'said');
    return sql`topic NOT IN (${list(this.stuck.map(({ arrival }) => arrival.topic))})
      AND id < ${idBytes(FIRST_BARE_TICKET)} AND kind <> ${isSaid ? 'said' : ''}`;
  }

  /** A failure cannot name its row, so halving finds it. Returns how many it has dealt with. */
  private async bookAround(batch: readonly Listed[], left: Set<Id>): Promise<number> {
    try {
      for (const id of await this.book(batch)) left.add(id);
      return batch.length;
    } catch (cause) {
      if (!mayComeFromData(cause)) throw cause;
      if (hasCode(cause, 'TRANSACTION_TOO_LARGE')) this.batchSize.shrink();
      if (batch.length > 1) return this.bookAround(batch.slice(0, Math.ceil(batch.length / 2)), left);
      this.stuck.push(stuckWith(batch[0] as Listed, cause));
      return 0;
    }
  }

  /** Returns those that are left. */
  private async book(batch: readonly Listed[]): Promise<Id[]> {
    const others = batch.filter((arrival) => !isReplay(arrival));
    const start = performance.now();
    const booked =
      others.length > 0 ? await this.store.db.transaction((tx) => bookBatch(tx, others)) : undefined;
    this.batchSize.succeeded(performance.now() - start);
    this.store.wakeups.wake(booked?.woken ?? []);
    const replays = batch.filter(isReplay).map(({ id }) => id);
    for (const id of replays) if (!this.replays.has(id)) this.replays.set(id, this.replay(id));
    return [...(booked?.left ?? []), ...replays];
  }

  private async replay(id: Id): Promise<void> {
    const { db } = this.store;
    try {
      await replay(db, await db.read((tx) => readReplayed(tx, id)));
      await db.autocommit((tx) => tx.defer(arrivalsOf([id]).remove));
    } catch {
      // Its arrival stays, and the daemon reports a replay that fails.
    } finally {
      this.replays.delete(id);
    }
  }
}
