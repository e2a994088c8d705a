import { idBytes, type Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE_SKIP_LOCKED } from '../db/dialect.js';
import { NOTHING, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { arrivalsInOrder, arrivalsOf, FIRST_BARE_TICKET, type ArrivalKind } from '../store/arrivals.js';
import { releaseShares, type PartList } from '../store/sharing/shares.js';

const LISTED = {
  id: column.id,
  kind: column.oneOf<ArrivalKind>(),
  ticket: column.nullable(column.id),
  topic: column.text,
  row_size: column.int,
};

export type Listed = column.Row<typeof LISTED>;

/**
 * The oldest arrivals that meet `condition`, but for those in `left`. It always reads from the start: a ticket has a
 * higher id than the rows that depend on it, so it is then never listed, and deleted, before them.
 */
export function* listArrivals(
  tx: Transaction,
  left: ReadonlySet<Id>,
  limit: number,
  condition = sql`1 = 1`,
): Steps<Listed[]> {
  const rows = yield* tx.rows(
    LISTED,
    sql`SELECT id, kind, ticket, topic, row_size FROM ${arrivalsInOrder(tx, condition)} LIMIT ${limit + left.size}`,
  );
  return rows.filter(({ id }) => !left.has(id)).slice(0, limit);
}

export function* readNewestId(tx: Transaction): Steps<Id> {
  const newest = yield* tx.row(
    { id: column.id },
    sql`SELECT id FROM ${arrivalsInOrder(tx, sql`id < ${idBytes(FIRST_BARE_TICKET)}`)} DESC LIMIT 1`,
  );
  return newest?.id ?? FIRST_BARE_TICKET;
}

/** For each of these tickets that has a row, whether it is complete. */
function* readTickets(tx: Transaction, ids: readonly Id[], lock: Sql): Steps<Map<Id, boolean>> {
  if (ids.length === 0) return new Map();
  const rows = yield* tx.rows(
    { id: column.id, is_complete: column.flag },
    sql`SELECT t.id, t.ticket IS NULL AS is_complete FROM ${arrivalsOf(ids).rows} ${lock}`,
  );
  return new Map(rows.map(({ id, is_complete }) => [id, is_complete]));
}

/** A ticket can be a message's own arrival, whose call has taken shares. */
function* deleteTickets(tx: Transaction, ids: readonly Id[]): Steps<void> {
  const tickets = arrivalsOf(ids);
  const rows = yield* tx.rows(
    { id: column.id, header: column.json<Partial<Pick<PartList, 'parts'>>>() },
    sql`SELECT t.id, t.header FROM ${tickets.rows}`,
  );
  yield* releaseShares(
    tx,
    rows.map(({ id, header }) => ({ id, parts: header.parts ?? [] })),
  );
  yield* tx.defer(tickets.remove);
}

export interface Sorted {
  /** Of calls that were finished. */
  readonly valid: Listed[];
  /** Of calls that a commit or a rollback cut short, and that can no longer be finished. */
  readonly void: Listed[];
  /** Of calls that are still at work. */
  readonly left: Listed[];
}

/**
 * Sorts arrivals by their tickets, and deletes those tickets that were committed before they were complete.
 * In a caller's transaction, an incomplete one may be that of a call which is still running, so there it is left.
 */
export function* sortByTickets(
  tx: Transaction,
  listed: readonly Listed[],
  isCallers: boolean,
): Steps<Sorted> {
  const tickets = yield* readTickets(tx, [...new Set(listed.flatMap(({ ticket }) => ticket ?? []))], NOTHING);
  const incomplete = [...tickets.keys()].filter((id) => !tickets.get(id));
  const locked = yield* readTickets(tx, isCallers ? [] : incomplete, FOR_UPDATE_SKIP_LOCKED);
  const cancelled = incomplete.filter((id) => locked.get(id) === false);
  if (cancelled.length > 0) yield* deleteTickets(tx, cancelled);
  for (const id of cancelled) tickets.delete(id);

  const sorted: Sorted = { valid: [], void: [], left: [] };
  for (const arrival of listed) {
    const { id, ticket } = arrival;
    if (ticket === undefined) sorted.valid.push(arrival);
    else if (!tickets.has(ticket)) sorted.void.push(arrival);
    else if (!tickets.get(ticket)) sorted.left.push(arrival);
    // A ticket that has been completed since it was listed may have more rows than were. It is listed anew.
    else if (ticket !== id) sorted.valid.push(arrival);
  }
  return sorted;
}
