import type { Query } from './driver.js';

/** The tables that are empty once every message has been consumed and purged. */
const TRANSIENT_TABLES = [
  ...['spool', 'parts', 'refs', 'refcount_log_1', 'refcount_log_2', 'refcount_totals', 'zero_sum'],
  ...[
    'arrivals',
    'usage_log',
    'deadlines',
    'order_lines',
    'order_turns',
    'shares',
    'priorities',
    'detached_parts',
  ],
];

/** The number of rows in each of those that has any: `{}` for a drained store. */
export async function leftoverRows(db: { query: Query }) {
  const counts = TRANSIENT_TABLES.map((table) => `(SELECT COUNT(*) FROM spoolgc_${table}) AS ${table}`);
  const usage =
    '(SELECT COUNT(*) FROM spoolgc_usage_totals WHERE holder_id >= 0 AND (messages <> 0 OR bytes <> 0)) AS usage_totals';
  const [row] = await db.query(`SELECT ${counts.join(', ')}, ${usage}`);
  return Object.fromEntries(Object.entries(row).filter(([, count]) => Number(count) > 0));
}
