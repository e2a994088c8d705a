import { HIGHEST_ID, idBytes, LOWEST_ID, parseId } from '../core/ids.js';
import { clipError } from '../core/limits.js';
import * as column from '../db/columns.js';
import { onIndex, onPrimaryKey } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { Segment } from './folder/index.js';
import { lockRecord, updateRecord } from './records.js';

// A row for each segment, with the range of its ids and what was last found wrong with it.

const INSERT = 'spoolgc_segments (archive_id, segment_no, lowest_id, highest_id, messages, bytes, state)';
const BY_NUMBER = onPrimaryKey('spoolgc_segments');
const BY_STATE = onIndex('spoolgc_segments', 'spoolgc_segments_by_state');

/** The numbers from `first` to `last`. */
export interface Span {
  readonly first: number;
  readonly last: number;
}

export const SEGMENTS_PER_BATCH = 500;

function within(archiveId: string, { first, last }: Span): Sql {
  return sql`archive_id = ${archiveId} AND segment_no >= ${first} AND segment_no <= ${last}`;
}

/** Records those of the span that are new. One whose manifest could not be read may have any message. */
export function* recordSegments(
  tx: Transaction,
  archiveId: string,
  span: Span,
  segments: readonly Segment[],
): Steps<void> {
  const first = Math.max(span.first, (yield* lockRecord(tx, archiveId)) + 1);
  if (first > span.last) return;
  const known = new Map(segments.map((segment) => [segment.number, segment]));
  const rows = [];
  const sums = { messages: 0, bytes: 0 };
  for (let number = first; number <= span.last; number++) {
    const { firstId = LOWEST_ID, lastId = HIGHEST_ID, messages = 0, bytes = 0 } = known.get(number) ?? {};
    rows.push([
      archiveId,
      number,
      idBytes(parseId(firstId)),
      idBytes(parseId(lastId)),
      messages,
      bytes,
      'sound',
    ]);
    sums.messages += messages;
    sums.bytes += bytes;
  }
  yield* tx.insert(INSERT, rows);
  yield* updateRecord(
    tx,
    archiveId,
    sql`last_segment = ${span.last}, segments = segments + ${rows.length}, messages = messages + ${sums.messages},
        bytes = bytes + ${sums.bytes}, sealed_at = ${segments.at(-1)?.writtenAt.getTime() ?? sql`sealed_at`}`,
  );
}

/** The first records of the span. */
export function readSegments(tx: Transaction, archiveId: string, span: Span, limit: number) {
  return tx.rows(
    { segment_no: column.int, messages: column.int, bytes: column.int },
    sql`SELECT segment_no, messages, bytes FROM ${BY_NUMBER} WHERE ${within(archiveId, span)}
        ORDER BY archive_id, segment_no LIMIT ${limit}`,
  );
}

/** Deletes a batch of the span's records. Says whether there may be more. */
export function* forgetSegments(tx: Transaction, archiveId: string, span: Span): Steps<boolean> {
  yield* lockRecord(tx, archiveId);
  const rows = yield* readSegments(tx, archiveId, span, SEGMENTS_PER_BATCH);
  const last = rows.at(-1)?.segment_no;
  if (last === undefined) return false;
  const sum = (figure: 'messages' | 'bytes') => rows.reduce((total, row) => total + row[figure], 0);
  yield* tx.defer(sql`DELETE FROM spoolgc_segments WHERE ${within(archiveId, { ...span, last })}`);
  yield* updateRecord(
    tx,
    archiveId,
    sql`segments = segments - ${rows.length}, messages = messages - ${sum('messages')}, bytes = bytes - ${sum('bytes')}`,
  );
  return rows.length === SEGMENTS_PER_BATCH;
}

export type Finding = Span & { readonly message: string };

/** Notes what a verification of the span has found. A loss that was accepted stays so. */
export function* recordFindings(
  tx: Transaction,
  archiveId: string,
  span: Span,
  findings: readonly Finding[],
): Steps<void> {
  yield* lockRecord(tx, archiveId);
  const mark = (some: Span, from: string, assignments: Sql) =>
    tx.defer(
      sql`UPDATE spoolgc_segments SET ${assignments} WHERE ${within(archiveId, some)} AND state = ${from}`,
    );
  yield* mark(span, 'damaged', sql`state = 'sound', damage = NULL`);
  for (const found of findings)
    yield* mark(found, 'sound', sql`state = 'damaged', damage = ${clipError(found.message)}`);
}

export function* acceptDamage(tx: Transaction, archiveId: string): Steps<void> {
  yield* lockRecord(tx, archiveId);
  yield* tx.defer(
    sql`UPDATE spoolgc_segments SET state = 'lost' WHERE archive_id = ${archiveId} AND state = 'damaged'`,
  );
}

export interface Damage {
  readonly count: number;
  readonly first: number;
  readonly description: string | undefined;
}

/** Undefined if no segment is known to be damaged. */
export function* readDamage(tx: Transaction, archiveId: string): Steps<Damage | undefined> {
  const { count, first } = yield* tx.onlyRow(
    { count: column.int, first: column.int },
    sql`SELECT COUNT(*) AS count, MIN(segment_no + 0) AS first FROM ${BY_STATE}
        WHERE state = 'damaged' AND archive_id = ${archiveId}`,
  );
  if (count === 0) return undefined;
  const row = yield* tx.row(
    { damage: column.optionalText },
    sql`SELECT damage FROM ${BY_NUMBER} WHERE ${within(archiveId, { first, last: first })}`,
  );
  return { count, first, description: row?.damage };
}
