import { sumOf } from '../../core/collections.js';
import { FRAGMENT_BYTES, KiB, MiB } from '../../core/limits.js';
import * as column from '../../db/columns.js';
import type { Contents } from '../../db/maintenance.js';
import { raw, sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { IS_OWN_TABLE } from './catalogue.js';

// Only an extension can measure the free room in a table. So this estimates what the live rows need, from their
// number and a sample of their sizes, and takes the rest of the file to be free.

export interface Size {
  readonly name: string;
  readonly fileBytes: number;
  /** About how large it would be after a rebuild. */
  readonly neededBytes: number;
  /** The rest, or 0 if that is too little to bother with. */
  readonly unusedBytes: number;
}

/** The table's figures include its indexes and its TOAST table. */
export interface TableSize extends Size {
  readonly indexes: readonly Size[];
  /** All that its live rows do not need, apart from the indexes. Vacuum frees it for new rows, sooner or later. */
  readonly reusableBytes: number;
}

const PAGE = 8 * KiB;
const [PAGE_HEADER, ROW_HEADER, ENTRY_HEADER] = [24, 32, 16];
/** An expression in one of the store's indexes is at most an id. */
const EXPRESSION_BYTES = 17;
/** How full the pages of a new index are. */
const INDEX_FILL = 0.9;
/** Ordinary traffic leaves this much unused between two vacuums. */
const SLACK = 4 * MiB;
const ROWS_SAMPLED = 200;

const TABLE = {
  name: column.text,
  bytes: column.int,
  live: column.int,
  dead: column.int,
  is_readable: column.flag,
  columns: column.json<string[]>(),
  indexes: column.json<{ name: string; bytes: number; columns: (string | null)[]; isKey: boolean }[]>(),
};
type Table = column.Row<typeof TABLE>;

const IS_PLAIN = raw("a.attname ~ '^[a-z_]+$'");

/** A crash or a failover resets the counts of rows. Until the next vacuum, the planner's figure is the better one. */
const TABLES = sql`
  SELECT c.relname::text AS name, pg_total_relation_size(c.oid) AS bytes, pg_stat_get_dead_tuples(c.oid) AS dead,
    GREATEST(pg_stat_get_live_tuples(c.oid),
      CASE WHEN pg_stat_get_vacuum_count(c.oid) + pg_stat_get_autovacuum_count(c.oid) = 0 THEN c.reltuples::bigint END) AS live,
    has_table_privilege(c.oid, 'SELECT') AS is_readable,
    to_json(ARRAY(SELECT a.attname FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND ${IS_PLAIN})) AS columns,
    to_json(ARRAY(
      SELECT json_build_object('name', (SELECT relname FROM pg_class WHERE oid = i.indexrelid), 'isKey', i.indisprimary,
        'bytes', pg_relation_size(i.indexrelid),
        'columns', ARRAY(SELECT (SELECT a.attname FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum = k AND ${IS_PLAIN})
                         FROM unnest(i.indkey::smallint[]) k))
      FROM pg_index i WHERE i.indrelid = c.oid AND i.indisvalid)) AS indexes
  FROM pg_class c WHERE ${IS_OWN_TABLE}`;

function sized(name: string, fileBytes: number, estimate: number): Size {
  const neededBytes = Math.min(fileBytes, Math.round(estimate));
  const unused = fileBytes - neededBytes;
  // A share too, since the estimate is rough, and a busy index is never full.
  return { name, fileBytes, neededBytes, unusedBytes: unused > Math.max(SLACK, fileBytes / 3) ? unused : 0 };
}

/** A row that fits in a page is not split. A larger one is cut into chunks, which have headers and an index. */
function roomForRow(bytes: number): number {
  const perPage = Math.floor((PAGE - PAGE_HEADER) / (bytes + ROW_HEADER));
  return perPage > 0 ? PAGE / perPage : 1.05 * bytes;
}

/** The average size of each column as it is stored, among the last rows by the key. It reads no large value. */
function* sampleRows(tx: Transaction, { name, columns }: Table, key: readonly (string | null)[]) {
  const sizes = columns.map((one) => `AVG(COALESCE(pg_column_size(${one}), 0))`);
  const last = key.map((one) => `${one ?? ''} DESC`);
  const { count, averages, original } = yield* tx.onlyRow(
    { count: column.int, averages: column.json<(number | null)[]>(), original: column.int },
    raw(`SELECT COUNT(*) AS count, json_build_array(${sizes.join(', ')}) AS averages,
           ${name === 'spoolgc_parts' ? 'AVG(length(data))' : '0'} AS original
         FROM (SELECT * FROM ${name} ORDER BY ${last.join(', ')} LIMIT ${ROWS_SAMPLED}) s`),
  );
  return { count, original, widths: new Map(columns.map((one, index) => [one, averages[index] ?? 0])) };
}

function* estimate(tx: Transaction, table: Table, held: Contents, keepsDeadRows: boolean): Steps<TableSize> {
  const { name, bytes, indexes } = table;
  const key = indexes.find(({ isKey }) => isKey)?.columns;
  if (bytes <= SLACK || !table.is_readable || !key || key.includes(null))
    return { ...sized(name, bytes, bytes), indexes: [], reusableBytes: 0 };

  const { count, original, widths } = yield* sampleRows(tx, table, key);
  // From the usage figures where they say it: the server's statistics lag behind a large purge.
  const counted: Record<string, number> = {
    spoolgc_spool: held.messages,
    spoolgc_parts: Math.max(held.messages, held.bytes / FRAGMENT_BYTES),
    spoolgc_refs: held.references,
  };
  const live = count < ROWS_SAMPLED ? count : Math.max(count, counted[name] ?? table.live);
  // The usage figures give the bytes of all parts, and the sample how well they compress.
  if (count === ROWS_SAMPLED && original > 0)
    widths.set('data', (held.bytes / live) * Math.min(1, (widths.get('data') ?? 0) / original));

  // Dead rows cannot be sampled. If they are kept, they are taken to have their share of the file.
  const keptShare = keepsDeadRows ? table.dead / Math.max(1, table.dead + live) : 0;
  const indexSizes = indexes.map((index) => {
    const width = sumOf(index.columns, (one) => widths.get(one ?? '') ?? EXPRESSION_BYTES);
    const needed = PAGE + (live * (width + ENTRY_HEADER)) / INDEX_FILL;
    return sized(index.name, index.bytes, needed + keptShare * index.bytes);
  });
  const ownBytes = bytes - sumOf(indexes, (index) => index.bytes);
  const liveBytes = Math.min(ownBytes, Math.round(live * roomForRow(sumOf(widths, ([, width]) => width))));
  const whole =
    Math.min(ownBytes, liveBytes + keptShare * ownBytes) + sumOf(indexSizes, (index) => index.neededBytes);
  return { ...sized(name, bytes, whole), indexes: indexSizes, reusableBytes: ownBytes - liveBytes };
}

/** `keepsDeadRows` says that vacuum is held back, so that dead rows need their room like live ones. */
export function* readTableSizes(tx: Transaction, held: Contents, keepsDeadRows: boolean): Steps<TableSize[]> {
  const sizes: TableSize[] = [];
  for (const table of yield* tx.rows(TABLE, TABLES))
    sizes.push(yield* estimate(tx, table, held, keepsDeadRows));
  return sizes;
}
