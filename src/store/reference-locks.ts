import { chunked } from '../core/collections.js';
import { hasCode } from '../core/errors.js';
import type { Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE, FOR_UPDATE_NOWAIT, FOR_UPDATE_SKIP_LOCKED } from '../db/dialect.js';
import { refuseIfHidden } from '../db/hidden-rows.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import { NOTHING, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import {
  isReleased,
  messageIds,
  REFERENCE,
  REFERENCE_COLUMNS,
  referencesOf,
  UNBOOKED,
  type Reference,
} from './references.js';

// Locks references without ever locking a gap, where publishers insert.

function* selectReferences(
  tx: Transaction,
  holderId: number,
  ids: readonly Id[],
  lock: Sql,
): Steps<Reference[]> {
  let found: Reference[] = [];
  for (const batch of chunked(ids, IDS_PER_LIST)) {
    const { rows } = referencesOf(holderId, batch);
    found = found.concat(yield* tx.rows(REFERENCE, sql`SELECT ${REFERENCE_COLUMNS} FROM ${rows} ${lock}`));
  }
  return found;
}

/** Fails rather than take a reference that is newer than the caller's snapshot for one that is gone. */
function* lockVisible(tx: Transaction, holderId: number, ids: readonly Id[], lock: Sql): Steps<Reference[]> {
  const locked = yield* selectReferences(tx, holderId, ids, lock);
  if (!tx.hidesNewerRows || locked.length === ids.length) return locked;
  const got = new Set(messageIds(locked));
  const missed = ids.filter((id) => !got.has(id));
  yield* refuseIfHidden(tx, 'reference', function* (from) {
    return messageIds(yield* selectReferences(from, holderId, missed, NOTHING));
  });
  return locked;
}

/** Those of the ids that have a reference: by what is committed now, or because this transaction has added one. */
function* existingAmong(tx: Transaction, holderId: number, ids: readonly Id[]): Steps<Id[]> {
  const committed = new Set(
    messageIds(yield* tx.fresh((own) => selectReferences(own, holderId, ids, NOTHING))),
  );
  const others = ids.filter((id) => !committed.has(id));
  for (const { message_id, size } of yield* selectReferences(tx, holderId, others, NOTHING))
    if (size === UNBOOKED) committed.add(message_id);
  return ids.filter((id) => committed.has(id));
}

/** Locks the holder's references to these messages, waiting for them, and returns them, also those marked as released. */
export function* lockReferenceRows(
  tx: Transaction,
  holderId: number,
  ids: readonly Id[],
): Steps<Reference[]> {
  const inKeyOrder = [...new Set(ids)].sort();
  // Locking a missing key would lock the gap around it, where publishers insert.
  const existing = tx.locksGaps ? yield* existingAmong(tx, holderId, inKeyOrder) : inKeyOrder;
  return yield* lockVisible(tx, holderId, existing, FOR_UPDATE);
}

/** Locks the holder's references to these messages, waiting for them, and returns those that it still has. */
export function* lockReferences(tx: Transaction, holderId: number, ids: readonly Id[]): Steps<Reference[]> {
  return (yield* lockReferenceRows(tx, holderId, ids)).filter((reference) => !isReleased(reference));
}

/** Undefined if another transaction has locked any of them. */
function* tryToLock(tx: Transaction, holderId: number, ids: readonly Id[]): Steps<Reference[] | undefined> {
  try {
    return yield* selectReferences(tx, holderId, ids, FOR_UPDATE_NOWAIT);
  } catch (error) {
    if (hasCode(error, 'LOCK_TIMEOUT')) return undefined;
    throw error;
  }
}

function* rollsBackOnTimeout(tx: Transaction): Steps<boolean> {
  return (yield* tx.onlyRow(
    { is_on: column.flag },
    sql`SELECT ${tx.db.engine.dialect.rollsBackOnTimeout} AS is_on`,
  )).is_on;
}

/** Locks those that nobody else has locked. In a caller's transaction, pass only ids that it has read. */
export function* lockFreeReferences(
  tx: Transaction,
  holderId: number,
  ids: readonly Id[],
): Steps<Reference[]> {
  if (!tx.locksGaps || (yield* rollsBackOnTimeout(tx))) {
    return yield* lockVisible(tx, holderId, ids, FOR_UPDATE_SKIP_LOCKED);
  }
  // Skipping a row would lock the gap after it, where publishers insert.
  const all = yield* tryToLock(tx, holderId, ids);
  if (all || ids.length === 1) return all ?? [];
  const free: Reference[] = [];
  for (const id of ids) free.push(...((yield* tryToLock(tx, holderId, [id])) ?? []));
  return free;
}
