import { type Id, idBytes, newId } from '../core/ids.js';
import * as column from '../db/columns.js';
import { NOW, onConflictUpdate, onlyIf, onPrimaryKey } from '../db/dialect.js';
import { byIds, type KeyList } from '../db/key-list.js';
import { list, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { DeliveryTerms, PartEntry } from './spool.js';

// An arrival is what a call leaves in an application's transaction. Whoever needs the result deals with it after
// the commit, in the order of the ids.

export type Cancellation = Pick<DeliveryTerms, 'cancelledFor' | 'isCancelled'>;

/** Of a message. `isInPlace` says that its bytes are in spoolgc_parts, under an upload that is in no usage figure. */
export interface MessageHeader extends Cancellation, Pick<DeliveryTerms, 'priority' | 'traceContext'> {
  readonly parts: readonly PartEntry[];
  readonly isInPlace?: true | undefined;
  readonly orderingKey?: string | undefined;
  readonly delay?: number | undefined;
  readonly deliverAt?: number | undefined;
  readonly ttl?: number | undefined;
  readonly idempotencyKey?: string | undefined;
}

export interface Headers {
  message: MessageHeader;
  /** No filter wanted it, so it is only counted. */
  unwanted: MessageHeader;
  /** What one side says in a conversation. */
  said: MessageHeader & { readonly handle: Id; readonly type: string };
  /** These references have changed. With each id stands the end that it had before. */
  references: { readonly holderId: number; readonly changed: readonly (readonly [Id, number | null])[] };
  replay: { readonly holderId: number };
  /** A bare ticket, or a message that its call took back. */
  nothing: Partial<MessageHeader>;
}

export type ArrivalKind = keyof Headers;

export type Arrival<Kinds extends ArrivalKind = ArrivalKind> = {
  [Kind in Kinds]: {
    readonly id: Id;
    readonly kind: Kind;
    readonly header: Headers[Kind];
    readonly topic?: string;
    readonly properties?: string;
    readonly data?: Uint8Array;
  };
}[Kinds];

const NO_DATA = Buffer.alloc(0);
const COLUMNS = sql`id, kind, ticket, created_at, topic, row_size, header, properties, data`;

/** What follows FROM, to read those that meet `condition` in the order of their ids. */
export function arrivalsInOrder(tx: Transaction, condition: Sql = sql`1 = 1`): Sql {
  const live = tx.isInterruptible ? undefined : tx.db.skipDeadArrivals?.();
  return sql`${onPrimaryKey('spoolgc_arrivals')} WHERE ${live ?? sql`1 = 1`} AND ${condition} ORDER BY id`;
}

/** For a SELECT list. */
export function anyArrival(tx: Transaction): Sql {
  return sql`(SELECT 1 FROM ${arrivalsInOrder(tx)} LIMIT 1) IS NOT NULL`;
}

export function arrivalsOf(ids: readonly Id[]): KeyList {
  return byIds('spoolgc_arrivals', 'id', ids);
}

/** A ticket must sort after the rows that depend on it, so these have ids from here on, beyond any time. */
export const FIRST_BARE_TICKET: Id = 'f'.padEnd(32, '0');

export function bareTicket(): Arrival {
  return { id: `f${newId().slice(1)}`, kind: 'nothing', header: {} };
}

/** At most how long it is in a statement, written out in hex. */
export function statementBytesOf({ header, properties = '', data = NO_DATA }: Arrival): number {
  return 2 * (Buffer.byteLength(JSON.stringify(header) + properties) + data.length) + 1_000;
}

function valuesOf(
  { id, kind, topic = '', header, properties = '{}', data = NO_DATA }: Arrival,
  ticket: Sql | null,
): Sql {
  const json = JSON.stringify(header);
  const size = json.length + properties.length + data.length;
  return sql`${idBytes(id)}, ${kind}, ${ticket}, ${NOW}, ${topic}, ${size}, ${json}, ${properties}, ${data}`;
}

/** `ticketOf` gives each its `ticket`. */
export function insertArrivals(arrivals: readonly Arrival[], ticketOf: (id: Id) => Sql): Sql {
  const rows = arrivals.map((arrival) => sql`(${valuesOf(arrival, ticketOf(arrival.id))})`);
  return sql`INSERT INTO spoolgc_arrivals (${COLUMNS}) VALUES ${list(rows)}`;
}

/** One that needs no ticket, since its call has no other statement. */
export function insertArrivalIf(condition: Sql, arrival: Arrival): Sql {
  return sql`INSERT INTO spoolgc_arrivals (${COLUMNS}) SELECT ${valuesOf(arrival, null)} ${onlyIf(condition)}`;
}

/** Completes the ticket if `isOpen` holds. The insert always meets its row, and finds it without a read. */
export function completeTicketIf(isOpen: Sql, id: Id): Sql {
  return sql`${insertArrivalIf(isOpen, { id, kind: 'nothing', header: {} })}
    ${onConflictUpdate('spoolgc_arrivals', sql`ticket = NULL`)}`;
}

/** The messages whose rows may be out of step for now, since their bookkeeping is not yet done. */
export function* readUnbookedIds(tx: Transaction): Steps<Set<Id>> {
  const rows = yield* tx.rows(
    { id: column.id, header: column.nullable(column.json<Headers['references']>()) },
    sql`SELECT id, CASE WHEN kind = 'references' THEN header END AS header FROM spoolgc_arrivals`,
  );
  return new Set(rows.flatMap(({ id, header }) => header?.changed.map(([changed]) => changed) ?? id));
}

export function* isArrival(tx: Transaction, id: Id): Steps<boolean> {
  return (yield* tx.row({}, sql`SELECT 1 FROM spoolgc_arrivals WHERE id = ${idBytes(id)}`)) !== undefined;
}
