import { checkName, invalid } from '../core/arguments.js';
import { hasCode, mayComeFromData, messageOf, quoted, SpoolgcError } from '../core/errors.js';
import { parseHandle } from '../core/ids.js';
import { clipError } from '../core/limits.js';
import { NOW } from '../db/dialect.js';
import { raw, sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { draftOf, type Draft } from '../publish/draft.js';
import { readRouting } from '../publish/routing.js';
import { writeMessages } from '../publish/write.js';
import type { Context } from '../store/context.js';
import { StatusEntry } from '../store/status.js';
import { CALL_TOPIC } from './calls.js';
import { endWithin, sendWithin } from './conversations.js';
import { END, isEnding } from './dialog.js';
import { recordEvent } from './events.js';
import {
  checkRows,
  inboxRows,
  readHeads,
  SENT_COLUMNS,
  stillWaiting,
  type Checked,
  type Head,
  type Refused,
  type Sendable,
} from './inbox-rows.js';
import { refusalOf } from './refusals.js';

const LONGEST_PROCEDURE_NAME = 64;
/** That one batch keeps. While a transaction has more than 64, PostgreSQL reads more slowly in every session. */
const MOST_SAVEPOINTS = 50;

/** Each batch writes this first, so two daemons take turns and neither overtakes the other. */
const TURN = new StatusEntry<number>('inbox');

/** The ids of rows that the server will not even copy to the rejects. They stay, until the daemon's next start. */
const unmovable = new WeakMap<Context, readonly number[]>();

function* draftOfRow({ row, properties, verdict }: Sendable): Steps<Draft> {
  const draft = draftOf({
    body: row.bytes,
    contentType: row.content_type,
    properties,
    orderingKey: row.ordering_key,
    idempotencyKey: row.idempotency_key,
  });
  yield* draft.content.buffer(Infinity);
  return { ...draft, isValidated: verdict !== undefined };
}

/** Returns the subscriptions that now have work. */
function* publishRows(tx: Transaction, topic: string, run: readonly Sendable[]): Steps<string[]> {
  const drafts: Draft[] = [];
  for (const item of run) drafts.push(yield* draftOfRow(item));
  const results = yield* writeMessages(tx, topic, drafts);
  // A publisher learns this from its result. The sender of a row has none.
  const hasUnwanted = results.some(({ stored, duplicate }) => !stored && !duplicate);
  if (hasUnwanted && !(yield* readRouting(tx, topic)).topicSettings.allowNoSubscribers) {
    throw new SpoolgcError(
      'NO_SUBSCRIBERS',
      `No filter of a subscription to topic ${quoted(topic)} wants a message with these properties.`,
      'Correct the row or a filter, or let the topic drop such messages with --without-subscribers discard.',
    );
  }
  return results.flatMap(({ subscriptions }) => subscriptions);
}

/** Returns the subscriptions that now have work. */
function* sayRow(tx: Transaction, { row, properties, verdict }: Sendable): Steps<string[]> {
  if (row.topic !== undefined) throw invalid('The topic of a row for a conversation', row.topic, 'NULL');
  if (row.idempotency_key !== undefined)
    throw invalid('The idempotency_key of a row for a conversation', row.idempotency_key, 'NULL');
  const [handle, type, body = Buffer.alloc(0)] = [
    parseHandle(row.conversation),
    checkName(row.message_type, 'message_type'),
    row.bytes,
  ];
  const queue = isEnding(type)
    ? yield* endWithin(tx, handle, type === END ? undefined : body.toString())
    : yield* sendWithin(tx, handle, { type, body, contentType: row.content_type, properties }, verdict);
  return queue === undefined ? [] : [queue];
}

function* reject(tx: Transaction, { head, row, refusal }: Refused): Steps<void> {
  const columns = raw(SENT_COLUMNS);
  yield* tx.defer(
    sql`INSERT INTO spoolgc_inbox_rejects (${columns}, rejected_at, error)
        SELECT ${columns}, ${NOW}, ${clipError(refusal.message)} FROM spoolgc_inbox WHERE id = ${head.id}`,
  );
  yield* recordEvent(tx, refusal, {
    source: 'inbox',
    procedure: row?.topic?.startsWith(CALL_TOPIC)
      ? row.topic.slice(CALL_TOPIC.length).slice(0, LONGEST_PROCEDURE_NAME)
      : undefined,
  });
}

/** Runs of rows for the same topic, and between them those that are refused, in their order. */
function runsOf(checked: readonly Checked[]): (Sendable[] | Refused)[] {
  const runs: (Sendable[] | Refused)[] = [];
  const continues = ({ row }: Sendable, [first]: Sendable[]) =>
    first?.row.topic === row.topic && first?.row.conversation === undefined && row.conversation === undefined;
  for (const item of checked) {
    const run = runs.at(-1);
    if (item.refusal) runs.push(item);
    else if (Array.isArray(run) && continues(item, run)) run.push(item);
    else runs.push([item]);
  }
  return runs;
}

/** Adds to `woken` the subscriptions that now have work. */
function* sendAll(tx: Transaction, rows: readonly Checked[], woken: Set<string>): Steps<void> {
  for (const run of runsOf(rows)) {
    if (!Array.isArray(run)) {
      yield* reject(tx, run);
      continue;
    }
    const [first] = run as [Sendable];
    const names = yield* first.row.conversation === undefined
      ? publishRows(tx, checkName(first.row.topic, 'The topic'), run)
      : sayRow(tx, first);
    for (const name of names) woken.add(name);
  }
}

/** All go under one savepoint, and halving finds those that are refused. Says how many it has dealt with, from the first on. */
function* sendOrReject(tx: Transaction, rows: readonly Checked[], woken: Set<string>): Steps<number> {
  const pieces = [rows];
  let done = 0;
  for (let kept = 0; done < rows.length && kept < MOST_SAVEPOINTS;) {
    const piece = pieces.pop() as readonly Checked[];
    const refusal = yield* refusalOf(tx, () => sendAll(tx, piece, woken));
    if (refusal && piece.length > 1) {
      const half = Math.ceil(piece.length / 2);
      pieces.push(piece.slice(half), piece.slice(0, half));
      continue;
    }
    if (refusal) yield* reject(tx, { ...(piece[0] as Checked), refusal });
    else kept++;
    done += piece.length;
  }
  return done;
}

/** A row leaves the inbox in the transaction that publishes it, so that happens exactly once. */
async function move(store: Context, checked: readonly Checked[]): Promise<number> {
  const { moved, woken } = await store.db.transaction(function* (tx) {
    yield* TURN.write(tx, Math.random());
    const waiting = yield* stillWaiting(tx, checked, unmovable.get(store) ?? []);
    const woken = new Set<string>();
    const taken = waiting.slice(0, yield* sendOrReject(tx, waiting, woken));
    if (taken.length > 0) yield* tx.defer(inboxRows(taken.map(({ head }) => head)).remove);
    return { moved: taken.length, woken };
  });
  store.wakeups.wake(woken);
  return moved;
}

/** A failure that ends the transaction cannot name its row, so halving finds it. */
async function moveAround(store: Context, heads: readonly Head[]): Promise<number> {
  try {
    return await move(store, await checkRows(store.db, heads));
  } catch (cause) {
    if (!mayComeFromData(cause)) throw cause;
    if (heads.length > 1) return moveAround(store, heads.slice(0, Math.ceil(heads.length / 2)));
    const refusal = new SpoolgcError('DATABASE_ERROR', messageOf(cause), 'Retry the row.', { cause });
    return move(store, [{ head: heads[0] as Head, refusal }]).catch(async (error: unknown) => {
      if (!hasCode(error, 'TRANSACTION_TOO_LARGE')) throw error;
      const { id } = heads[0] as Head;
      const problem = `Row ${id} stays in the inbox, since it can be neither sent nor set aside. ${error.message}`;
      await store.db.transaction((tx) =>
        recordEvent(tx, new Error(problem, { cause: error }), { source: 'inbox' }),
      );
      unmovable.set(store, [...(unmovable.get(store) ?? []), id]);
      return 1;
    });
  }
}

/** Moves a batch of the inbox into the store, and says how many rows it has dealt with. */
export async function moveInbox(store: Context): Promise<number> {
  const heads = await store.db.read((tx) => readHeads(tx, unmovable.get(store) ?? []));
  if (heads.length === 0) return 0;
  await store.bookkeeping.catchUp();
  return moveAround(store, heads);
}
