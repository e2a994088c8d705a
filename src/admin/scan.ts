import { idBytes, LOWEST_ID, type Id } from '../core/ids.js';
import { MiB } from '../core/limits.js';
import { letOthersRun } from '../core/time.js';
import * as column from '../db/columns.js';
import type { Database } from '../db/database.js';
import { aggregateIds, onPrimaryKey } from '../db/dialect.js';
import { raw, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { RELEASED } from '../store/ordering/queues.js';
import { spoolOf } from '../store/spool.js';
import { contains, idBelow, within, type Span } from './id-ranges.js';

// A walk through the spool in short reads, which take no lock and keep no snapshot open.

/** Messages that one call looks through for a search, unless told otherwise. It takes seconds. */
export const SCAN_LIMIT = 1_000_000;

const MESSAGES_PER_STRETCH = 10_000;
/** Each message can have thousands. */
const REFERENCES_PER_STRETCH = 100_000;
const PROPERTY_BYTES_PER_STRETCH = 4 * MiB;

/** How many holders keep the message `t`. As a scalar subquery, which no optimizer turns into a scan of refs. */
export const REFERENCE_COUNT = sql`(SELECT COUNT(*) FROM ${onPrimaryKey('spoolgc_refs', 'r')}
  WHERE r.message_id = t.id AND r.lease_token <> ${RELEASED})`;

export interface Scan {
  readonly span: Span;
  readonly isBackward?: boolean;
  /** Only these messages, if an index has named them. */
  readonly among?: readonly Id[] | undefined;
  /** The length of the first stretch, where the answer is usually found at once. */
  readonly firstLength?: number | undefined;
  /** The scan ends after this many messages. */
  readonly limit?: number;
  /** What the caller reads of each message, which limits the length of a stretch. */
  readonly readsProperties?: boolean;
  readonly readsReferences?: boolean;
}

/** As many messages as one statement may look through. */
export interface Stretch {
  /** For FROM, with a WHERE that more conditions can follow. The spool is called `t`. */
  readonly rows: Sql;
  readonly messages: number;
  /** Of their properties and lists of parts. */
  readonly bytes: number;
  /** The id that the scan has got to, with this stretch. Undefined if that was all. */
  readonly reached: Id | undefined;
}

const MEASURES = { messages: column.int, bytes: column.int };

function* stretchOfList(tx: Transaction, ids: readonly Id[], length: number): Steps<Stretch> {
  const { rows } = spoolOf(ids.slice(0, length).sort());
  const measured = yield* tx.onlyRow(
    MEASURES,
    sql`SELECT COUNT(*) AS messages, SUM(t.row_size) AS bytes FROM ${rows}`,
  );
  return {
    ...measured,
    rows: sql`${rows} WHERE 1 = 1`,
    reached: ids.length > length ? ids[length - 1] : undefined,
  };
}

/** What is left of `span` once a scan has got to `id`. */
export function beyond(span: Span, id: Id, isBackward = false): Span {
  if (!contains(span, id)) {
    const isBelow = id <= (span.after ?? '');
    return isBelow === isBackward ? { after: LOWEST_ID, last: LOWEST_ID } : span;
  }
  return isBackward ? { ...span, last: idBelow(id) } : { ...span, after: id };
}

function* stretchOfSpan(tx: Transaction, span: Span, length: number, scan: Scan): Steps<Stretch> {
  const direction = raw(scan.isBackward ? 'DESC' : 'ASC');
  const upTo = (id: Id): Span => (scan.isBackward ? { ...span, after: idBelow(id) } : { ...span, last: id });
  const measure = (part: Span) =>
    tx.onlyRow(
      { ...MEASURES, edge: column.nullable(column.id) },
      sql`SELECT COUNT(*) AS messages, SUM(row_size) AS bytes, ${aggregateIds(scan.isBackward ? 'MIN' : 'MAX', 'id')} AS edge
          FROM (SELECT id, row_size FROM ${onPrimaryKey('spoolgc_spool')} WHERE ${within(part, 'id')}
                ORDER BY id ${direction} LIMIT ${length}) s`,
    );
  const { edge = LOWEST_ID, ...measured } = yield* measure(span);
  if (measured.messages === 0)
    return {
      ...measured,
      rows: sql`${onPrimaryKey('spoolgc_spool', 't')} WHERE t.id = ${idBytes('')}`,
      reached: undefined,
    };
  const crowded = scan.readsReferences
    ? yield* tx.row(
        { id: column.id },
        sql`SELECT message_id AS id FROM ${onPrimaryKey('spoolgc_refs')} WHERE ${within(upTo(edge), 'message_id')}
            ORDER BY message_id ${direction} LIMIT 1 OFFSET ${REFERENCES_PER_STRETCH - 1}`,
      )
    : undefined;
  const end = crowded?.id ?? edge;
  const { messages, bytes } = crowded ? yield* measure(upTo(end)) : measured;
  const following = yield* tx.row(
    {},
    sql`SELECT id FROM ${onPrimaryKey('spoolgc_spool')} WHERE ${within(beyond(span, end, scan.isBackward), 'id')}
        ORDER BY id ${direction} LIMIT 1`,
  );
  const rows = sql`${onPrimaryKey('spoolgc_spool', 't')} WHERE ${within(upTo(end), 't.id')}`;
  return { messages, bytes, rows, reached: following && end };
}

/** Gives at least one stretch, which may be empty. */
export async function* stretchesOf(db: Database, scan: Scan): AsyncGenerator<Stretch, void> {
  const { isBackward, limit = Infinity } = scan;
  const among = isBackward ? scan.among?.toSorted().reverse() : scan.among?.toSorted();
  let { span } = scan;
  let length = scan.firstLength ?? MESSAGES_PER_STRETCH;
  for (let scanned = 0; scanned < limit;) {
    length = Math.min(length, MESSAGES_PER_STRETCH, limit - scanned);
    const ids = among?.filter((id) => contains(span, id));
    const stretch = await db.read((tx) =>
      ids ? stretchOfList(tx, ids, length) : stretchOfSpan(tx, span, length, scan),
    );
    const fullness = scan.readsProperties ? stretch.bytes / PROPERTY_BYTES_PER_STRETCH : 0;
    const aim = Math.max(1, Math.floor(Math.min(4 * length, (0.8 * length) / fullness)));
    const isTooLarge = fullness > 1 && length > 1;
    length = aim;
    if (isTooLarge) continue;
    yield stretch;
    if (stretch.reached === undefined) return;
    scanned += stretch.messages;
    span = beyond(span, stretch.reached, isBackward);
    await letOthersRun();
  }
}
