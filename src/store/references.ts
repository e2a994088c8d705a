import { chunked, groupBy, sumOf } from '../core/collections.js';
import { hasCode } from '../core/errors.js';
import { idBytes, type Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import {
  FOR_UPDATE,
  FOR_UPDATE_NOWAIT,
  FOR_UPDATE_SKIP_LOCKED,
  onConflictKeep,
  ROWS_JUST_CHANGED,
} from '../db/dialect.js';
import { byIds, IDS_PER_LIST, type KeyList } from '../db/key-list.js';
import { sql, type Sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { addDeadlines, removeDeadlines } from './deadlines.js';
import { joinLines, leaveLines } from './lines.js';
import { ACTIVE_LOG, appendToLog, logNumber, nominate, readActiveLog, type LogNumber } from './logs.js';
import { recordUsage, UsageSums } from './usage.js';

export type ReferenceState = 'queued' | 'parked' | 'suspended' | 'held';

export const REFERENCE_STATES = ['queued', 'parked', 'suspended', 'held'] as const;

export const REFERENCE = {
  message_id: column.id,
  holder_id: column.int,
  state: column.oneOf<ReferenceState>(),
  available_at: column.int,
  is_local: column.flag,
  size: column.int,
  attempts: column.int,
  lease_token: column.int,
  expires_at: column.nullable(column.int),
  ordering_key: column.nullable(column.text),
  line_position: column.nullable(column.int),
};

export const REFERENCE_COLUMNS = sql`t.message_id, t.holder_id, t.state, t.available_at, t.is_local, t.size,
  t.attempts, t.lease_token, t.expires_at, t.ordering_key, t.line_position`;

export type Reference = column.Row<typeof REFERENCE>;

export type NewReference = Pick<
  Reference,
  'message_id' | 'holder_id' | 'state' | 'available_at' | 'is_local' | 'size'
> &
  Partial<Pick<Reference, 'expires_at' | 'ordering_key' | 'line_position'>>;

/** The size of a row that exists only to be locked, and never outlives the statement that follows. */
export const PLACEHOLDER_SIZE = -1;

export function referencesOf(holderId: number, ids: readonly Id[]): KeyList {
  return byIds('spoolgc_refs', 'message_id', ids, { holder_id: holderId });
}

export function messageIds(references: readonly { message_id: Id }[]): Id[] {
  return references.map((reference) => reference.message_id);
}

/**
 * Inserts references and counts them. For a message stored earlier, `touchMessages` must come first.
 * `usage` may bring further changes, to be recorded in the same row.
 */
export function* addReferences(
  tx: Transaction,
  references: readonly NewReference[],
  { log, now, usage = new UsageSums() }: { log: LogNumber; now: number; usage?: UsageSums },
): Work<void> {
  const counts = new Map<Id, number>();
  const rows = references.map((added) => {
    usage.add(added.holder_id, 1, added.size);
    if (!added.is_local) counts.set(added.message_id, (counts.get(added.message_id) ?? 0) + 1);
    return [
      idBytes(added.message_id),
      added.holder_id,
      added.state,
      added.available_at,
      Number(added.is_local),
      added.size,
      now,
      added.expires_at ?? null,
      added.ordering_key ?? null,
      added.line_position ?? null,
    ];
  });
  yield* tx.insert(
    `spoolgc_refs (message_id, holder_id, state, available_at, is_local, size, created_at,
       expires_at, ordering_key, line_position)`,
    rows,
  );
  for (const [delta, group] of groupBy(counts, ([, count]) => count)) {
    yield* appendToLog(
      tx,
      log,
      delta,
      group.map(([id]) => id),
    );
  }
  yield* addDeadlines(tx, references);
  yield* joinLines(tx, references);
  yield* recordUsage(tx, usage);
}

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

/** Changes locked references of one holder, all in the same way. */
export function* updateReferences(
  tx: Transaction,
  holderId: number,
  ids: readonly Id[],
  assignments: Sql,
): Work<void> {
  for (const batch of chunked(ids, IDS_PER_LIST))
    yield* tx.write(referencesOf(holderId, batch).update(tx.db, assignments));
}

/** Lets go of references that this transaction has locked. */
export function* releaseReferences(
  tx: Transaction,
  references: readonly Reference[],
  { expired = false } = {},
): Work<void> {
  for (const [holderId, released] of groupBy(references, (reference) => reference.holder_id)) {
    for (const batch of chunked(messageIds(released), IDS_PER_LIST))
      yield* tx.write(referencesOf(holderId, batch).remove);
  }
  const isCounted = references.some((reference) => !reference.is_local);
  yield* accountForRelease(tx, references, isCounted ? yield* tx.fresh(readActiveLog) : 1, expired);
}

/**
 * Lets go of deliveries that one holder leased together, without locking them first. False if any no longer
 * has the token: the transaction must then be rolled back. Not for a caller's transaction.
 */
export function* releaseLeased(
  tx: Transaction,
  holderId: number,
  token: number,
  references: readonly Reference[],
): Work<boolean> {
  yield* tx.write(
    referencesOf(holderId, messageIds(references).sort()).removeIf(sql`lease_token = ${token}`),
  );
  const { deleted, log } = yield* tx.onlyRow(
    { deleted: column.int, log: logNumber },
    sql`SELECT ${ROWS_JUST_CHANGED} AS deleted, ${ACTIVE_LOG} AS log`,
  );
  if (deleted === references.length) yield* accountForRelease(tx, references, log, false);
  return deleted === references.length;
}

/** Acknowledgement, release, expiry, retention and unsubscribing all end here, once the rows are deleted. */
function* accountForRelease(
  tx: Transaction,
  references: readonly Reference[],
  log: LogNumber,
  expired: boolean,
): Work<void> {
  const usage = new UsageSums();
  for (const [holderId, released] of groupBy(references, (reference) => reference.holder_id)) {
    yield* appendToLog(tx, log, -1, messageIds(released.filter((reference) => !reference.is_local)));
    usage.add(
      holderId,
      -released.length,
      -sumOf(released, ({ size }) => size),
      expired ? released.length : 0,
    );
  }
  yield* nominate(tx, messageIds(references.filter((reference) => reference.is_local)));
  yield* removeDeadlines(tx, references);
  yield* leaveLines(tx, references);
  yield* recordUsage(tx, usage);
}

/** Moves the end of a locked reference; undefined means never. */
export function* setExpiry(tx: Transaction, reference: Reference, expiresAt: number | undefined): Work<void> {
  if (reference.expires_at === expiresAt) return;
  yield* removeDeadlines(tx, [reference]);
  yield* addDeadlines(tx, [{ ...reference, expires_at: expiresAt }]);
  yield* updateReferences(
    tx,
    reference.holder_id,
    [reference.message_id],
    sql`expires_at = ${expiresAt ?? null}`,
  );
}

export function isLeased(reference: Reference, now: number): boolean {
  return reference.state === 'queued' && reference.lease_token !== 0 && reference.available_at > now;
}
