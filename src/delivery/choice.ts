import { hasExpired } from '../collector/expiry.js';
import { chunked, takeWithin } from '../core/collections.js';
import { type Id, LOWEST_ID } from '../core/ids.js';
import { LIMITS, MiB } from '../core/limits.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE_SKIP_LOCKED } from '../db/dialect.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { backlogQuery, type Place, readPlaces } from '../store/backlog.js';
import { lockFreeReferences } from '../store/reference-locks.js';
import {
  messageIds,
  REFERENCE,
  type Reference,
  REFERENCE_COLUMNS,
  releaseReferences,
} from '../store/references.js';
import { spoolOf } from '../store/spool.js';
import { mayWait } from './lookahead.js';
import { retryPolicy } from './policy.js';
import { dueOf, type Queue } from './queue.js';
import { LOOK_BACK, type QueueScans } from './queue-scans.js';
import { isSuspect } from './suspects.js';
import { LEASE_RAN_OUT, suspend } from './suspend.js';
import { lockUrgent } from './urgent.js';

/** How many expired or worn-out deliveries one transaction clears out of the way. */
const CLEARED_PER_BATCH = 1_000;
/** The most bytes of properties and lists of parts in one batch. */
const ROW_BYTES_PER_BATCH = 16 * MiB;

export interface Wanted {
  /** How many are to be handled now. */
  readonly max: number;
  /** How many in all, with those that are leased ahead. */
  readonly most: number;
  /** Of a worker: whether it may take this suspect. */
  readonly admits: ((suspect: Reference) => boolean) | undefined;
}

/** Locks up to `limit` deliveries that are due, oldest first, skipping those that others have locked. */
function* lockDue(
  tx: Transaction,
  holderId: number,
  now: number,
  limit: number,
  after: Place | undefined,
  scans: QueueScans,
): Steps<Reference[]> {
  if (tx.db.engine.locksOnlyResults && !tx.hasOldSnapshot) {
    const due = backlogQuery({ ...dueOf(holderId, now), after, limit });
    const scan = tx.rows(REFERENCE, sql`SELECT ${REFERENCE_COLUMNS} ${due} ${FOR_UPDATE_SKIP_LOCKED}`);
    return yield* after ? scan : scans.timed(scan);
  }
  // Picked by a plain read, then locked by key. A locking read of the range would also lock the row beyond
  // it, which is another subscription's, and under REPEATABLE READ the gaps where publishers insert.
  let locked: Reference[] = [];
  for (let last: Place | undefined = after; locked.length < limit;) {
    const wanted = limit - locked.length;
    const range = { ...dueOf(holderId, now), after: last, limit: wanted };
    const scan = tx.fresh((own) => readPlaces(own, range));
    const candidates: Place[] = yield* last ? scan : scans.timed(scan);
    const current = yield* lockFreeReferences(tx, holderId, messageIds(candidates));
    locked = locked.concat(
      current.filter(({ state, available_at }) => state === 'queued' && available_at <= now),
    );
    if (candidates.length < wanted) break;
    last = candidates.at(-1);
  }
  return locked;
}

/** The first of them, as many as fit in memory with their properties. */
function* takeFitting(tx: Transaction, references: Reference[]): Steps<Reference[]> {
  if (references.length * LIMITS.propertiesBytes <= ROW_BYTES_PER_BATCH) return references;
  const sizes = new Map<Id, number>();
  for (const ids of chunked(messageIds(references), IDS_PER_LIST)) {
    const statement = sql`SELECT t.id, t.row_size FROM ${spoolOf(ids).rows}`;
    for (const { id, row_size } of yield* tx.rows({ id: column.id, row_size: column.int }, statement))
      sizes.set(id, row_size);
  }
  return takeWithin(references, ROW_BYTES_PER_BATCH, ({ message_id }) => sizes.get(message_id) ?? 0);
}

/** The deliveries that one claim takes. It clears away the undeliverable ones that it meets. */
export class Choice {
  /** Locked, in the order of their delivery. */
  taken: Reference[] = [];
  /** Those that it suspended, since the lease of their last attempt had run out. */
  readonly wornOut: Id[] = [];
  /** True if another claim may find what this one did not. */
  mayFindMore = false;
  private readonly urgent = new Set<Id>();

  constructor(
    private readonly tx: Transaction,
    private readonly queue: Queue,
    private readonly wanted: Wanted,
  ) {}

  /** Takes those that have a priority. Returns true if it gave up, for the many that it could not take. */
  *takeUrgent(): Steps<boolean> {
    const { tx, queue, wanted } = this;
    let passed = 0;
    const stillWanted = () =>
      this.taken.length < wanted.max && passed < CLEARED_PER_BATCH
        ? wanted.most - this.taken.length + passed
        : 0;
    const consider = this.consider.bind(this);
    const { urgent } = this;
    yield* lockUrgent(tx, queue.id, queue.now, stillWanted, function* (due) {
      for (const { message_id } of due) urgent.add(message_id);
      passed += yield* consider(due);
    });
    return passed >= CLEARED_PER_BATCH;
  }

  /** Takes those that have been due the longest. */
  *takeOldest(scans: QueueScans): Steps<void> {
    const { tx, queue, wanted, urgent } = this;
    const first = this.taken.length;
    // The new head of an ordering queue has been due since it was published.
    const skipsFront = scans.maySkipFront && !queue.has_wakes && !queue.is_held_up;
    let after: Place | undefined = skipsFront
      ? { available_at: scans.lastFound - LOOK_BACK, message_id: LOWEST_ID }
      : undefined;
    for (let passed = 0; this.taken.length < wanted.max;) {
      const limit = wanted.most - this.taken.length + passed + urgent.size;
      const due = yield* lockDue(tx, queue.id, queue.now, limit, after, scans);
      passed += yield* this.consider(due.filter(({ message_id }) => !urgent.has(message_id)));
      if (due.length < limit || passed >= CLEARED_PER_BATCH) break;
      after = due.at(-1);
    }
    scans.lastFound = this.taken[first]?.available_at ?? scans.lastFound;
    // A worker asks again by itself, but whoever receives nothing may conclude that nothing is due.
    if (skipsFront && this.taken.length === 0 && !wanted.admits) {
      scans.rewind();
      this.mayFindMore = true;
    }
  }

  /** Leaves out those that may not be leased ahead, and those that do not fit in memory. */
  *trim(): Steps<void> {
    const { queue, wanted } = this;
    const unfit = this.taken.findIndex(
      (reference, index) => index >= wanted.max && !mayWait(reference, queue.settings, queue.now),
    );
    const eligible = unfit < 0 ? this.taken : this.taken.slice(0, unfit);
    this.taken = yield* takeFitting(this.tx, eligible);
    this.mayFindMore ||= this.taken.length < eligible.length;
  }

  /** Takes what it can of these, and returns how many it has passed over. */
  private *consider(due: Reference[]): Steps<number> {
    const { taken, wanted } = this;
    const deliverable = yield* this.clearUndeliverable(due);
    const before = taken.length;
    for (const reference of deliverable)
      if (taken.length < wanted.max ? this.mayBegin(reference) : taken.length < wanted.most)
        taken.push(reference);
    // A release can pass an ordering key on.
    this.mayFindMore ||= deliverable.length < due.length && !this.tx.isInterruptible;
    return due.length - (taken.length - before);
  }

  private mayBegin(reference: Reference): boolean {
    const { admits } = this.wanted;
    return !admits || !isSuspect(reference, retryPolicy(this.queue.settings).attempts) || admits(reference);
  }

  /** Releases the deliveries that expired, suspends those out of attempts, and returns the others. */
  private *clearUndeliverable(due: Reference[]): Steps<Reference[]> {
    const { tx, queue } = this;
    const expired = due.filter((reference) => hasExpired(reference, queue.now));
    if (!tx.isInterruptible) yield* releaseReferences(tx, expired, 'expired');
    const alive = due.filter((reference) => !hasExpired(reference, queue.now));
    const { attempts } = retryPolicy(queue.settings);
    const isWornOut = (reference: Reference) => reference.attempts >= attempts && reference.lease_token !== 0;
    yield* suspend(tx, queue.id, alive.filter(isWornOut), LEASE_RAN_OUT);
    for (const { message_id } of alive.filter(isWornOut)) this.wornOut.push(message_id);
    return alive.filter((reference) => !isWornOut(reference));
  }
}
