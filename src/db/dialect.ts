import type { Id } from '../core/ids.js';
import { inDialect, raw, type Sql, type Value } from './sql.js';

/** The database's clock, in milliseconds since 1970, whatever the session's time zone. */
export const NOW = inDialect(({ now }) => now);

export const FOR_SHARE = inDialect((dialect) => dialect.lock('share'));
export const FOR_UPDATE = inDialect((dialect) => dialect.lock('update'));
export const FOR_UPDATE_NOWAIT = inDialect((dialect) => dialect.lock('nowait'));
export const FOR_UPDATE_SKIP_LOCKED = inDialect((dialect) => dialect.lock('skip locked'));

// Plans are pinned: the statistics of a queue's tables are nearly always stale.

/** For FROM: the table, to be read through its primary key. */
export function onPrimaryKey(table: string, alias?: string): Sql {
  return inDialect((dialect) => dialect.onPrimaryKey(table, alias));
}

/** A join that looks up each row's matches by the primary key, whose start `condition` gives. */
export function joinByKey(kind: 'inner' | 'left', table: string, alias: string, condition: Sql): Sql {
  return inDialect((dialect) => dialect.joinByKey(kind, table, alias, condition));
}

/** For FROM: the table, to be read through this index. */
export function onIndex(table: string, index: string, alias?: string): Sql {
  return inDialect((dialect) => dialect.onIndex(table, index, alias));
}

/** Begins a DELETE of ranges of the primary key. It never scans, which would wait for rows outside them. */
export function deleteByRange(table: string): Sql {
  return inDialect((dialect) => dialect.deleteByRange(table));
}

/** Ends an INSERT: a row whose key exists is updated by `assignments`, which call its columns `table.column`. */
export function onConflictUpdate(table: string, assignments: Sql): Sql {
  return inDialect((dialect) => dialect.onConflictUpdate(table, assignments));
}

/** Ends an INSERT: a row whose key exists is locked and left as it is. `column` is any of the table's. */
export function onConflictKeep(table: string, column: string): Sql {
  return onConflictUpdate(table, raw(`${column} = ${table}.${column}`));
}

/** Inside `onConflictUpdate`: the value that was to be inserted. */
export function proposed(column: string): Sql {
  return inDialect((dialect) => dialect.proposed(column));
}

/** Rows that sort after the given values of these columns. */
export function sortsAfter(cursor: Record<string, Value>): Sql {
  return inDialect((dialect) => dialect.sortsAfter(cursor));
}

/** A column that is declared as binary, as bytes. An engine may let it hold text or a number all the same. */
export function binaryColumn(column: string): Sql {
  return inDialect((dialect) => dialect.binaryColumn(column));
}

/** Whether `bytes` occur anywhere in a binary column. */
export function containsBytes(column: string, bytes: Uint8Array): Sql {
  return inDialect((dialect) => dialect.containsBytes(column, bytes));
}

/** The bytes of a text column as they are stored. */
export function asBytes(column: string): Sql {
  return inDialect((dialect) => dialect.asBytes(column));
}

/** Ends a SELECT of plain values, which then has its row only if `condition` holds. */
export function onlyIf(condition: Sql): Sql {
  return inDialect((dialect) => dialect.onlyIf(condition));
}

export function aggregateIds(aggregate: 'MIN' | 'MAX', column: string): Sql {
  return inDialect((dialect) => dialect.aggregateIds(aggregate, column));
}

/** An aggregate: text with all the values in any order, between other characters than digits. NULL if they do not fit. */
export function listIntegers(expression: string): Sql {
  return inDialect((dialect) => dialect.listIntegers(expression));
}

/** A condition. */
export function isAmong(column: string, ids: readonly Id[]): Sql {
  return inDialect((dialect) => dialect.isAmong(column, ids));
}
