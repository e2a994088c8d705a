import { chunked, sumOf } from '../core/collections.js';
import { SpoolgcError } from '../core/errors.js';
import { formatId, type Id, idBytes } from '../core/ids.js';
import type { TraceContext } from '../core/telemetry.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE } from '../db/dialect.js';
import { refuseIfHidden } from '../db/hidden-rows.js';
import { byIds, IDS_PER_LIST, type KeyList } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';

/** What a delivery that is made later must know, when those of the publish are gone. */
export interface DeliveryTerms {
  /** From the publish until it is due, in milliseconds. */
  readonly delay?: number | undefined;
  /** Its place in the ordering queues that it joined. */
  readonly position?: number | undefined;
  readonly priority?: number | undefined;
  readonly traceContext?: TraceContext | undefined;
  /** The subscriptions from which it was withdrawn. */
  readonly cancelledFor?: readonly number[] | undefined;
  /** Set if it was cancelled for all, which includes those that are made later. */
  readonly isCancelled?: true | undefined;
}

export type SpoolState = 'stored' | 'uploading' | 'deleting';

/** Where a part's bytes are in spoolgc_parts: under the message that first brought them. */
export type Origin = readonly [id: Id, partNo: number];

/**
 * How the spool lists a part. The first is the body, which needs no name unless more follows.
 * Only a part that is shared from another message has an origin.
 */
export type PartEntry = [
  size: number,
  contentType?: string | null,
  name?: string,
  terms?: DeliveryTerms | null,
  origin?: Origin,
];

/** A message's size, as its readers and holders count it. */
export function wholeSize(parts: readonly PartEntry[]): number {
  return sumOf(parts, ([size]) => size);
}

/** The bytes that are stored under the message's own id, which is the `size` of its row. */
export function ownSize(parts: readonly PartEntry[]): number {
  return sumOf(parts, ([size, , , , origin]) => (origin ? 0 : size));
}

export const PARTS = column.json<PartEntry[]>();

export interface SpoolRow {
  readonly id: Id;
  readonly state: SpoolState;
  readonly topic: string;
  readonly size: number;
  readonly createdAt: number;
  readonly orderingKey: string | undefined;
  /** As JSON. */
  readonly properties: string;
  readonly parts: readonly PartEntry[];
}

export function spoolOf(ids: readonly Id[]): KeyList {
  return byIds('spoolgc_spool', 'id', ids);
}

export function messageGone(id: Id, hint: string): SpoolgcError {
  return new SpoolgcError('MESSAGE_GONE', `Message ${formatId(id)} is not in the store.`, hint);
}

export function insertSpoolRows(tx: Transaction, messages: readonly SpoolRow[]): Steps<void> {
  return tx.insert(
    'spoolgc_spool (id, state, topic, size, created_at, ordering_key, properties, parts, row_size)',
    messages.map((message) => {
      const parts = JSON.stringify(message.parts);
      return [
        idBytes(message.id),
        message.state,
        message.topic,
        message.state === 'stored' ? ownSize(message.parts) : message.size,
        message.createdAt,
        message.orderingKey ?? null,
        message.properties,
        parts,
        Buffer.byteLength(message.properties + parts),
      ];
    }),
  );
}

/** Those that have a row, in any state. */
export function* storedAmong(tx: Transaction, ids: readonly Id[]): Steps<Set<Id>> {
  const stored = new Set<Id>();
  for (const batch of chunked(ids, IDS_PER_LIST)) {
    for (const { id } of yield* tx.rows({ id: column.id }, sql`SELECT t.id FROM ${spoolOf(batch).rows}`))
      stored.add(id);
  }
  return stored;
}

/**
 * Must precede every new reference to a stored message; returns the sizes of those that still are stored.
 * It changes the rows because a mere lock does not conflict with a purge on another Galera node.
 */
export function* touchMessages(tx: Transaction, ids: readonly Id[]): Steps<Map<Id, number>> {
  // Updating a missing row would lock the gap around it, where publishers insert.
  const existing = tx.locksGaps ? yield* tx.fresh((own) => storedAmong(own, ids)) : ids;
  const spool = spoolOf([...existing].sort());
  yield* tx.defer(spool.update(tx.db, sql`revision = revision + 1`));
  const rows = yield* tx.rows(
    { id: column.id, state: column.oneOf<SpoolState>(), parts: PARTS, revision: column.int },
    sql`SELECT t.id, t.state, t.parts, t.revision FROM ${spool.rows} ${FOR_UPDATE}`,
  );
  if (tx.hidesNewerRows && rows.length < ids.length)
    yield* refuseIfHidden(tx, 'message', (from) => storedAmong(from, ids));
  // A row still at revision 0 appeared after the update, which therefore did not change it.
  const touched = rows.filter(({ state, revision }) => state === 'stored' && revision > 0);
  return new Map(touched.map(({ id, parts }) => [id, wholeSize(parts)]));
}
