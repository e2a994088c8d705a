import { chunked, groupBy } from '../../core/collections.js';
import { idBytes, newId, type Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { byIds, byKeys, KEYS_PER_LIST, type KeyList } from '../../db/key-list.js';
import { list, sql, type Sql } from '../../db/sql.js';
import type { Work } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';

// The deliveries of one subscription that share an ordering key stand in a line, parked, and one at a time
// gets the turn. Whoever changes a line only leaves a wake, which is read after that transaction commits.
// So no writer locks another's rows, and no change can go unnoticed.

export const KEYS_PER_WAKE = 250;

/** The key of every message of a subscription that is `in_sequence`. */
export const SEQUENCE = 'spoolgc:sequence';

/** The `lease_token` of a reference that its holder has let go of. Its state is held, but it keeps its place in line. */
export const RELEASED = -2;

interface MaybeOrdered {
  readonly message_id: Id;
  readonly holder_id: number;
  readonly state: string;
  readonly lease_token?: number;
  readonly ordering_key?: string | undefined;
  readonly line_position?: number | undefined;
}

type Ordered = MaybeOrdered & { readonly ordering_key: string; readonly line_position: number };

/** A topic's retention remembers key and position for a replay, but stands in no line. */
export function standsInLine<T extends MaybeOrdered>(reference: T): reference is T & Ordered {
  return (
    reference.ordering_key !== undefined && (reference.state !== 'held' || reference.lease_token === RELEASED)
  );
}

export function wakesOf(holderId: number, wakes: readonly { id: Id }[]): KeyList {
  return byIds(
    'spoolgc_order_wakes',
    'id',
    wakes.map(({ id }) => id),
    { holder_id: holderId },
  );
}

export function* wakeLines(
  tx: Transaction,
  lines: readonly { holder_id: number; ordering_key: string }[],
): Work<void> {
  const rows = [...groupBy(lines, (line) => line.holder_id)].flatMap(([holderId, own]) =>
    chunked([...new Set(own.map((line) => line.ordering_key))], KEYS_PER_WAKE).map((keys) => [
      holderId,
      idBytes(newId()),
      JSON.stringify(keys),
    ]),
  );
  yield* tx.insert('spoolgc_order_wakes (holder_id, id, ordering_keys)', rows);
}

export function* joinLines(
  tx: Transaction,
  references: readonly MaybeOrdered[],
  onConflict?: Sql,
): Work<void> {
  const ordered = references.filter(standsInLine);
  yield* tx.insert(
    'spoolgc_order_lines (holder_id, ordering_key, line_position, message_id)',
    ordered.map((added) => [
      added.holder_id,
      added.ordering_key,
      added.line_position,
      idBytes(added.message_id),
    ]),
    onConflict,
  );
  yield* wakeLines(tx, ordered);
}

export function* leaveLines(tx: Transaction, references: readonly MaybeOrdered[]): Work<void> {
  const line = { holder_id: 'int', ordering_key: 'text' } as const;
  for (const ordered of chunked(references.filter(standsInLine), KEYS_PER_LIST)) {
    const places = ordered.map((left) => [
      left.holder_id,
      left.ordering_key,
      left.line_position,
      left.message_id,
    ]);
    yield* tx.write(
      byKeys('spoolgc_order_lines', { ...line, line_position: 'int', message_id: 'id' }, places).remove,
    );
    const turns = ordered
      .filter(({ state }) => state !== 'parked')
      .map((left) => [left.holder_id, left.ordering_key, left.message_id]);
    if (turns.length > 0)
      yield* tx.write(byKeys('spoolgc_order_turns', { ...line, message_id: 'id' }, turns).remove);
    yield* wakeLines(tx, ordered);
  }
}

/** Each line is a SELECT of a UNION, so that its last position is one step in the index. */
export const LINES_PER_READ = 100;

/** The highest position taken in any of these lines, or 0. */
export function* readLastPosition(
  tx: Transaction,
  lines: readonly (readonly [holderId: number, key: string])[],
): Work<number> {
  let last = 0;
  for (const batch of chunked(lines, LINES_PER_READ)) {
    const selects = batch.map(
      ([holderId, key]) =>
        sql`SELECT MAX(line_position) AS last FROM spoolgc_order_lines WHERE holder_id = ${holderId} AND ordering_key = ${key}`,
    );
    for (const row of yield* tx.rows({ last: column.int }, list(selects, ' UNION ALL ')))
      last = Math.max(last, row.last);
  }
  return last;
}
