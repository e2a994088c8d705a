import { takeWithin } from '../core/collections.js';
import { FRAGMENT_BYTES } from '../core/limits.js';
import type { Operation } from '../db/database.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import { type Arrival, arrivalsOf, type MessageHeader, statementBytesOf } from '../store/arrivals.js';
import { UPLOADS } from '../store/holders.js';
import { fragmentsByKeys, insertFragments } from '../store/parts.js';
import { insertReferences, referencesOf, UNBOOKED } from '../store/references.js';
import { insertSpoolRows, spoolOf } from '../store/spool.js';
import type { TicketedTransaction } from '../store/ticket.js';
import type { Draft } from './draft.js';
import { bufferedFragments, BYTES_PER_STEP, spoolRowOf } from './upload.js';

// How a message is written in a caller's transaction: as a row of spoolgc_arrivals, with its bytes if they are few.

const ROWS_PER_STATEMENT = 1_000;

export type MessageArrival = Arrival<'message' | 'unwanted' | 'said'>;

export function fitsInRow({ content }: Draft): boolean {
  return content.isRead && content.ownSize <= FRAGMENT_BYTES;
}

export function arrivalOf(draft: Draft, topic: string): Arrival<'message'> {
  const { id, properties, content, orderingKey, delay, deliverAt, ttl, idempotencyKey } = draft;
  const header: MessageHeader = {
    parts: content.entries,
    orderingKey,
    delay: delay || undefined,
    deliverAt,
    ttl,
    idempotencyKey,
    priority: draft.priority,
    traceContext: draft.traceContext,
  };
  const data = fitsInRow(draft) ? Buffer.concat(content.buffered.map((piece) => piece.data)) : undefined;
  return { id, kind: 'message', topic, header, properties, data };
}

/** The first of them, as many as one statement takes. */
export function takeStatement<A extends Arrival>(arrivals: readonly A[], statementBytes: number): A[] {
  return takeWithin(arrivals.slice(0, ROWS_PER_STATEMENT), statementBytes, statementBytesOf);
}

export function* followAll(tx: TicketedTransaction, arrivals: readonly Arrival[]): Steps<void> {
  for (let start = 0; start < arrivals.length;) {
    const some = takeStatement(arrivals.slice(start, start + ROWS_PER_STATEMENT), tx.db.statementBytes);
    yield* tx.follow(some);
    start += some.length;
  }
}

/**
 * Writes a large message where it will stay. Its arrival comes first, so that whatever a commit cuts short is found
 * and collected. `checkRoom` runs before each step.
 */
export function* arriveInPlace(
  tx: TicketedTransaction,
  draft: Draft,
  arrival: MessageArrival,
  now: number,
  checkRoom?: Operation<void>,
): Steps<void> {
  const { id, content } = draft;
  const header = { ...arrival.header, isInPlace: true };
  yield* tx.follow([{ ...arrival, header } as Arrival]);
  const upload = { message_id: id, holder_id: UPLOADS, state: 'held', available_at: now } as const;
  yield* insertReferences(tx, [{ ...upload, is_local: true, size: UNBOOKED }], now);
  tx.onFailure(referencesOf(UPLOADS, [id]).remove);
  const row = spoolRowOf(draft, arrival.topic ?? '', now);
  yield* insertSpoolRows(tx, [{ ...row, state: 'uploading', size: UNBOOKED, parts: [] }]);
  tx.onFailure(spoolOf([id]).remove);
  do {
    yield* content.buffer(BYTES_PER_STEP);
    if (checkRoom) yield* checkRoom(tx);
    for (const fragment of bufferedFragments(draft)) {
      yield* insertFragments(tx, [fragment]);
      tx.onFailure(fragmentsByKeys([fragment]).remove);
    }
    content.buffered = [];
    // A stream is not read to its end for a transaction that is over.
    yield* tx.confirm();
  } while (!content.isRead);
  const whole = JSON.stringify({ ...header, parts: content.entries });
  yield* tx.unguarded.defer(arrivalsOf([id]).update(tx.db, sql`header = ${whole}`));
}
