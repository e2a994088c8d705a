import { idBytes, LOWEST_ID, type Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { onPrimaryKey } from '../db/dialect.js';
import { raw, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';

/** The ids above `after`, up to and with `last`. Either end is open if it is undefined. */
export interface Span {
  readonly after: Id | undefined;
  readonly last: Id | undefined;
}

export function within({ after, last }: Span, idColumn: string): Sql {
  const id = raw(idColumn);
  return sql`${id} > ${idBytes(after ?? '')} ${last === undefined ? sql`` : sql`AND ${id} <= ${idBytes(last)}`}`;
}

export const EVERY_ID: Span = { after: undefined, last: undefined };

export function contains({ after = '', last }: Span, id: Id): boolean {
  return id > after && (last === undefined || id <= last);
}

/** The highest id that is lower, since a span leaves out its lower end and includes its upper one. */
export function idBelow(id: Id): Id {
  return id === LOWEST_ID ? '' : (BigInt(`0x${id}`) - 1n).toString(16).padStart(id.length, '0');
}

/** Shortens `span` so that it covers about `rows` rows of the table at most. */
export function* narrowed(
  tx: Transaction,
  span: Span,
  table: string,
  idColumn: string,
  rows: number,
): Steps<Span> {
  const end = yield* tx.row(
    { id: column.id },
    sql`SELECT ${raw(idColumn)} AS id FROM ${onPrimaryKey(table)} WHERE ${within(span, idColumn)}
        ORDER BY ${raw(idColumn)} LIMIT 1 OFFSET ${rows - 1}`,
  );
  return end ? { after: span.after, last: end.id } : span;
}

/** The next `rows` messages. */
export function spoolSpan(tx: Transaction, after: Id | undefined, rows: number): Steps<Span> {
  return narrowed(tx, { after, last: undefined }, 'spoolgc_spool', 'id', rows);
}

/** Shortens `span` so that its messages have about `rows` references at most. */
export function referencesSpan(tx: Transaction, span: Span, rows: number): Steps<Span> {
  return narrowed(tx, span, 'spoolgc_refs', 'message_id', rows);
}
