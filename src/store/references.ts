import { chunked, groupBy, sumOf } from '../core/collections.js';
import { type Id, idBytes } from '../core/ids.js';
import * as column from '../db/columns.js';
import { onConflictKeep } from '../db/dialect.js';
import { byIds, byKeys, IDS_PER_LIST, type KeyList, KEYS_PER_LIST } from '../db/key-list.js';
import { list, raw, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { addDeadlines, removeDeadlines } from './deadlines.js';
import type { LogNumber } from './ledger/ledger.js';
import { ACTIVE_LOG, appendToLog, logNumber, nominate, readActiveLog } from './ledger/logs.js';
import { BLOCKED, isInOrderingQueue, joinQueues, leaveQueues, RELEASED } from './ordering/queues.js';
import { addPriorities, removePriorities } from './priorities.js';
import { isTicketed, type TicketedTransaction } from './ticket.js';
import { recordEvents, type Release } from './tracking/events.js';
import { recordUsage, UsageSums } from './usage.js';

export const REFERENCE_STATES = ['queued', BLOCKED, 'suspended', 'held'] as const;

export type ReferenceState = (typeof REFERENCE_STATES)[number];

/** What is added to the stored `is_local` of a reference whose message is tracked. */
export const TRACKED = 2;

/** And this for each step of its priority. */
const PRIORITY = 4;

export const REFERENCE = {
  message_id: column.id,
  holder_id: column.int,
  state: column.oneOf<ReferenceState>(),
  available_at: column.int,
  // The stored is_local has all three facts.
  is_local: (value: unknown) => column.int(value) % TRACKED !== 0,
  is_tracked: (value: unknown) => column.int(value) % PRIORITY >= TRACKED,
  priority: (value: unknown) => Math.floor(column.int(value) / PRIORITY),
  size: column.int,
  attempts: column.int,
  lease_token: column.int,
  expires_at: column.optionalInt,
  ordering_key: column.optionalText,
  line_position: column.optionalInt,
};

export const REFERENCE_COLUMNS = sql`t.message_id, t.holder_id, t.state, t.available_at, t.is_local, t.size,
  t.is_local AS is_tracked, t.is_local AS priority, t.attempts, t.lease_token, t.expires_at, t.ordering_key, t.line_position`;

export type Reference = column.Row<typeof REFERENCE>;

export type ReferenceKey = Pick<Reference, 'message_id' | 'holder_id'>;

export type NewReference = Pick<
  Reference,
  'message_id' | 'holder_id' | 'state' | 'available_at' | 'is_local' | 'size'
> &
  Partial<Pick<Reference, 'is_tracked' | 'priority' | 'expires_at' | 'ordering_key' | 'line_position'>> & {
    readonly created_at?: number;
  };

/** The size of a row that a caller's transaction has added, and that no usage figure counts yet. 0.1.0 deletes rows with -1. */
export const UNBOOKED = -2;

export function isReleased({ lease_token }: Pick<Reference, 'lease_token'>): boolean {
  return lease_token === RELEASED;
}

/** Whether it is marked as released by an acknowledgement. Any other ending is recorded when its mark is made. */
export function isAcknowledged(reference: Pick<Reference, 'lease_token' | 'attempts'>): boolean {
  return isReleased(reference) && reference.attempts > 0;
}

function endsAcknowledged(reference: Reference, ending: Release): boolean {
  return isReleased(reference) ? isAcknowledged(reference) : ending === 'acknowledged';
}

export function referencesOf(holderId: number, ids: readonly Id[]): KeyList {
  return byIds('spoolgc_refs', 'message_id', ids, { holder_id: holderId });
}

/** These references, of any number of holders. */
export function referencesByKeys(references: readonly ReferenceKey[]): KeyList {
  const keys = references.map(({ message_id, holder_id }) => [message_id, holder_id]);
  return byKeys('spoolgc_refs', { message_id: 'id', holder_id: 'int' }, keys);
}

export function messageIds(references: readonly { message_id: Id }[]): Id[] {
  return references.map((reference) => reference.message_id);
}

/** Only the rows, without their bookkeeping. */
export function insertReferences(
  tx: Transaction,
  references: readonly NewReference[],
  now: number,
): Steps<void> {
  return tx.insert(
    `spoolgc_refs (message_id, holder_id, state, available_at, is_local, size, created_at,
       expires_at, ordering_key, line_position)`,
    references.map((added) => [
      idBytes(added.message_id),
      added.holder_id,
      added.state,
      added.available_at,
      Number(added.is_local) + (added.is_tracked ? TRACKED : 0) + PRIORITY * (added.priority ?? 0),
      added.size,
      added.created_at ?? now,
      added.expires_at ?? null,
      added.ordering_key ?? null,
      added.line_position ?? null,
    ]),
  );
}

/**
 * Inserts references and counts them. For a message stored earlier, `touchMessages` must come first.
 * `usage` may bring further changes, to be recorded in the same row.
 */
export function* addReferences(
  tx: Transaction,
  references: readonly NewReference[],
  { log, now, usage = new UsageSums() }: { log: LogNumber; now: number; usage?: UsageSums },
): Steps<void> {
  yield* insertReferences(tx, references, now);
  const counts = new Map<Id, number>();
  for (const added of references) {
    usage.add(added.holder_id, 1, added.size);
    if (!added.is_local) counts.set(added.message_id, (counts.get(added.message_id) ?? 0) + 1);
  }
  for (const [delta, group] of groupBy(counts, ([, count]) => count)) {
    yield* appendToLog(
      tx,
      log,
      delta,
      group.map(([id]) => id),
    );
  }
  yield* addDeadlines(tx, references);
  yield* addPriorities(tx, references);
  yield* joinQueues(tx, references);
  yield* recordUsage(tx, usage);
}

/** All references to these messages, by message, in the order of the holders. */
export function* readReferencesTo(tx: Transaction, ids: readonly Id[]): Steps<Map<Id, Reference[]>> {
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
): Steps<void> {
  for (const batch of chunked(ids, IDS_PER_LIST))
    yield* tx.defer(referencesOf(holderId, batch).update(tx.db, assignments));
}

/** A batch of expiries can have as many holders as references, and takes one statement all the same. */
function keyListOf(references: readonly Reference[]): KeyList {
  const holderId = references[0]?.holder_id ?? 0;
  if (references.every(({ holder_id }) => holder_id === holderId))
    return referencesOf(holderId, messageIds(references));
  return referencesByKeys(references);
}

/** Has the bookkeeping of these references done after the commit, as they then are. It comes before their change. */
export function* bookLater(
  tx: TicketedTransaction,
  references: readonly (ReferenceKey & Partial<Pick<Reference, 'expires_at'>>)[],
): Steps<void> {
  for (const [holderId, own] of groupBy(references, (reference) => reference.holder_id)) {
    for (const batch of chunked(own, KEYS_PER_LIST)) {
      const changed = batch.map(({ message_id, expires_at }) => [message_id, expires_at ?? null] as const);
      yield* tx.putOff('references', { holderId, changed });
    }
  }
}

/** `available_at` of a released reference that is in an ordering queue, which waits for its bookkeeping. The others have 1. */
export const BLOCKS_QUEUE = 0;

/** The values that mark a reference as released. It keeps its message until the bookkeeping deletes it. */
export function releasedValues(
  reference: Reference,
  acknowledged = true,
): Record<string, string | number | null> {
  const isQueued = isInOrderingQueue(reference);
  return {
    state: 'held',
    available_at: isQueued ? BLOCKS_QUEUE : BLOCKS_QUEUE + 1,
    // That of a retention is in no queue.
    ...(!isQueued && { ordering_key: null }),
    attempts: Number(acknowledged),
    // Last, since MySQL's later assignments see the earlier ones.
    lease_token: RELEASED,
  };
}

export function markReleased(reference: Reference, acknowledged = true): Sql {
  const values = releasedValues(reference, acknowledged);
  return list(Object.entries(values).map(([name, value]) => sql`${raw(name)} = ${value}`));
}

function* releaseLater(
  tx: TicketedTransaction,
  references: readonly Reference[],
  ending: Release,
): Steps<void> {
  yield* bookLater(tx, references);
  const kindOf = (one: Reference) => [isInOrderingQueue(one), endsAcknowledged(one, ending)].join();
  for (const alike of groupBy(references, kindOf).values()) {
    const [first] = alike as [Reference];
    const mark = markReleased(first, endsAcknowledged(first, ending));
    for (const batch of chunked(alike, IDS_PER_LIST)) yield* tx.defer(keyListOf(batch).update(tx.db, mark));
  }
  if (ending !== 'acknowledged')
    yield* recordEvents(
      tx,
      ending,
      references.filter((one) => !isReleased(one)),
    );
}

/** Lets go of references that this transaction has locked. */
export function* releaseReferences(
  tx: Transaction,
  references: readonly Reference[],
  ending: Release,
): Steps<void> {
  if (isTicketed(tx)) {
    yield* releaseLater(tx, references, ending);
    return;
  }
  for (const batch of chunked(references, IDS_PER_LIST)) yield* tx.defer(keyListOf(batch).remove);
  const isCounted = references.some((reference) => !reference.is_local);
  yield* accountForRelease(tx, references, isCounted ? yield* readActiveLog(tx) : 1, ending);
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
  ending: Release = 'acknowledged',
): Steps<boolean> {
  const { changed: deleted, log } = yield* tx.changeAndRead(
    referencesOf(holderId, messageIds(references).sort()).removeIf(sql`lease_token = ${token}`),
    { log: logNumber },
    sql`${ACTIVE_LOG} AS log`,
  );
  if (deleted === references.length) yield* accountForRelease(tx, references, log, ending);
  return deleted === references.length;
}

/** Acknowledgement, release, expiry, retention and unsubscribing all end here, once the rows are deleted. */
function* accountForRelease(
  tx: Transaction,
  references: readonly Reference[],
  log: LogNumber,
  ending: Release,
): Steps<void> {
  const usage = new UsageSums();
  const booked = references.filter(({ size }) => size !== UNBOOKED);
  for (const [holderId, released] of groupBy(booked, (reference) => reference.holder_id)) {
    usage.add(
      holderId,
      -released.length,
      -sumOf(released, ({ size }) => size),
      ending === 'expired' ? released.length : 0,
    );
    if (released.some((reference) => endsAcknowledged(reference, ending))) usage.noteAcknowledged(holderId);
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
  yield* removePriorities(tx, references);
  yield* leaveQueues(tx, references);
  yield* recordEvents(tx, 'acknowledged', references.filter(isAcknowledged));
  yield* recordEvents(
    tx,
    ending,
    references.filter((reference) => !isReleased(reference)),
  );
  yield* recordUsage(tx, usage);
}

/** Moves the end of a locked reference; undefined means never. */
export function* setExpiry(
  tx: Transaction,
  reference: Reference,
  expiresAt: number | undefined,
): Steps<void> {
  if (reference.expires_at === expiresAt) return;
  if (isTicketed(tx)) yield* bookLater(tx, [reference]);
  else {
    yield* removeDeadlines(tx, [reference]);
    yield* addDeadlines(
      tx,
      [{ ...reference, expires_at: expiresAt }],
      onConflictKeep('spoolgc_deadlines', 'holder_id'),
    );
  }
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
