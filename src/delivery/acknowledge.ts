import { checkFields } from '../core/arguments.js';
import { groupBy } from '../core/collections.js';
import { hasCode, SpoolgcError } from '../core/errors.js';
import { formatId, idBytes } from '../core/ids.js';
import { counted } from '../core/units.js';
import { atOnce } from '../db/at-once.js';
import type { WriteOptions } from '../db/connection.js';
import { onConflictUpdate, onlyIf } from '../db/dialect.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import { list, raw, sql, type Sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import { isInOrderingQueue, RELEASED } from '../store/ordering/queues.js';
import { lockReferences } from '../store/reference-locks.js';
import {
  BLOCKS_QUEUE,
  isLeased,
  markReleased,
  type Reference,
  releasedValues,
  releaseLeased,
  releaseReferences,
  UNBOOKED,
  updateReferences,
} from '../store/references.js';
import { type Deliveries, isLease, type Lease, leasesOf } from './delivery.js';
import type { Receipt } from './receipt.js';
import { notRenewed } from './renewals.js';

export interface LockedLeases {
  /** The references that these leases still have, locked. No reference is there twice. */
  readonly held: Map<Receipt, Reference>;
  /** Leases that were given up, or whose delivery has since gone to another. */
  readonly passed: Receipt[];
  /** Leases whose reference has been released, by anyone. */
  readonly gone: Receipt[];
}

/** `takesBack` says whether a lease that has passed counts again, now that nobody is at work on its message. */
export function* lockLeases(
  tx: Transaction,
  leases: readonly Receipt[],
  takesBack: (lease: Receipt, reference: Reference) => boolean = () => true,
): Steps<LockedLeases> {
  const locked: LockedLeases = { held: new Map(), passed: [], gone: [] };
  let now: number | undefined;
  const byHolder = [...groupBy(leases, (lease) => lease.holderId)].sort(([a], [b]) => a - b);
  for (const [holderId, own] of byHolder) {
    const references = yield* lockReferences(
      tx,
      holderId,
      own.map((lease) => lease.messageId),
    );
    const byMessage = new Map(references.map((reference) => [reference.message_id, reference]));
    // A worker can have a message under several leases that have run out. Only one may have it, the latest first.
    const isLatest = (lease: Receipt) => byMessage.get(lease.messageId)?.lease_token === lease.token;
    const taken = new Set(own.filter(isLatest).map((lease) => lease.messageId));
    for (const lease of own) {
      const reference = byMessage.get(lease.messageId);
      if (!reference) {
        locked.gone.push(lease);
        continue;
      }
      const stands =
        isLatest(lease) ||
        (!taken.has(lease.messageId) &&
          lease.isReclaimable &&
          lease.until > 0 &&
          takesBack(lease, reference) &&
          !isLeased(reference, (now ??= yield* readClock(tx))));
      if (!stands) {
        locked.passed.push(lease);
        continue;
      }
      taken.add(lease.messageId);
      locked.held.set(lease, reference);
    }
  }
  return locked;
}

export function leaseLost(leases: readonly Receipt[], consequence: string): SpoolgcError {
  const ids = leases.slice(0, 3).map(({ messageId }) => formatId(messageId));
  const others = leases.length > ids.length ? ` and ${counted(leases.length - ids.length, 'other')}` : '';
  return new SpoolgcError(
    'LEASE_LOST',
    `The lease on ${ids.join(', ')}${others} has ended, and the message may have gone to another consumer.`,
    `${consequence} Finish sooner, take a longer lease, or use work(), which renews leases.`,
  );
}

/** In a caller's transaction it is all or nothing, since the caller's own writes go with it. */
function* releaseLeases(tx: Transaction, leases: readonly Receipt[], isOwn: boolean) {
  const { held, passed, gone } = yield* lockLeases(tx, leases);
  const doubtful = gone.filter((lease) => !lease.acknowledged && !(isOwn && lease.mayBeAcknowledged));
  const now = doubtful.length > 0 ? yield* readClock(tx) : 0;
  // While a lease lasts nobody else gets the message, so if it is gone this is only a repeat.
  const ended = doubtful.filter((lease) => lease.until <= now);
  const lost = [...passed, ...(isOwn ? yield* notRenewed(tx, ended, now) : ended)];
  const [lone] = !isOwn && leases.length === 1 ? held.values() : [];
  if (lone) yield* updateReferences(tx, lone.holder_id, [lone.message_id], markReleased(lone));
  else if (isOwn || lost.length === 0) yield* releaseReferences(tx, [...held.values()], 'acknowledged');
  return { held, lost };
}

const LEASES_CHANGED = new Error('Not all the leases still stand.');

/** Marks the delivery as done, if its lease stands. Its bookkeeping is done later, together with those of others. */
export function markDone({ messageId, holderId, token, reference }: Lease): Sql {
  return sql`UPDATE spoolgc_refs SET ${markReleased(reference)}
    WHERE message_id = ${idBytes(messageId)} AND holder_id = ${holderId} AND lease_token = ${token}`;
}

/**
 * The same as the one statement of a call in a caller's transaction. It changes 2 rows if it succeeds. An UPDATE of a row that
 * is gone would lock the gap where publishers insert. This inserts a row instead, which counts for nothing.
 */
function markDoneIf(isSound: Sql, { messageId, holderId, token, reference }: Lease): Sql {
  const assignments = Object.entries(releasedValues(reference)).map(
    ([name, value]) =>
      sql`${raw(name)} = CASE WHEN lease_token = ${token} THEN ${value} ELSE ${raw(name)} END`,
  );
  return sql`INSERT INTO spoolgc_refs (message_id, holder_id, state, available_at, is_local, size, created_at, lease_token)
    SELECT ${idBytes(messageId)}, ${holderId}, 'held', ${BLOCKS_QUEUE + 1}, 1, ${UNBOOKED}, 0, ${RELEASED}
    ${onlyIf(isSound)} ${onConflictUpdate('spoolgc_refs', list(assignments))}`;
}

/** Whether one statement in the caller's transaction has done it. */
function* markDoneWithin(store: Context, connection: unknown, lease: Lease): Steps<boolean> {
  const borrowed = store.borrow(connection);
  const reaching = store.reachDriver(borrowed);
  if (reaching) return yield* markDoneWithin(store, yield* awaited(reaching), lease);
  const { locksGaps } = store.db.engine.callersIsolation;
  const statement = (isSound: Sql) =>
    locksGaps ? markDoneIf(isSound, lease) : sql`${markDone(lease)} AND ${isSound}`;
  return (yield* awaited(store.runAlone(borrowed, statement))) === (locksGaps ? 2 : 1);
}

/** The usual case, one receive's deliveries all in time, takes no lock first. False if it is not that case. */
async function acknowledgeAtOnce({ db, bookkeeping }: Context, leases: readonly Lease[]): Promise<boolean> {
  const [first] = leases as [Lease];
  const { holderId, token } = first;
  const isUsual = (lease: Lease) =>
    lease.holderId === holderId && lease.token === token && !lease.acknowledged;
  if (leases.length > IDS_PER_LIST || !leases.every(isUsual)) return false;
  const isLone = leases.length === 1 && !isInOrderingQueue(first.reference);
  const references = leases.map((lease) => lease.reference);
  try {
    await db.transaction(function* (tx) {
      const isDone = isLone
        ? (yield* tx.change(markDone(first))) > 0
        : yield* releaseLeased(tx, holderId, token, references);
      if (!isDone) throw LEASES_CHANGED;
    });
  } catch (error) {
    if (error === LEASES_CHANGED) return false;
    if (hasCode(error, 'COMMIT_UNKNOWN')) for (const lease of leases) lease.mayBeAcknowledged = true;
    throw error;
  }
  if (isLone) bookkeeping.expectReleases(holderId);
  for (const lease of leases) lease.acknowledged = true;
  return true;
}

export const acknowledge = atOnce(function* (
  store: Context,
  deliveries: Deliveries,
  options: WriteOptions,
): Steps<{ acknowledged: number }> {
  const { connection } = checkFields(options, 'The options', ['connection']);
  const isOwn = connection === undefined;
  const { leases, inMemory } = leasesOf(deliveries, store, options);
  const ended = inMemory.filter((lease) => lease.end({ kind: 'done' })).length;
  if (leases.length === 0) return { acknowledged: ended };
  if (isOwn && leases.every(isLease) && (yield* awaited(acknowledgeAtOnce(store, leases))))
    return { acknowledged: ended + leases.length };
  const [lone] = !isOwn && leases.length === 1 ? leases : [];
  if (lone) store.bookkeeping.expectReleases(lone.holderId);
  if (lone && isLease(lone) && (yield* markDoneWithin(store, connection, lone))) {
    lone.mayBeAcknowledged = true;
    return { acknowledged: 1 };
  }
  const { held, lost } = yield* awaited(store.write(options, (tx) => releaseLeases(tx, leases, isOwn)));
  if (lost.length === 0) for (const lease of held.keys()) lease.mayBeAcknowledged = true;
  if (isOwn) for (const lease of held.keys()) lease.acknowledged = true;
  if (lost.length > 0) {
    throw leaseLost(
      lost,
      isOwn ? 'Any others were acknowledged.' : 'None was acknowledged: roll the transaction back.',
    );
  }
  return { acknowledged: ended + held.size };
});
