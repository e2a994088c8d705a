import { chunked, groupBy, sumOf } from '../core/collections.js';
import { idBytes, type Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { ROWS_JUST_CHANGED } from '../db/dialect.js';
import { byIds, byKeys, IDS_PER_LIST, type KeyList } from '../db/key-list.js';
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
  expires_at: column.optionalInt,
  ordering_key: column.optionalText,
  line_position: column.optionalInt,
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

/** All references to these messages, by message, in the order of the holders. */
export function* readReferencesTo(tx: Transaction, ids: readonly Id[]): Work<Map<Id, Reference[]>> {
  const { rows } = byIds('spoolgc_refs', 'message_id', [...new Set(ids)]);
  const references = yield* tx.rows(REFERENCE, sql`SELECT ${REFERENCE_COLUMNS} FROM ${rows}`);
  return groupBy(
    references.sort((a, b) => a.holder_id - b.holder_id),
    (reference) => reference.message_id,
  );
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

/** A batch of expiries can have as many holders as references, and takes one statement all the same. */
function keyListOf(references: readonly Reference[]): KeyList {
  const holderId = references[0]?.holder_id ?? 0;
  if (references.every(({ holder_id }) => holder_id === holderId))
    return referencesOf(holderId, messageIds(references));
  const keys = references.map(({ message_id, holder_id }) => [message_id, holder_id]);
  return byKeys('spoolgc_refs', { message_id: 'id', holder_id: 'int' }, keys);
}

/** Lets go of references that this transaction has locked. */
export function* releaseReferences(
  tx: Transaction,
  references: readonly Reference[],
  { expired = false } = {},
): Work<void> {
  for (const batch of chunked(references, IDS_PER_LIST)) yield* tx.write(keyListOf(batch).remove);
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
    usage.add(
      holderId,
      -released.length,
      -sumOf(released, ({ size }) => size),
      expired ? released.length : 0,
    );
  }
  const counted = groupBy(
    references.filter(({ is_local }) => !is_local),
    ({ message_id }) => message_id,
  );
  for (const [count, alike] of groupBy(counted, ([, released]) => released.length))
    yield* appendToLog(
      tx,
      log,
      -count,
      alike.map(([id]) => id),
    );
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
