import { idBytes, type Id } from '../core/ids.js';
import type { Database } from './database.js';
import { JOIN_IN_ORDER, onPrimaryKey } from './dialect.js';
import { byEngine, list, raw, sql, type Sql } from './sql.js';

/** The most keys in one list: that many of the widest still fit the smallest packet. */
export const KEYS_PER_LIST = 1_000;
/** The same for lists of bare ids. */
export const IDS_PER_LIST = 10_000;

type KeyType = 'id' | 'int' | 'text';

/**
 * Statements on the rows of a table whose primary key starts with one of a list of keys.
 *
 * MySQL may run `WHERE key IN (...)` as a scan, which waits on rows that others have locked. Here the list
 * drives the join, so only the rows named are touched, in the list's order.
 */
export interface KeyList {
  /** For FROM. The table is called `t`. */
  readonly rows: Sql;
  readonly remove: Sql;
  removeIf(condition: Sql): Sql;
  update(db: Database, assignments: Sql): Sql;
}

const MYSQL_TYPES: Record<KeyType, string> = {
  id: 'CHAR(32) CHARACTER SET ascii',
  int: 'BIGINT',
  text: 'VARCHAR(510) CHARACTER SET ascii',
};

function decoded(type: KeyType, value: string, isSqlite: boolean): string {
  if (type === 'int') return value;
  return type === 'text' && isSqlite ? `CAST(UNHEX(${value}) AS TEXT)` : `UNHEX(${value})`;
}

function keyList(
  table: string,
  columns: [string, KeyType][],
  json: string,
  fixed: [string, number][],
  spelledOut: () => Sql,
): KeyList {
  const path = (index: number) => (columns.length > 1 ? `$[${index}]` : '$');
  // MySQL takes no JSON or path in the binary character set, which a caller's connection may have.
  const declared = columns.map(
    ([, type], index) => `k${index} ${MYSQL_TYPES[type]} PATH _utf8mb4 '${path(index)}'`,
  );
  const keys = byEngine({
    mysql: sql`JSON_TABLE(_utf8mb4 ${json}, _utf8mb4 '$[*]' COLUMNS (${raw(declared.join(', '))})) k`,
    sqlite: sql`json_each(${json}) k`,
  });
  const names = [...columns, ...fixed].map(([name]) => name);
  const values = [
    ...columns.map(([, type], index) =>
      byEngine({
        mysql: raw(decoded(type, `k.k${index}`, false)),
        sqlite: raw(decoded(type, columns.length > 1 ? `k.value ->> ${index}` : 'k.value', true)),
      }),
    ),
    ...fixed.map(([, value]) => sql`${value}`),
  ];
  const matches = values.map((value, index) => sql`t.${raw(names[index] ?? '')} = ${value}`);
  const joined = sql`${JOIN_IN_ORDER} ${onPrimaryKey(table, 't')} ON ${list(matches, ' AND ')}`;
  const inList = sql`(${raw(names.join(', '))}) IN (SELECT ${list(values)} FROM ${keys})`;
  return {
    // MySQL 8 refuses FOR UPDATE beside a bare JSON_TABLE, and MariaDB has no FOR UPDATE OF.
    rows: sql`${byEngine({ mysql: sql`(SELECT * FROM ${keys}) k`, sqlite: keys })} ${joined}`,
    remove: byEngine({
      mysql: sql`DELETE t FROM ${keys} ${joined}`,
      sqlite: sql`DELETE FROM ${onPrimaryKey(table)} WHERE ${inList}`,
    }),
    removeIf: (condition) =>
      byEngine({
        mysql: sql`DELETE t FROM ${keys} ${joined} WHERE ${condition}`,
        sqlite: sql`DELETE FROM ${onPrimaryKey(table)} WHERE ${inList} AND ${condition}`,
      }),
    update: (db, assignments) =>
      byEngine({
        // Once a writeset limit is set, Galera refuses an UPDATE that joins a list.
        mysql: db.isGalera
          ? sql`UPDATE ${onPrimaryKey(table, 't')} SET ${assignments} WHERE (${spelledOut()})`
          : sql`UPDATE ${keys} ${joined} SET ${assignments} WHERE 1 = 1`,
        sqlite: sql`UPDATE ${onPrimaryKey(table)} SET ${assignments} WHERE ${inList}`,
      }),
  };
}

/** The ids are hex already, so they go into the text as they are. */
export function isAmong(column: string, ids: readonly Id[]): Sql {
  if (/[^\da-f]/.test(ids.join(''))) throw new TypeError('An id is not in hex.');
  return raw(`${column} IN (${ids.length > 0 ? `X'${ids.join("',X'")}'` : 'NULL'})`);
}

/** Rows by one id column, and further key columns that have the same value in every key. */
export function byIds(table: string, column: string, ids: readonly Id[], fixed: Record<string, number> = {}) {
  return keyList(table, [[column, 'id']], JSON.stringify(ids), Object.entries(fixed), () =>
    list(
      [isAmong(column, ids), ...Object.entries(fixed).map(([name, value]) => sql`${raw(name)} = ${value}`)],
      ' AND ',
    ),
  );
}

/** Rows by keys of several columns. */
export function byKeys(
  table: string,
  columns: Record<string, KeyType>,
  keys: readonly (readonly (string | number)[])[],
): KeyList {
  const types = Object.values(columns);
  const equals = (name: string, index: number, key: readonly (string | number)[]) =>
    sql`${raw(name)} = ${types[index] === 'id' ? idBytes(String(key[index])) : (key[index] ?? null)}`;
  const encoded = keys.map((key) =>
    key.map((value, index) => (types[index] === 'text' ? Buffer.from(String(value)).toString('hex') : value)),
  );
  return keyList(
    table,
    Object.entries(columns),
    JSON.stringify(types.length > 1 ? encoded : encoded.flat()),
    [],
    () =>
      list(
        [
          sql`1 = 0`,
          ...keys.map(
            (key) =>
              sql`(${list(
                Object.keys(columns).map((name, index) => equals(name, index, key)),
                ' AND ',
              )})`,
          ),
        ],
        ' OR ',
      ),
  );
}
