import { checkChoice, checkCount, checkFields, checkName, invalid, optional } from '../core/arguments.js';
import { chunked } from '../core/collections.js';
import { formatId, idBytes, type Id } from '../core/ids.js';
import { isoTime } from '../core/time.js';
import * as column from '../db/columns.js';
import type { Database } from '../db/database.js';
import { onIndex, onPrimaryKey } from '../db/dialect.js';
import { list as joined, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import { holderNamed } from '../store/holders.js';
import { RELEASED } from '../store/ordering/queues.js';
import { messageIds } from '../store/references.js';
import { spoolOf } from '../store/spool.js';
import { DELIVERY_STATES, deliveryStateAt } from './delivery-state.js';
import { referencesSpan, spoolSpan, within } from './id-ranges.js';

export const LIST_STATES = [...DELIVERY_STATES, 'collectable'] as const;
export const LIST_ORDERS = ['oldest', 'largest'] as const;

/** Messages that one statement looks through. */
const SPAN = 20_000;
/** And references, where it looks at those of every holder. */
const REFERENCES_IN_SPAN = 100_000;
/** Messages whose references one statement counts. Each can have thousands. */
const COUNTED_AT_ONCE = 100;
/** A holder with no more messages than this is listed from its index, whatever else is stored. */
const FEW = 10_000;

export interface ListOptions {
  holder?: string;
  topic?: string;
  /** With `holder`, the state of its reference; otherwise that of any. */
  state?: (typeof LIST_STATES)[number];
  order?: (typeof LIST_ORDERS)[number];
  /** 50 by default. */
  limit?: number;
  /** The `next` of the page before. */
  after?: string;
}

export interface ListedMessage {
  id: string;
  topic: string;
  size: number;
  publishedAt: string;
  references: number;
}

export interface Listing {
  messages: ListedMessage[];
  /** Set if there are more. */
  next?: string | undefined;
}

const LISTED = {
  id: column.id,
  topic: column.text,
  size: column.int,
  created_at: column.int,
};
type Listed = column.Row<typeof LISTED>;

function parseCursor(cursor: unknown, what: string): { size: number; id: Id } {
  const [, size, id] = (typeof cursor === 'string' && /^(\d{1,15})-([\da-f]{32})$/.exec(cursor)) || [];
  if (id === undefined) throw invalid(what, cursor, 'the "next" of an earlier page');
  return { size: Number(size), id };
}

/** The condition on a message `t`, and its holder's messages if they are few. */
function* prepare(
  tx: Transaction,
  { holder, topic, state }: ListOptions,
): Steps<{ wanted: Sql; few: Id[] | undefined }> {
  const holderId = holder === undefined ? undefined : (yield* holderNamed(tx, holder)).id;
  // As scalar subqueries, which no optimizer turns into a scan of refs.
  const reference = (condition: Sql) =>
    sql`(SELECT r.holder_id FROM ${onPrimaryKey('spoolgc_refs', 'r')} WHERE r.message_id = t.id AND r.lease_token <> ${RELEASED} AND ${condition} LIMIT 1)`;
  const ofReference = [
    ...(holderId === undefined ? [] : [sql`r.holder_id = ${holderId}`]),
    ...(state === undefined || state === 'collectable'
      ? []
      : [sql`${deliveryStateAt(yield* readClock(tx))} = ${state}`]),
  ];
  const conditions = [
    sql`t.state = 'stored'`,
    ...(topic === undefined ? [] : [sql`t.topic = ${topic}`]),
    ...(ofReference.length > 0 ? [sql`${reference(joined(ofReference, ' AND '))} IS NOT NULL`] : []),
    ...(state === 'collectable' ? [sql`${reference(sql`1 = 1`)} IS NULL`] : []),
  ];
  const own =
    holderId === undefined
      ? undefined
      : yield* tx.rows(
          { message_id: column.id },
          sql`SELECT message_id FROM ${onIndex('spoolgc_refs', 'spoolgc_refs_by_holder')} WHERE holder_id = ${holderId} LIMIT ${FEW + 1}`,
        );
  return { wanted: joined(conditions, ' AND '), few: own && own.length <= FEW ? messageIds(own) : undefined };
}

async function countReferences(db: Database, ids: readonly Id[]): Promise<Map<Id, number>> {
  const counts = new Map<Id, number>();
  for (const batch of chunked(ids, COUNTED_AT_ONCE)) {
    const rows = await db.read((tx) =>
      tx.rows(
        { id: column.id, holders: column.int },
        sql`SELECT t.id, (SELECT COUNT(*) FROM ${onPrimaryKey('spoolgc_refs', 'r')} 
              WHERE r.message_id = t.id AND r.lease_token <> ${RELEASED}) AS holders
            FROM ${spoolOf(batch).rows}`,
      ),
    );
    for (const { id, holders } of rows) counts.set(id, holders);
  }
  return counts;
}

/** Takes no lease and no lock. "Oldest" goes by the ids, which follow the publishers' clocks. */
export async function listMessages({ db, bookkeeping }: Context, options: ListOptions): Promise<Listing> {
  checkFields(options, 'The options', ['holder', 'topic', 'state', 'order', 'limit', 'after']);
  if (options.holder !== undefined && typeof options.holder !== 'string')
    throw invalid('holder', options.holder, 'text');
  optional(options.topic, 'topic', checkName);
  optional(options.state, 'state', (state, what) => checkChoice(state, what, LIST_STATES));
  const bySize = checkChoice(options.order ?? 'oldest', 'order', LIST_ORDERS) === 'largest';
  const limit = checkCount(options.limit ?? 50, 'limit', 10_000);
  const cursor = optional(options.after, 'after', parseCursor);

  await bookkeeping.tryCatchUp();
  const { wanted, few } = await db.read((tx) => prepare(tx, options));
  const laterId = sql`t.id > ${idBytes(cursor?.id ?? '')}`;
  const later =
    cursor && bySize ? sql`(t.size < ${cursor.size} OR (t.size = ${cursor.size} AND ${laterId}))` : laterId;
  const best = (tx: Transaction, from: Sql, where: Sql) =>
    tx.rows(
      LISTED,
      sql`SELECT t.id, t.topic, t.size, t.created_at FROM ${from} WHERE ${where} AND ${wanted} AND ${later}
          ORDER BY ${bySize ? sql`t.size DESC, t.id` : sql`t.id`} LIMIT ${limit + 1}`,
    );
  const inOrder = (rows: Listed[]) =>
    rows.sort((a, b) => (bySize ? b.size - a.size : 0) || (a.id < b.id ? -1 : 1)).slice(0, limit + 1);

  const readsAllReferences =
    options.holder === undefined && (options.state ?? 'collectable') !== 'collectable';
  // The oldest are usually found at once, so the search begins with no more than a page.
  let spanRows = bySize ? SPAN : limit + 1;
  let found = few ? inOrder(await db.read((tx) => best(tx, spoolOf(few).rows, sql`1 = 1`))) : [];
  for (let after = bySize ? undefined : cursor?.id, isDone = few !== undefined; !isDone;) {
    const span = await db.read(function* (tx) {
      const whole = yield* spoolSpan(tx, after, spanRows);
      return readsAllReferences ? yield* referencesSpan(tx, whole, REFERENCES_IN_SPAN) : whole;
    });
    const rows = await db.read((tx) =>
      best(tx, sql`${onPrimaryKey('spoolgc_spool', 't')}`, within(span, 't.id')),
    );
    found = inOrder([...found, ...rows]);
    after = span.last;
    spanRows = Math.min(SPAN, 4 * spanRows);
    isDone = after === undefined || (!bySize && found.length > limit);
  }

  const last = found.length > limit ? found[limit - 1] : undefined;
  const page = found.slice(0, limit);
  const references = await countReferences(
    db,
    page.map(({ id }) => id),
  );
  return {
    messages: page.map(({ id, topic, size, created_at }) => ({
      id: formatId(id),
      topic,
      size,
      publishedAt: isoTime(created_at),
      references: references.get(id) ?? 0,
    })),
    next: last && `${last.size}-${last.id}`,
  };
}
