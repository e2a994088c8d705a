import { idBytes } from '../../core/ids.js';
import { type Dialect, type Keys, type KeyType, list, raw, sql, type Sql, tuples } from '../../db/sql.js';
import { isAmongLiterals, keysAsJson } from '../key-text.js';

const LOCKS = {
  share: raw('LOCK IN SHARE MODE'),
  update: raw('FOR UPDATE'),
  nowait: raw('FOR UPDATE NOWAIT'),
  'skip locked': raw('FOR UPDATE SKIP LOCKED'),
};

/** Each server reads only its own comment. */
const SHARE_NOWAIT = raw('/*M! LOCK IN SHARE MODE NOWAIT */ /*!80000 FOR SHARE NOWAIT */');

const KEY_TYPES: Record<KeyType, string> = {
  id: 'CHAR(32) CHARACTER SET ascii',
  int: 'BIGINT',
  text: 'VARCHAR(510) CHARACTER SET ascii',
};

/** MySQL takes no JSON or path in the binary character set, which a caller's connection may have. */
function keysAsTable(keys: Keys): Sql {
  const { columns } = keys;
  const path = (index: number) => (columns.length > 1 ? `$[${index}]` : '$');
  const declared = columns.map(
    ([, type], index) => `k${index} ${KEY_TYPES[type]} PATH _utf8mb4 '${path(index)}'`,
  );
  return sql`JSON_TABLE(_utf8mb4 ${keysAsJson(keys)}, _utf8mb4 '$[*]' COLUMNS (${raw(declared.join(', '))})) k`;
}

/** `WHERE key IN (...)` may run as a scan, which waits on rows that others have locked. Here the list drives the join. */
function joinedToKeys({ table, columns, fixed }: Keys): Sql {
  const matches = [
    ...columns.map(([name, type], index) =>
      raw(`t.${name} = ${type === 'int' ? `k.k${index}` : `UNHEX(k.k${index})`}`),
    ),
    ...fixed.map(([name, value]) => sql`t.${raw(name)} = ${value}`),
  ];
  return sql`STRAIGHT_JOIN ${mysqlDialect.onPrimaryKey(table, 't')} ON ${list(matches, ' AND ')}`;
}

/** The same as a condition. */
function spelledOut({ columns, values, fixed }: Keys): Sql {
  const [[name, type] = ['', 'id'], first = []] = [columns[0], values[0]];
  const equals = (row: number) =>
    columns.map(([column, of], index) => {
      const value = values[index]?.[row] ?? null;
      return sql`${raw(column)} = ${of === 'id' ? idBytes(String(value)) : value}`;
    });
  const listed =
    columns.length === 1 && type === 'id'
      ? isAmongLiterals(name, first as string[])
      : list([sql`1 = 0`, ...first.map((_, row) => sql`(${list(equals(row), ' AND ')})`)], ' OR ');
  return list([sql`(${listed})`, ...fixed.map(([column, value]) => sql`${raw(column)} = ${value}`)], ' AND ');
}

export const mysqlDialect: Dialect = {
  rowsPerInsert: 4_000,
  now: raw("(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)"),
  rollsBackOnTimeout: raw('@@innodb_rollback_on_timeout'),
  prefersReturning: false,
  joinByKey: (kind, table, alias, condition) =>
    sql`${raw(kind === 'left' ? 'LEFT JOIN' : 'STRAIGHT_JOIN')} ${mysqlDialect.onPrimaryKey(table, alias)} ON ${condition}`,
  lock: (mode) => LOCKS[mode],
  onPrimaryKey: (table, alias) => raw(`${table} ${alias ? `AS ${alias} ` : ''}FORCE INDEX (PRIMARY)`),
  onIndex: (table, index, alias = '') => raw(`${table} ${alias} FORCE INDEX (${index})`),
  // MariaDB scans in spite of FORCE INDEX when the range is most of the table. Each server reads only its own comment.
  deleteByRange: (table) =>
    raw(`/*M! SET STATEMENT sql_safe_updates = 1 FOR */ DELETE /*+ INDEX(${table} PRIMARY) */ FROM ${table}`),
  values: (rows) => sql`VALUES ${tuples(rows)}`,
  onConflictUpdate: (_, assignments) => sql`ON DUPLICATE KEY UPDATE ${assignments}`,
  countChanged: (change, columns) => [change, sql`SELECT ROW_COUNT() AS changed, ${columns}`],
  lockRow: (table, id, mode) =>
    sql`SELECT 1 FROM ${raw(table)} WHERE id = ${id} ${mode === 'shared' ? LOCKS.share : LOCKS.update}`,
  neverWaitFor: (rows, mode) => sql`SELECT 1 FROM ${rows} ${mode === 'shared' ? SHARE_NOWAIT : LOCKS.nowait}`,
  aggregateIds: (aggregate, column) => raw(`${aggregate}(${column})`),
  // MySQL cuts a GROUP_CONCAT short at 1 KiB. MariaDB cuts this too, at 1 MiB by default, and only warns.
  listIntegers: (expression) =>
    raw(`CASE WHEN LENGTH(JSON_ARRAYAGG(${expression})) > SUM(LENGTH(${expression}) + 1)
      THEN CAST(JSON_ARRAYAGG(${expression}) AS CHAR) END`),
  isAmong: isAmongLiterals,
  onlyIf: (condition) => sql`FROM DUAL WHERE ${condition}`,
  proposed: (column) => raw(`VALUES(${column})`),
  // MariaDB uses no index for `(a, b) > (x, y)`.
  sortsAfter(cursor) {
    const entries = Object.entries(cursor);
    const alternatives = entries.map(([column, value], index) => {
      const equal = entries.slice(0, index).map(([earlier, same]) => sql`${raw(earlier)} = ${same}`);
      return list([...equal, sql`${raw(column)} > ${value}`], ' AND ');
    });
    return sql`(${list(alternatives, ' OR ')})`;
  },
  asBytes: (column) => raw(`CAST(${column} AS BINARY)`),
  binaryColumn: raw,
  containsBytes: (column, bytes) => sql`INSTR(${raw(column)}, ${bytes}) > 0`,
  // MySQL 8 refuses FOR UPDATE beside a bare JSON_TABLE, and MariaDB has no FOR UPDATE OF.
  selectByKeys: (keys) => sql`(SELECT * FROM ${keysAsTable(keys)}) k ${joinedToKeys(keys)}`,
  deleteByKeys: (keys, condition) =>
    sql`DELETE t FROM ${keysAsTable(keys)} ${joinedToKeys(keys)} WHERE ${condition ?? raw('1 = 1')}`,
  // Once a writeset limit is set, Galera refuses an UPDATE that joins a list.
  updateByKeys: (keys, assignments, isCluster) =>
    isCluster
      ? sql`UPDATE ${mysqlDialect.onPrimaryKey(keys.table, 't')} SET ${assignments} WHERE (${spelledOut(keys)})`
      : sql`UPDATE ${keysAsTable(keys)} ${joinedToKeys(keys)} SET ${assignments} WHERE 1 = 1`,
  findTable: (name) =>
    raw(`SELECT 1 FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = '${name}'`),
  listColumns: sql`SELECT c.table_name AS table_name, c.column_name AS name, c.data_type AS type, k.seq_in_index AS key_place
    FROM information_schema.columns c
    LEFT JOIN (SELECT table_name, column_name, MAX(seq_in_index) AS seq_in_index FROM information_schema.statistics
               WHERE table_schema = DATABASE() AND index_name = 'PRIMARY' GROUP BY table_name, column_name) k
      ON k.table_name = c.table_name AND k.column_name = c.column_name
    WHERE c.table_schema = DATABASE() AND LEFT(c.table_name, 8) = 'spoolgc_'`,
  listTriggers: sql`SELECT trigger_name AS name FROM information_schema.triggers WHERE trigger_schema = DATABASE()`,
};
