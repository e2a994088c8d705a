import { takeWithin } from '../core/collections.js';
import { mayComeFromData } from '../core/errors.js';
import { idBytes, type Id } from '../core/ids.js';
import { MiB } from '../core/limits.js';
import { SECOND } from '../core/time.js';
import { Pace } from '../collector/pace.js';
import * as column from '../db/columns.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { replay, replayWithin } from '../delivery/replay.js';
import { arrivalsOf, type Headers } from '../store/arrivals.js';
import type { Context } from '../store/context.js';
import { bookBatch } from './batch.js';
import { listArrivals, type Listed } from './tickets.js';

const ROWS_PER_BATCH = 1_000;
const BYTES_PER_BATCH = 4 * MiB;
/** How long an arrival that has failed by itself is passed over. */
const REST_AFTER_FAILURE = 10 * SECOND;

/** A replay is a batch by itself. */
function nextBatch(listed: readonly Listed[]): Listed[] {
  const firstReplay = listed.findIndex(({ kind }) => kind === 'replay');
  const rows = firstReplay < 0 ? listed : listed.slice(0, Math.max(1, firstReplay));
  return takeWithin(rows, BYTES_PER_BATCH, ({ row_size }) => row_size);
}

function* readReplayed(tx: Transaction, id: Id): Work<number> {
  const statement = sql`SELECT header FROM spoolgc_arrivals WHERE id = ${idBytes(id)}`;
  return (yield* tx.row({ header: column.json<Headers['replay']>() }, statement))?.header.holderId ?? 0;
}

/** In a SQLite transaction that has the write lock. */
export function* routeWithin(store: Context, tx: Transaction): Work<void> {
  for (const left = new Set<Id>(); ;) {
    const batch = nextBatch(yield* listArrivals(tx, left, ROWS_PER_BATCH));
    const [first] = batch;
    if (!first) return;
    if (first.kind === 'replay') yield* replayWithin(tx, yield* readReplayed(tx, first.id));
    const booked = yield* bookBatch(tx, batch, true);
    for (const id of booked.left) left.add(id);
    store.wakeups.wake(booked.woken);
  }
}

/** Works off the arrivals on the store's own connections. */
export class Router {
  /** Set while an arrival fails by itself. It stays where it is, and the others go past it. */
  stuck: { readonly ids: Set<Id>; readonly cause: unknown; readonly until: number } | undefined;
  private readonly pace = new Pace();

  constructor(private readonly store: Context) {}

  /** Deals with all that had been committed when it began. Says whether there was anything. */
  async run(): Promise<boolean> {
    if (performance.now() > (this.stuck?.until ?? 0)) this.stuck = undefined;
    const left = new Set(this.stuck?.ids);
    for (let found = false; ; found = true) {
      const limit = Math.min(ROWS_PER_BATCH, this.pace.rows);
      const listed = await this.store.db.read((tx) => listArrivals(tx, left, limit));
      if (listed.length === 0) return found;
      const batch = nextBatch(listed);
      const done = await this.bookAround(batch, left);
      // Under steady traffic the table is never empty.
      if (done === listed.length && done < limit && !batch.some(({ id, ticket }) => ticket === id)) return true;
    }
  }

  /** A failure cannot name its row, so halving finds it. Returns how many it has dealt with. */
  private async bookAround(batch: readonly Listed[], left: Set<Id>): Promise<number> {
    const [first] = batch as [Listed];
    try {
      for (const id of await this.book(batch)) left.add(id);
      return batch.length;
    } catch (cause) {
      if (!mayComeFromData(cause)) throw cause;
      this.pace.shrink();
      if (batch.length > 1) return this.bookAround(batch.slice(0, Math.ceil(batch.length / 2)), left);
      this.stuck ??= { ids: new Set(), cause, until: performance.now() + REST_AFTER_FAILURE };
      // Its ticket must outlast it.
      for (const id of [first.id, first.ticket ?? first.id]) for (const ids of [left, this.stuck.ids]) ids.add(id);
      return 0;
    }
  }

  private async book(batch: readonly Listed[]): Promise<Id[]> {
    const [{ db, wakeups }, [first]] = [this.store, batch as [Listed]];
    if (first.kind === 'replay') {
      await replay(db, await db.read((tx) => readReplayed(tx, first.id)));
      await db.autocommit((tx) => tx.write(arrivalsOf([first.id]).remove));
      return [];
    }
    const start = performance.now();
    const { left, woken } = await db.transaction((tx) => bookBatch(tx, batch));
    this.pace.succeeded(performance.now() - start);
    wakeups.wake(woken);
    return left;
  }
}
