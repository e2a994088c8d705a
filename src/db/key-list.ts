import { idBytes, type Id } from '../core/ids.js';
import { inDialect, list, raw, sql, type Keys, type KeyType, type Sql } from './sql.js';

/** The most keys in one list: that many of the widest still fit the smallest packet. */
export const KEYS_PER_LIST = 1_000;
/** The same for lists of bare ids. */
export const IDS_PER_LIST = 10_000;

/**
 * Statements on the rows of a table whose primary key starts with one of a list of keys.
 * Only the rows named are touched, in the list's order.
 */
export interface KeyList {
  /** For FROM. The table is called `t`. */
  readonly rows: Sql;
  readonly remove: Sql;
  removeIf(condition: Sql): Sql;
  update(db: { readonly isCluster: boolean }, assignments: Sql): Sql;
}

function keyList(
  table: string,
  columns: Keys['columns'],
  json: string,
  fixed: Keys['fixed'],
  spelledOut: () => Sql,
): KeyList {
  const keys = { table, columns, json, fixed, spelledOut };
  return {
    rows: inDialect((dialect) => dialect.selectByKeys(keys)),
    remove: inDialect((dialect) => dialect.deleteByKeys(keys, undefined)),
    removeIf: (condition) => inDialect((dialect) => dialect.deleteByKeys(keys, condition)),
    update: (db, assignments) =>
      inDialect((dialect) => dialect.updateByKeys(keys, assignments, db.isCluster)),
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
