import { checkName, invalid, isPlainObject } from '../core/arguments.js';
import { takeWithin } from '../core/collections.js';
import { SpoolgcError } from '../core/errors.js';
import { parseHandle } from '../core/ids.js';
import { MiB } from '../core/limits.js';
import * as column from '../db/columns.js';
import { NOW } from '../db/dialect.js';
import { byKeys, type KeyList } from '../db/key-list.js';
import { byEngine, raw, sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { draftOf, type Draft } from '../publish/draft.js';
import { writeMessages } from '../publish/write.js';
import type { Context } from '../store/context.js';
import { Note } from '../store/notes.js';
import { CALL_TOPIC } from './calls.js';
import { endWithin, sendWithin } from './conversations.js';
import { END, isEnding } from './dialog.js';
import { recordEvent } from './events.js';
import { refusalOf } from './refusals.js';

const ROWS_PER_BATCH = 500;
const BYTES_PER_BATCH = 4 * MiB;
const LONGEST_PROCEDURE_NAME = 64;

/** What a sender fills in. */
export const SENT_COLUMNS =
  'topic, body, content_type, properties, ordering_key, idempotency_key, conversation, message_type';

/** On SQLite a body may have been inserted as text or as a number. */
const BODY = byEngine({ mysql: raw('t.body'), sqlite: raw('CAST(t.body AS BLOB)') });

/** Each batch writes this first, so two daemons take turns and neither overtakes the other. */
const TURN = new Note<number>('inbox');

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
type Row = column.Row<typeof ROW>;

function inboxRows(rows: readonly { id: number }[]): KeyList {
  return byKeys(
    'spoolgc_inbox',
    { id: 'int' },
    rows.map(({ id }) => [id]),
  );
}

function propertiesOf({ properties }: Row): Record<string, unknown> | undefined {
  if (properties === undefined) return undefined;
  try {
    const parsed: unknown = JSON.parse(properties);
    if (isPlainObject(parsed)) return parsed;
  } catch {
    // Refused below.
  }
  throw new SpoolgcError('INVALID_ARGUMENT', 'The properties are not a JSON object.', 'Correct the row.');
}

function* draftOfRow(row: Row): Work<Draft> {
  const draft = draftOf({
    body: row.bytes,
    contentType: row.content_type,
    properties: propertiesOf(row),
    orderingKey: row.ordering_key,
    idempotencyKey: row.idempotency_key,
  });
  yield* draft.content.buffer(Infinity);
  return draft;
}

/** Rows for one topic, or one row for a conversation. Adds to `woken` the subscriptions that now have work. */
function* sendRows(tx: Transaction, rows: Row[], woken: Set<string>): Work<void> {
  const [first] = rows as [Row];
  if (first.conversation === undefined) {
    const drafts: Draft[] = [];
    for (const row of rows) drafts.push(yield* draftOfRow(row));
    const results = yield* writeMessages(tx, checkName(first.topic, 'The topic'), drafts);
    for (const name of results.flatMap(({ subscriptions }) => subscriptions)) woken.add(name);
    return;
  }
  if (first.topic !== undefined) throw invalid('The topic of a row for a conversation', first.topic, 'NULL');
  if (first.idempotency_key !== undefined)
    throw invalid('The idempotency_key of a row for a conversation', first.idempotency_key, 'NULL');
  const [handle, type, body = Buffer.alloc(0)] = [
    parseHandle(first.conversation),
    checkName(first.message_type, 'message_type'),
    first.bytes,
  ];
  const queue = isEnding(type)
    ? yield* endWithin(tx, handle, type === END ? undefined : body.toString())
    : yield* sendWithin(tx, handle, {
        type,
        body,
        contentType: first.content_type,
        properties: propertiesOf(first),
      });
  if (queue !== undefined) woken.add(queue);
}

function* sendOrReject(tx: Transaction, rows: Row[], woken: Set<string>): Work<void> {
  const refusal = yield* refusalOf(tx, () => sendRows(tx, rows, woken));
  if (!refusal) return;
  if (rows.length > 1) {
    for (const row of rows) yield* sendOrReject(tx, [row], woken);
    return;
  }
  const [{ id, topic }] = rows as [Row];
  const columns = raw(SENT_COLUMNS);
  yield* tx.write(
    sql`INSERT INTO spoolgc_inbox_rejects (${columns}, rejected_at, error)
        SELECT ${columns}, ${NOW}, ${refusal.message} FROM spoolgc_inbox WHERE id = ${id}`,
  );
  yield* recordEvent(tx, refusal, {
    source: 'inbox',
    procedure: topic?.startsWith(CALL_TOPIC)
      ? topic.slice(CALL_TOPIC.length).slice(0, LONGEST_PROCEDURE_NAME)
      : undefined,
  });
}

/** Runs of rows for the same topic, in their order. */
function runsOf(rows: readonly Row[]): Row[][] {
  const runs: Row[][] = [];
  for (const row of rows) {
    const run = runs.at(-1);
    const continues =
      run?.[0]?.topic === row.topic && run?.[0]?.conversation === undefined && row.conversation === undefined;
    if (run && continues) run.push(row);
    else runs.push([row]);
  }
  return runs;
}

/** A row leaves the inbox in the transaction that publishes it, so that happens exactly once. */
function* moveBatch(tx: Transaction): Work<{ moved: number; woken: Set<string> }> {
  yield* TURN.write(tx, Math.random());
  // No mark of how far it has come: a row with a lower id can still commit.
  const waiting = yield* tx.rows(
    { id: column.int, size: column.int },
    sql`SELECT id, LENGTH(${BODY}) + COALESCE(LENGTH(properties), 0) AS size FROM spoolgc_inbox t ORDER BY id LIMIT ${ROWS_PER_BATCH}`,
  );
  const taken = takeWithin(waiting, BYTES_PER_BATCH, ({ size }) => size);
  const rows = yield* tx.rows(
    ROW,
    sql`SELECT t.id, t.topic, ${BODY} AS bytes, t.content_type, t.properties, t.ordering_key, t.idempotency_key,
          t.conversation, t.message_type FROM ${inboxRows(taken).rows}`,
  );
  const woken = new Set<string>();
  for (const run of runsOf(rows.sort((a, b) => a.id - b.id))) yield* sendOrReject(tx, run, woken);
  yield* tx.write(inboxRows(rows).remove);
  return { moved: rows.length, woken };
}

/** Moves a batch of the inbox into the store, and says how many rows that took out. */
export async function moveInbox(store: Context): Promise<number> {
  if (!(await store.db.read((tx) => tx.row({}, sql`SELECT 1 FROM spoolgc_inbox LIMIT 1`)))) return 0;
  const { moved, woken } = await store.db.transaction(moveBatch);
  store.wakeups.wake(woken);
  return moved;
}
