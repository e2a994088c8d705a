import { list, NOTHING, raw, sql, tuples, type Dialect, type Keys, type Sql } from '../../db/sql.js';
import { isAmongLiterals, keysAsJson } from '../key-text.js';

/** Their key is the rowid, which has no index to name. */
const KEYED_BY_ROWID = ['spoolgc_inbox', 'spoolgc_holders'];

const asBlob = (column: string) => raw(`CAST(${column} AS BLOB)`);

/** Each column of the key, with its value in the row `k` of the list. */
function keyValues({ columns, fixed }: Keys): [string, Sql][] {
  const listed = columns.map(([name, type], index): [string, Sql] => {
    const value = columns.length > 1 ? `k.value ->> ${index}` : 'k.value';
    return [name, raw({ int: value, id: `UNHEX(${value})`, text: `CAST(UNHEX(${value}) AS TEXT)` }[type])];
  });
  return [...listed, ...fixed.map(([name, value]): [string, Sql] => [name, sql`${value}`])];
}

function isListed(keys: Keys): Sql {
  const values = keyValues(keys);
  // IN builds a temporary table, which takes longer than changing one row.
  const operator = raw(keys.values[0]?.length === 1 ? '=' : 'IN');
  return sql`(${raw(values.map(([name]) => name).join(', '))})
    ${operator} (SELECT ${list(values.map(([, value]) => value))} FROM json_each(${keysAsJson(keys)}) k)`;
}

function onPrimaryKey(table: string, alias?: string): Sql {
  const index = KEYED_BY_ROWID.includes(table) ? 'NOT INDEXED' : `INDEXED BY sqlite_autoindex_${table}_1`;
  return raw(`${table} ${alias ? `AS ${alias} ` : ''}${index}`);
}

export const sqliteDialect: Dialect = {
  // A statement is compiled once per text, so short inserts that repeat are the fastest.
  rowsPerInsert: 32,
  now: raw("CAST(ROUND(unixepoch('subsec') * 1000) AS INTEGER)"),
  rollsBackOnTimeout: raw('0'),
  prefersReturning: false,
  joinByKey: (kind, table, alias, condition) =>
    sql`${raw(kind === 'left' ? 'LEFT' : 'CROSS')} JOIN ${onPrimaryKey(table, alias)} ON ${condition}`,
  // A transaction that writes has the whole file to itself.
  lock: () => NOTHING,
  onPrimaryKey,
  onIndex: (table, index, alias = '') => raw(`${table} ${alias} INDEXED BY ${index}`),
  deleteByRange: (table) => sql`DELETE FROM ${onPrimaryKey(table)}`,
  values: (rows) => sql`VALUES ${tuples(rows)}`,
  onConflictUpdate: (_, assignments) => sql`ON CONFLICT DO UPDATE SET ${assignments}`,
  countChanged: (change, columns) => [change, sql`SELECT changes() AS changed, ${columns}`],
  lockRow: () => sql`SELECT 1`,
  neverWaitFor: () => sql`SELECT 1`,
  aggregateIds: (aggregate, column) => raw(`${aggregate}(${column})`),
  listIntegers: (expression) => raw(`GROUP_CONCAT(${expression})`),
  isAmong: isAmongLiterals,
  onlyIf: (condition) => sql`WHERE ${condition}`,
  proposed: (column) => raw(`excluded.${column}`),
  sortsAfter: (cursor) => sql`(${raw(Object.keys(cursor).join(', '))}) > (${list(Object.values(cursor))})`,
  asBytes: asBlob,
  // The driver would round a number, or mend text that is not UTF-8.
  binaryColumn: asBlob,
  containsBytes: (column, bytes) => sql`INSTR(${raw(column)}, ${bytes}) > 0`,
  selectByKeys(keys) {
    const matches = keyValues(keys).map(([name, value]) => sql`t.${raw(name)} = ${value}`);
    return sql`json_each(${keysAsJson(keys)}) k CROSS JOIN ${onPrimaryKey(keys.table, 't')} ON ${list(matches, ' AND ')}`;
  },
  deleteByKeys: (keys, condition) =>
    sql`DELETE FROM ${onPrimaryKey(keys.table)} WHERE ${isListed(keys)} AND ${condition ?? raw('1 = 1')}`,
  updateByKeys: (keys, assignments) =>
    sql`UPDATE ${onPrimaryKey(keys.table)} SET ${assignments} WHERE ${isListed(keys)}`,
  findTable: (name) => sql`SELECT 1 FROM sqlite_master WHERE name = ${name}`,
  listColumns: sql`SELECT m.name AS table_name, c.name AS name, c.type AS type, c.pk AS key_place
    FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table' AND m.name GLOB 'spoolgc_*'`,
  listTriggers: sql`SELECT name FROM sqlite_master WHERE type = 'trigger'`,
};
