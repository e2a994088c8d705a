import { formatId, idBytes, type Id } from '../core/ids.js';
import { SpoolgcError } from '../core/errors.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE, onConflictUpdate } from '../db/dialect.js';
import { byIds, type KeyList } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { PLACEHOLDER_SIZE } from './references.js';

export type SpoolState = 'stored' | 'uploading' | 'deleting';

/** How the spool lists a part. The first is the body, which needs no name. */
export type PartEntry = [size: number, contentType?: string | null, name?: string];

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

export interface Fragment {
  readonly messageId: Id;
  readonly partNo: number;
  readonly fragmentNo: number;
  readonly data: Uint8Array;
}

export function spoolOf(ids: readonly Id[]): KeyList {
  return byIds('spoolgc_spool', 'id', ids);
}

export function messageGone(id: Id, hint: string): SpoolgcError {
  return new SpoolgcError('MESSAGE_GONE', `Message ${formatId(id)} is not in the store.`, hint);
}

export function insertSpoolRows(tx: Transaction, messages: readonly SpoolRow[]): Work<void> {
  return tx.insert(
    'spoolgc_spool (id, state, topic, size, created_at, ordering_key, properties, parts, row_size)',
    messages.map((message) => {
      const parts = JSON.stringify(message.parts);
      return [
        idBytes(message.id),
        message.state,
        message.topic,
        message.size,
        message.createdAt,
        message.orderingKey ?? null,
        message.properties,
        parts,
        Buffer.byteLength(message.properties + parts),
      ];
    }),
  );
}

export function insertFragments(tx: Transaction, fragments: readonly Fragment[]): Work<void> {
  return tx.insert(
    'spoolgc_parts (message_id, part_no, fragment_no, data)',
    fragments.map(({ messageId, partNo, fragmentNo, data }) => [
      idBytes(messageId),
      partNo,
      fragmentNo,
      data,
    ]),
  );
}

/**
 * Must precede every new reference to a stored message; returns the sizes of those that still are stored.
 * It changes the rows because a mere lock does not conflict with a purge on another Galera node.
 */
export function* touchMessages(tx: Transaction, ids: readonly Id[]): Work<Map<Id, number>> {
  const inKeyOrder = ids.toSorted();
  const spool = spoolOf(inKeyOrder);
  const nextRevision = sql`revision = revision + 1`;
  if (tx.mayBeRepeatableRead) {
    // Updating a missing row would lock the gap around it, where publishers insert.
    yield* tx.insert(
      'spoolgc_spool (id, state, topic, size, created_at, properties, parts)',
      inKeyOrder.map((id) => [idBytes(id), 'deleting', '-', PLACEHOLDER_SIZE, 0, '{}', '[]']),
      onConflictUpdate(nextRevision),
    );
  } else {
    yield* tx.write(spool.update(tx.db, nextRevision));
  }
  const rows = yield* tx.rows(
    { id: column.id, state: column.oneOf<SpoolState>(), size: column.int, revision: column.int },
    sql`SELECT t.id, t.state, t.size, t.revision FROM ${spool.rows} ${FOR_UPDATE}`,
  );
  const placeholders = rows.filter(({ size }) => size === PLACEHOLDER_SIZE).map(({ id }) => id);
  if (placeholders.length > 0) yield* tx.write(spoolOf(placeholders).remove);
  // A row still at revision 0 appeared after the update, which therefore did not change it.
  const touched = rows.filter(({ state, revision }) => state === 'stored' && revision > 0);
  return new Map(touched.map(({ id, size }) => [id, size]));
}
