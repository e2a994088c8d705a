import { isUtf8 } from 'node:buffer';
import { setImmediate } from 'node:timers/promises';
import { pastLimit } from '../core/arguments.js';
import { takeWithin } from '../core/collections.js';
import { SpoolgcError } from '../core/errors.js';
import { parseExactObject } from '../core/json.js';
import { LIMITS, MiB, SMALLEST_PACKET } from '../core/limits.js';
import { SECOND } from '../core/time.js';
import * as column from '../db/columns.js';
import type { Database } from '../db/database.js';
import { asBytes, binaryColumn } from '../db/dialect.js';
import { byKeys, type KeyList } from '../db/key-list.js';
import { list, NOTHING, raw, sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { draftOf } from '../publish/draft.js';
import { verdictOn, type Verdict } from '../publish/message-types.js';
import { readRouting } from '../publish/routing.js';
import type { MessageType } from '../store/message-types.js';
import { readStoreSettings, withDefaults } from '../store/store-settings.js';
import { findDefinition } from './catalogue.js';

// Reads the inbox's rows and checks them, which can be slow, without any lock.

const ROWS_PER_BATCH = 500;
const BYTES_PER_BATCH = 4 * MiB;
/** All but the body. Properties at their limit fit even if every character is escaped. */
const MOST_TEXT_BYTES = SMALLEST_PACKET;
/** Milliseconds of checking after which the event loop runs, and after which the rest waits for the next batch. */
const [TIME_PER_TURN, TIME_PER_BATCH] = [10, 3 * SECOND];

const TEXTS = [
  'topic',
  'content_type',
  'properties',
  'ordering_key',
  'idempotency_key',
  'conversation',
  'message_type',
] as const;

/** What a sender fills in. */
export const SENT_COLUMNS = ['body', ...TEXTS].join(', ');

const HEAD = { id: column.int, body_bytes: column.int, text_bytes: column.int };
/** A row's place and size, which cost little to read however large it is. */
export type Head = column.Row<typeof HEAD>;

const ROW = {
  id: column.int,
  topic: column.optionalText,
  bytes: column.nullable(column.bytes),
  content_type: column.optionalText,
  properties: column.optionalText,
  ordering_key: column.optionalText,
  idempotency_key: column.optionalText,
  conversation: column.optionalText,
  message_type: column.optionalText,
};
export type Row = column.Row<typeof ROW>;

export interface Sendable {
  readonly head: Head;
  readonly row: Row;
  readonly refusal?: undefined;
  readonly properties: Record<string, unknown> | undefined;
  /** Undefined if it had no type that was declared. */
  readonly verdict: Verdict | undefined;
}

export interface Refused {
  readonly head: Head;
  readonly row?: Row;
  readonly refusal: SpoolgcError;
}

export type Checked = Sendable | Refused;

export function inboxRows(rows: readonly { id: number }[]): KeyList {
  return byKeys(
    'spoolgc_inbox',
    { id: 'int' },
    rows.map(({ id }) => [id]),
  );
}

/** The next batch. There is no mark of how far it has come: a row with a lower id can still commit. */
export function* readHeads(tx: Transaction, passedOver: readonly number[]): Steps<Head[]> {
  const textBytes = raw(TEXTS.map((name) => `COALESCE(OCTET_LENGTH(${name}), 0)`).join(' + '));
  const waiting = yield* tx.rows(
    HEAD,
    sql`SELECT id, OCTET_LENGTH(body) AS body_bytes, ${textBytes} AS text_bytes FROM spoolgc_inbox
        ${passedOver.length > 0 ? sql`WHERE id NOT IN (${list(passedOver)})` : NOTHING}
        ORDER BY id LIMIT ${ROWS_PER_BATCH}`,
  );
  return takeWithin(waiting, BYTES_PER_BATCH, (head) => head.body_bytes + head.text_bytes);
}

function* readRows(tx: Transaction, heads: readonly Head[]): Steps<Map<number, Row>> {
  if (heads.length === 0) return new Map();
  const body = binaryColumn('t.body');
  const texts = raw(TEXTS.map((name) => `t.${name}`).join(', '));
  const rows = yield* tx.rows(
    ROW,
    sql`SELECT t.id, ${body} AS bytes, ${texts} FROM ${inboxRows(heads).rows}`,
  );
  return new Map(rows.map((row) => [row.id, row]));
}

/** A driver puts U+FFFD in the place of bytes that are not UTF-8, which would make two keys into one. */
function* findGarbled(tx: Transaction, row: Row): Steps<string | undefined> {
  for (const name of TEXTS.filter((other) => row[other]?.includes('\ufffd'))) {
    const found = yield* tx.row(
      { bytes: column.nullable(column.bytes) },
      sql`SELECT ${asBytes(name)} AS bytes FROM spoolgc_inbox WHERE id = ${row.id}`,
    );
    if (found?.bytes && !isUtf8(found.bytes)) return name;
  }
  return undefined;
}

interface Read {
  readonly head: Head;
  readonly row: Row;
  readonly refusal?: undefined;
  readonly garbled: string | undefined;
  readonly type: { name: string; definition: MessageType } | undefined;
}

function tooLarge({ body_bytes, text_bytes }: Head, maxMessageSize: number): SpoolgcError | undefined {
  if (body_bytes > maxMessageSize)
    return pastLimit('The message is too large', body_bytes, maxMessageSize, 'bytes', 'Send less.');
  if (text_bytes <= MOST_TEXT_BYTES) return undefined;
  const problem = 'The properties, keys and names are too large';
  return pastLimit(problem, text_bytes, MOST_TEXT_BYTES, 'bytes', 'Put such data in the body.');
}

/** The types are read after the rows, so a row meets every type that was declared before it was sent. */
function* readBatch(tx: Transaction, heads: readonly Head[]): Steps<(Read | Refused)[]> {
  const { maxMessageSize } = withDefaults(yield* readStoreSettings(tx));
  const rows = yield* readRows(
    tx,
    heads.filter((head) => !tooLarge(head, maxMessageSize)),
  );
  const hasTypes = yield* tx.row({}, sql`SELECT 1 FROM spoolgc_catalogue WHERE kind = 'type' LIMIT 1`);
  const types = new Map<string, Read['type']>();
  function* typeOf({ topic = '', conversation, message_type }: Row): Steps<Read['type']> {
    const key = conversation === undefined ? `topic ${topic}` : `type ${message_type ?? ''}`;
    // A name that is too long is refused later, and might not fit a statement.
    if (types.has(key) || key.length > 2 * LIMITS.nameBytes) return types.get(key);
    const name =
      conversation === undefined ? (yield* readRouting(tx, topic)).topicSettings.messageType : message_type;
    const definition = name === undefined ? undefined : yield* findDefinition(tx, 'type', name);
    return types.set(key, definition && { name: name as string, definition }).get(key);
  }

  const batch: (Read | Refused)[] = [];
  for (const head of heads) {
    const [row, refusal] = [rows.get(head.id), tooLarge(head, maxMessageSize)];
    if (refusal) batch.push({ head, refusal });
    else if (row)
      batch.push({ head, row, garbled: yield* findGarbled(tx, row), type: hasTypes && (yield* typeOf(row)) });
  }
  return batch;
}

function check({ head, row, garbled, type }: Read): Checked {
  let properties: Sendable['properties'];
  try {
    if (garbled)
      throw new SpoolgcError('INVALID_ARGUMENT', `The column ${garbled} is not UTF-8 text.`, 'Convert it.');
    if (row.properties !== undefined) properties = parseExactObject(row.properties, 'The column properties');
  } catch (error) {
    if (error instanceof SpoolgcError) return { head, row, refusal: error };
    throw error;
  }
  const verdict = type && verdictOn(draftOf({ body: row.bytes }).content, type.name, type.definition);
  // A conversation first says whether the type may be sent at all.
  if (verdict?.refusal && row.conversation === undefined) return { head, row, refusal: verdict.refusal };
  return { head, row, properties, verdict };
}

/** Checks as many of these rows as it has time for, from the first on. */
export async function checkRows(db: Database, heads: readonly Head[]): Promise<Checked[]> {
  const batch = await db.read((tx) => readBatch(tx, heads));
  const checked: Checked[] = [];
  const start = performance.now();
  let turn = start;
  for (const item of batch) {
    checked.push(item.refusal ? item : check(item));
    if (performance.now() - turn < TIME_PER_TURN) continue;
    await setImmediate();
    turn = performance.now();
    if (turn - start > TIME_PER_BATCH) break;
  }
  return checked;
}

function isSameRow(a: Row, b: Row | undefined): boolean {
  if (!b || TEXTS.some((name) => a[name] !== b[name])) return false;
  return a.bytes && b.bytes ? a.bytes.equals(b.bytes) : a.bytes === b.bytes;
}

function takeWhile<T>(items: readonly T[], isWanted: (item: T, index: number) => boolean): T[] {
  const end = items.findIndex((item, index) => !isWanted(item, index));
  return items.slice(0, end < 0 ? undefined : end);
}

/**
 * Those that are still at the front of the inbox, as they were when they were checked. The id does not tell:
 * another daemon may have moved a row since, and SQLite then gives its id to a new one.
 */
export function* stillWaiting(
  tx: Transaction,
  checked: readonly Checked[],
  passedOver: readonly number[],
): Steps<Checked[]> {
  const heads = yield* readHeads(tx, passedOver);
  const inPlace = takeWhile(checked, ({ head: { id, body_bytes, text_bytes } }, index) => {
    const now = heads[index];
    return now?.id === id && now.body_bytes === body_bytes && now.text_bytes === text_bytes;
  });
  const rows = yield* readRows(
    tx,
    inPlace.filter(({ row }) => row).map(({ head }) => head),
  );
  return takeWhile(inPlace, ({ row }) => !row || isSameRow(row, rows.get(row.id)));
}
