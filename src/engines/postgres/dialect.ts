import {
  type Dialect,
  type Keys,
  type KeyType,
  list,
  raw,
  sql,
  type Sql,
  tuples,
  type Value,
} from '../../db/sql.js';
import { arrayOf, arrayOfIds, typeOf } from './values.js';

// PostgreSQL takes no hints. The plans are pinned by the shape of each statement, and by the settings in session.ts.

const LOCKS = {
  share: raw('FOR SHARE'),
  update: raw('FOR UPDATE'),
  nowait: raw('FOR UPDATE NOWAIT'),
  'skip locked': raw('FOR UPDATE SKIP LOCKED'),
};

/** The columns of a table, with the expression that one of its indexes has in the place of a column of its key. */
const THROUGH_INDEX: Record<string, string> = {
  spoolgc_refs_by_holder: `message_id, holder_id + 0 AS holder_id, state, available_at, is_local, size, created_at,
    attempts, lease_token, expires_at, ordering_key, line_position, last_error`,
  spoolgc_priorities_by_due: 'message_id, holder_id + 0 AS holder_id, priority, due_at',
  spoolgc_totals_by_total: `message_id || ''::bytea AS message_id, total, last_log`,
  spoolgc_conversations_by_due: `handle || ''::bytea AS handle, due_at`,
};

/** Tells the advisory locks of this program from an application's. */
export const LOCK_CLASS = 0x73706763;

function arrayOfKeys(type: KeyType, values: readonly (string | number)[] = []): Sql {
  return type === 'id' ? arrayOfIds(values) : arrayOf(type === 'int' ? 'bigint' : 'text', values);
}

function keysAsTable({ columns, values }: Keys): Sql {
  const arrays = columns.map(([, type], index) => arrayOfKeys(type, values[index]));
  return sql`unnest(${list(arrays)}) k (${raw(columns.map((_, index) => `k${index}`).join(', '))})`;
}

function matches({ columns, fixed }: Keys, valueOf: (index: number) => Sql): Sql {
  return list(
    [
      ...columns.map(([name], index) => sql`t.${raw(name)} = ${valueOf(index)}`),
      ...fixed.map(([name, value]) => sql`t.${raw(name)} = ${value}`),
    ],
    ' AND ',
  );
}

/** The end of a DELETE or an UPDATE. A join by `= ANY` cannot be turned round, so the list drives it. */
function whereListed(keys: Keys, joinWord: 'USING' | 'FROM'): Sql {
  const [[, type] = ['', 'id' as const], ...others] = keys.columns;
  if (others.length === 0)
    return sql`WHERE ${matches(keys, () => sql`ANY (${arrayOfKeys(type, keys.values[0])})`)}`;
  // On a later column, `= ANY` may be left out of the search in the index.
  const valueOf = (index: number) => raw(index === 0 ? 'ANY (ARRAY[k.k0])' : `k.k${index}`);
  return sql`${raw(joinWord)} ${keysAsTable(keys)} WHERE ${matches(keys, valueOf)}`;
}

/** As an array for each column, so that the text is the same for any number of rows. */
function valuesAsArrays(rows: readonly (readonly Value[])[]): Sql {
  const arrays: Sql[] = [];
  const selected = (rows[0] ?? []).map((_, index) => {
    const column = rows.map((row) => row[index] ?? null);
    const sample = column.find((value) => value !== null);
    return sample === undefined ? 'NULL' : `c${arrays.push(arrayOf(typeOf(sample), column))}`;
  });
  // In a select list the arrays are stepped through together, and are not copied into a table first.
  const columns = arrays.map((array, index) => sql`unnest(${array}) AS ${raw(`c${index + 1}`)}`);
  return sql`SELECT ${raw(selected.join(', '))} FROM (SELECT ${list(columns)}) v`;
}

/** The schema that the store's tables are in. */
export const OWN_SCHEMA = raw('(SELECT relnamespace FROM pg_class WHERE oid = TABLE_OID(spoolgc_store))');

export const postgresDialect: Dialect = {
  rowsPerInsert: 20_000,
  now: raw("floor(date_part('epoch', statement_timestamp()) * 1000)::bigint"),
  prefersReturning: true,
  rollsBackOnTimeout: raw('1'),
  lock: (mode) => LOCKS[mode],
  onPrimaryKey: (table, alias = '') => raw(`${table} ${alias}`),
  // A plain join that is planned while the table is small reads its whole index for each row, and keeps that plan.
  joinByKey: (kind, table, alias, condition) =>
    sql`${raw(kind)} JOIN LATERAL (SELECT * FROM ${raw(`${table} ${alias}`)} WHERE ${condition} OFFSET 0) ${raw(alias)} ON true`,
  onIndex(table, index, alias = table) {
    const columns = THROUGH_INDEX[index];
    return raw(`${columns ? `(SELECT ${columns} FROM ${table})` : table} AS ${alias}`);
  },
  deleteByRange: (table) => raw(`DELETE FROM ${table}`),
  values: (rows) => (rows.length > 1 ? valuesAsArrays(rows) : sql`VALUES ${tuples(rows)}`),
  onConflictUpdate(table, assignments) {
    const key = table === 'spoolgc_holders' ? 'spoolgc_holders_by_name' : `${table}_pkey`;
    return sql`ON CONFLICT ON CONSTRAINT ${raw(key)} DO UPDATE SET ${assignments}`;
  },
  countChanged: (change, columns) => [
    sql`WITH changes AS (${change} RETURNING 1) SELECT (SELECT COUNT(*) FROM changes) AS changed, ${columns}`,
  ],
  // Sharing a lock on the row itself would make a MultiXact for every publish.
  lockRow: (table, _, mode) =>
    raw(
      `SELECT pg_advisory_xact_lock${mode === 'shared' ? '_shared' : ''}(${LOCK_CLASS}, TABLE_OID(${table})::integer)::text`,
    ),
  // NOWAIT would not meet a row whose insert is not yet committed.
  neverWaitFor: () => sql`SELECT set_config('lock_timeout', '20ms', true)`,
  writers: {
    // xmin names the subtransaction, but has only the low 32 bits of its id.
    ofArrival: raw(
      '(written_by::text::bigint + ((xmin::text::bigint - written_by::text::bigint) & 4294967295))::text',
    ),
    isOpen: (writer) => sql`pg_xact_status(${writer}::xid8) = 'in progress'`,
  },
  aggregateIds: (aggregate, column) =>
    raw(`decode(${aggregate}(encode(${column}, 'hex') COLLATE "C"), 'hex')`),
  listIntegers: (expression) => raw(`array_agg(${expression})::text`),
  isAmong: (column, ids) => sql`${raw(column)} = ANY (${arrayOfIds(ids)})`,
  onlyIf: (condition) => sql`WHERE ${condition}`,
  proposed: (column) => raw(`excluded.${column}`),
  sortsAfter: (cursor) => sql`(${raw(Object.keys(cursor).join(', '))}) > (${list(Object.values(cursor))})`,
  asBytes: (column) => raw(`convert_to(${column}, 'UTF8')`),
  binaryColumn: raw,
  containsBytes: (column, bytes) => sql`position(${bytes} IN ${raw(column)}) > 0`,

  // OFFSET keeps the subquery from being merged into a join, which might scan the table.
  selectByKeys: (keys) =>
    sql`${keysAsTable(keys)} CROSS JOIN LATERAL
      (SELECT * FROM ${raw(keys.table)} t WHERE ${matches(keys, (index) => raw(`k.k${index}`))} OFFSET 0) t`,
  deleteByKeys: (keys, condition) =>
    sql`DELETE FROM ${raw(keys.table)} t ${whereListed(keys, 'USING')} AND ${condition ?? raw('true')}`,
  updateByKeys: (keys, assignments) =>
    sql`UPDATE ${raw(keys.table)} t SET ${assignments} ${whereListed(keys, 'FROM')}`,

  findTable: (name) => raw(`SELECT 1 WHERE TABLE_OID(${name}) IS NOT NULL`),
  // The one column of type xid8 means nothing outside its server.
  listColumns: sql`SELECT c.relname::text AS table_name, a.attname::text AS name, a.atttypid::regtype::text AS type,
      (SELECT array_position(k.conkey, a.attnum) FROM pg_constraint k WHERE k.conrelid = c.oid AND k.contype = 'p') AS key_place
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    WHERE c.relnamespace = ${OWN_SCHEMA} AND c.relkind = 'r' AND c.relname LIKE 'spoolgc\\_%' AND a.atttypid <> 'xid8'::regtype`,
  listTriggers: sql`SELECT g.tgname::text AS name FROM pg_class c JOIN pg_trigger g ON g.tgrelid = c.oid
    WHERE c.relnamespace = ${OWN_SCHEMA} AND c.relname LIKE 'spoolgc\\_%'`,
};
