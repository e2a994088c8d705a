import { checkChoice, checkCount, checkFields, checkName, invalid, optional } from '../core/arguments.js';
import { chunked, takeWithin } from '../core/collections.js';
import type { Time } from '../core/dates.js';
import { SpoolgcError } from '../core/errors.js';
import { formatId, type Id, idBytes } from '../core/ids.js';
import { MiB } from '../core/limits.js';
import { idsOfRange, parseTimeRange, timeOfId } from '../core/time-range.js';
import { isoTime } from '../core/time.js';
import { counted, parseSize, type Size } from '../core/units.js';
import * as column from '../db/columns.js';
import type { Database } from '../db/database.js';
import { onIndex, onPrimaryKey } from '../db/dialect.js';
import { list as joined, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import { checkFilter, matches } from '../store/filter.js';
import { holderNamed } from '../store/holders.js';
import { RELEASED } from '../store/ordering/queues.js';
import { messageIds } from '../store/references.js';
import type { Filter } from '../store/settings.js';
import { PARTS, spoolOf, wholeSize } from '../store/spool.js';
import { DELIVERY_STATES, deliveryStateAt } from './delivery-state.js';
import { nearFilters } from './near-filters.js';
import { beyond, REFERENCE_COUNT, SCAN_LIMIT, stretchesOf } from './scan.js';

export const LIST_STATES = [...DELIVERY_STATES, 'collectable'] as const;
export const LIST_ORDERS = ['oldest', 'newest', 'largest'] as const;

type Order = (typeof LIST_ORDERS)[number];

/** Bytes of properties that one call tests against a filter, unless told otherwise. It takes seconds. */
const SCAN_BYTES = 256e6;
/** A page ends early at this many bytes of properties. The longest could otherwise have over a gigabyte. */
const PAGE_BYTES = 32 * MiB;
/** Messages whose references one statement counts. Each can have thousands. */
const COUNTED_AT_ONCE = 100;
/** A holder with no more messages than this is listed from its index, whatever else is stored. */
const FEW = 10_000;

export interface ListOptions {
  holder?: string;
  topic?: string;
  /** With `holder`, the state of its reference; otherwise that of any. */
  state?: (typeof LIST_STATES)[number];
  /** On the properties, written as a subscription's is. */
  filter?: Filter;
  /** Published at this time or later. */
  since?: Time;
  /** Published before this time. */
  until?: Time;
  order?: Order;
  /** 50 by default. */
  limit?: number;
  /** The `next` of the page before. */
  after?: string;
  /** The most messages to look through. With a filter it is 1,000,000 by default. */
  scanLimit?: number;
  /** About the most bytes of properties to look through. With a filter it is 256 MB by default. */
  scanBytes?: Size;
  /** Ends the scan early, with what it has found. */
  signal?: AbortSignal;
  onProgress?: (progress: ListProgress) => void;
}

export interface ListProgress {
  scanned: number;
  /** When the last message that was looked at was published. */
  scannedTo: string;
}

export interface ListedMessage {
  id: string;
  topic: string;
  size: number;
  publishedAt: string;
  references: number;
  properties: Record<string, unknown>;
}

export interface Listing {
  messages: ListedMessage[];
  /** Set if there are more, or if the scan was stopped. The search is over only when it is undefined. */
  next?: string | undefined;
  /** Messages that this call looked through. */
  scanned: number;
  /** Set if the scan ended before it had filled the page or seen every message. */
  stoppedBy?: 'scanLimit' | 'scanBytes' | 'signal' | undefined;
  /** With `stoppedBy`: when the last message that was looked at was published. */
  scannedTo?: string | undefined;
  /** The range of times, as it was understood. */
  since?: string | undefined;
  until?: string | undefined;
  /** If nothing was found: a filter that does match, and differs in the type of one value. */
  suggestedFilter?: Filter | undefined;
}

const FOUND = { id: column.id, size: column.int, row_size: column.int };
type Found = column.Row<typeof FOUND>;

const PROPERTIES = { properties: column.json<Record<string, unknown>>() };

function cursorAt(order: Order, id: Id, size = 0): string {
  return `${order === 'newest' ? order : Math.max(0, size)}-${id}`;
}

function parseCursor(cursor: unknown, order: Order): { size: number; id: Id } {
  const [, start, id] = (typeof cursor === 'string' && /^(\w{1,15})-([\da-f]{32})$/.exec(cursor)) || [];
  const size = Number(start) || 0;
  if (id === undefined || cursorAt(order, id, size) !== cursor)
    throw invalid('after', cursor, `the "next" of an earlier page with the ${order} first`);
  return { size, id };
}

function checkOptions(options: ListOptions) {
  checkFields(options, 'The options', [
    'holder',
    'topic',
    'state',
    'filter',
    'since',
    'until',
    'order',
    'limit',
    'after',
    'scanLimit',
    'scanBytes',
    'signal',
    'onProgress',
  ]);
  if (options.holder !== undefined && typeof options.holder !== 'string')
    throw invalid('holder', options.holder, 'text');
  optional(options.topic, 'topic', checkName);
  optional(options.state, 'state', (state, what) => checkChoice(state, what, LIST_STATES));
  const order = checkChoice(options.order ?? 'oldest', 'order', LIST_ORDERS);
  const filter = optional(options.filter, 'filter', checkFilter);
  return {
    order,
    filter,
    range: parseTimeRange(options, Date.now()),
    limit: checkCount(options.limit ?? 50, 'limit', 10_000),
    cursor: optional(options.after, 'after', (after) => parseCursor(after, order)),
    scanLimit: optional(options.scanLimit, 'scanLimit', checkCount) ?? (filter ? SCAN_LIMIT : Infinity),
    scanBytes: optional(options.scanBytes, 'scanBytes', parseSize) ?? (filter ? SCAN_BYTES : Infinity),
  };
}

type Search = ReturnType<typeof checkOptions>;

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

const COMPARE: Record<Order, (a: Found, b: Found) => number> = {
  oldest: (a, b) => (a.id < b.id ? -1 : 1),
  newest: (a, b) => (a.id > b.id ? -1 : 1),
  largest: (a, b) => b.size - a.size || (a.id < b.id ? -1 : 1),
};
const ORDER_BY = { oldest: sql`t.id`, newest: sql`t.id DESC`, largest: sql`t.size DESC, t.id` };

/** Finds one message more than a page, unless the range ends or the scan is stopped first. */
async function search(db: Database, options: ListOptions, checked: Search) {
  const { order, filter, range, limit, cursor, scanLimit, scanBytes } = checked;
  const [bySize, isBackward] = [order === 'largest', order === 'newest'];
  const { wanted, few } = await db.read((tx) => prepare(tx, options));
  const later =
    cursor && bySize
      ? sql`(t.size < ${cursor.size} OR (t.size = ${cursor.size} AND t.id > ${idBytes(cursor.id)}))`
      : sql`1 = 1`;
  const near = options.filter ? nearFilters(options.filter) : [];
  let suggestedFilter: Filter | undefined;

  async function findIn(rows: Sql): Promise<Found[]> {
    const from = sql`FROM ${rows} AND ${wanted} AND ${later}`;
    if (!filter) {
      const best = sql`SELECT t.id, t.size, t.row_size ${from} ORDER BY ${ORDER_BY[order]} LIMIT ${limit + 1}`;
      return db.read((tx) => tx.rows(FOUND, best));
    }
    const all = await db.read((tx) =>
      tx.rows({ ...FOUND, ...PROPERTIES }, sql`SELECT t.id, t.size, t.row_size, t.properties ${from}`),
    );
    suggestedFilter ??= near.find((one) => all.some((row) => matches(one.checked, row.properties)))?.written;
    return all
      .filter(({ properties }) => matches(filter, properties))
      .map(({ id, size, row_size }) => ({ id, size, row_size }));
  }

  let found: Found[] = [];
  let [scanned, bytes] = [0, 0];
  let stop: { by: NonNullable<Listing['stoppedBy']>; at: Id } | undefined;
  for await (const stretch of stretchesOf(db, {
    span: cursor && !bySize ? beyond(idsOfRange(range), cursor.id, isBackward) : idsOfRange(range),
    isBackward,
    among: few,
    firstLength: bySize ? undefined : limit + 1,
    limit: scanLimit,
    readsProperties: filter !== undefined,
    readsReferences: options.holder === undefined && (options.state ?? 'collectable') !== 'collectable',
  })) {
    found = [...found, ...(await findIn(stretch.rows))].sort(COMPARE[order]).slice(0, limit + 1);
    scanned += stretch.messages;
    bytes += stretch.bytes;
    if (stretch.reached === undefined || (!bySize && found.length > limit)) break;
    options.onProgress?.({ scanned, scannedTo: isoTime(timeOfId(stretch.reached)) });
    const by = options.signal?.aborted
      ? 'signal'
      : scanned >= scanLimit
        ? 'scanLimit'
        : bytes >= scanBytes && 'scanBytes';
    if (!by) continue;
    stop = { by, at: stretch.reached };
    break;
  }
  return { found, scanned, stop, suggestedFilter: found.length === 0 ? suggestedFilter : undefined };
}

/** Leaves out those that have been purged since they were found. */
async function describe(db: Database, ids: readonly Id[]): Promise<ListedMessage[]> {
  const described = new Map<Id, ListedMessage>();
  for (const batch of chunked(ids, COUNTED_AT_ONCE)) {
    const rows = await db.read((tx) =>
      tx.rows(
        {
          id: column.id,
          topic: column.text,
          parts: PARTS,
          created_at: column.int,
          holders: column.int,
          ...PROPERTIES,
        },
        sql`SELECT t.id, t.topic, t.parts, t.created_at, t.properties, ${REFERENCE_COUNT} AS holders FROM ${spoolOf(batch).rows}`,
      ),
    );
    for (const { id, topic, parts, created_at, holders, properties } of rows) {
      const [size, publishedAt] = [wholeSize(parts), isoTime(created_at)];
      described.set(id, { id: formatId(id), topic, size, publishedAt, references: holders, properties });
    }
  }
  return ids.flatMap((id) => described.get(id) ?? []);
}

/** Takes no lease and no lock. Age and order go by the ids, which follow the publishers' clocks. */
export async function listMessages({ db, bookkeeping }: Context, options: ListOptions): Promise<Listing> {
  const checked = checkOptions(options);
  const { order, limit, range } = checked;
  await bookkeeping.tryCatchUp();
  const { found, scanned, stop, suggestedFilter } = await search(db, options, checked);
  if (stop && order === 'largest') {
    options.signal?.throwIfAborted();
    throw new SpoolgcError(
      'LIMIT_EXCEEDED',
      `The largest are known only once every message has been seen, and the scan reached its ${stop.by} after ${counted(scanned, 'message')}.`,
      'Narrow the range with since and until, raise that limit, or choose another order.',
    );
  }

  const page = takeWithin(found.slice(0, limit), PAGE_BYTES, ({ row_size }) => row_size);
  const last = page.length < found.length ? page.at(-1) : undefined;
  const stopped = last ? undefined : stop;
  return {
    messages: await describe(
      db,
      page.map(({ id }) => id),
    ),
    next: last ? cursorAt(order, last.id, last.size) : stopped && cursorAt(order, stopped.at),
    scanned,
    stoppedBy: stopped?.by,
    scannedTo: stopped && isoTime(timeOfId(stopped.at)),
    since: range.since === undefined ? undefined : isoTime(range.since),
    until: range.until === undefined ? undefined : isoTime(range.until),
    suggestedFilter,
  };
}
