import type { Id } from '../core/ids.js';
import { inDialect, type Keys, type KeyType, type Sql } from './sql.js';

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

function keyList(keys: Keys): KeyList {
  return {
    rows: inDialect((dialect) => dialect.selectByKeys(keys)),
    remove: inDialect((dialect) => dialect.deleteByKeys(keys, undefined)),
    removeIf: (condition) => inDialect((dialect) => dialect.deleteByKeys(keys, condition)),
    update: (db, assignments) =>
      inDialect((dialect) => dialect.updateByKeys(keys, assignments, db.isCluster)),
  };
}

/** Rows by one id column, and further key columns that have the same value in every key. */
export function byIds(table: string, column: string, ids: readonly Id[], fixed: Record<string, number> = {}) {
  return keyList({ table, columns: [[column, 'id']], values: [ids], fixed: Object.entries(fixed) });
}

/** Rows by keys of several columns. */
export function byKeys(
  table: string,
  types: Record<string, KeyType>,
  keys: readonly (readonly (string | number)[])[],
): KeyList {
  const columns = Object.entries(types);
  const values = columns.map((_, index) => keys.map((key) => key[index] as string | number));
  return keyList({ table, columns, values, fixed: [] });
}
