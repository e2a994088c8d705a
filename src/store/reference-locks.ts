import { chunked } from '../core/collections.js';
import { hasCode } from '../core/errors.js';
import { idBytes, type Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE, onConflictKeep, FOR_UPDATE_NOWAIT, FOR_UPDATE_SKIP_LOCKED } from '../db/dialect.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import { sql, type Sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import {
  referencesOf,
  REFERENCE,
  REFERENCE_COLUMNS,
  PLACEHOLDER_SIZE,
  messageIds,
  type Reference,
} from './references.js';

// Locks references without ever locking a gap, where publishers insert.

function* selectReferences(
  tx: Transaction,
  holderId: number,
  ids: readonly Id[],
  lock: Sql,
): Work<Reference[]> {
  let found: Reference[] = [];
  for (const batch of chunked(ids, IDS_PER_LIST)) {
    const { rows } = referencesOf(holderId, batch);
    found = found.concat(yield* tx.rows(REFERENCE, sql`SELECT ${REFERENCE_COLUMNS} FROM ${rows} ${lock}`));
  }
  return found;
}

/** Locks the holder's references to these messages, waiting for them, and returns those that exist. */
export function* lockReferences(tx: Transaction, holderId: number, ids: readonly Id[]): Work<Reference[]> {
  const inKeyOrder = [...new Set(ids)].sort();
  if (!tx.mayBeRepeatableRead) return yield* selectReferences(tx, holderId, inKeyOrder, FOR_UPDATE);

  // Locking a missing key would lock the gap around it, where publishers insert. So none may be missing.
  yield* tx.insert(
    'spoolgc_refs (message_id, holder_id, state, available_at, is_local, size, created_at)',
    inKeyOrder.map((id) => [idBytes(id), holderId, 'held', 0, 0, PLACEHOLDER_SIZE, 0]),
    onConflictKeep('size'),
  );
  const locked = yield* selectReferences(tx, holderId, inKeyOrder, FOR_UPDATE);
  const placeholders = locked.filter(({ size }) => size === PLACEHOLDER_SIZE);
  for (const batch of chunked(messageIds(placeholders), IDS_PER_LIST)) {
    yield* tx.write(referencesOf(holderId, batch).remove);
  }
  return locked.filter(({ size }) => size !== PLACEHOLDER_SIZE);
}

/** Undefined if another transaction has locked any of them. */
function* tryToLock(tx: Transaction, holderId: number, ids: readonly Id[]): Work<Reference[] | undefined> {
  try {
    return yield* selectReferences(tx, holderId, ids, FOR_UPDATE_NOWAIT);
  } catch (error) {
    if (hasCode(error, 'LOCK_TIMEOUT')) return undefined;
    throw error;
  }
}

/** Whether a lock that NOWAIT cannot get undoes the whole transaction. */
function* rollsBackOnTimeout(tx: Transaction): Work<boolean> {
  return (yield* tx.onlyRow({ is_on: column.flag }, sql`SELECT @@innodb_rollback_on_timeout AS is_on`)).is_on;
}

/** Locks those that nobody else has locked. In a caller's transaction, pass only ids that it has read. */
export function* lockFreeReferences(
  tx: Transaction,
  holderId: number,
  ids: readonly Id[],
): Work<Reference[]> {
  if (!tx.mayBeRepeatableRead || (yield* rollsBackOnTimeout(tx))) {
    return yield* selectReferences(tx, holderId, ids, FOR_UPDATE_SKIP_LOCKED);
  }
  // Skipping a row would lock the gap after it, where publishers insert.
  const all = yield* tryToLock(tx, holderId, ids);
  if (all || ids.length === 1) return all ?? [];
  const free: Reference[] = [];
  for (const id of ids) free.push(...((yield* tryToLock(tx, holderId, [id])) ?? []));
  return free;
}
