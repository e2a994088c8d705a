import { byEngine, list, NOTHING, raw, sql, type Sql, type Value } from './sql.js';

function onMysql(text: string): Sql {
  return byEngine({ mysql: raw(text), sqlite: NOTHING });
}

/** The database's clock, in milliseconds since 1970, whatever the session's time zone. */
export const NOW = byEngine({
  mysql: raw("(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)"),
  sqlite: raw("CAST(ROUND(unixepoch('subsec') * 1000) AS INTEGER)"),
});

/** How many rows the statement before this one changed. */
export const ROWS_JUST_CHANGED = byEngine({ mysql: raw('ROW_COUNT()'), sqlite: raw('changes()') });

// A SQLite transaction that writes has the whole file to itself, so it needs no row locks.
export const FOR_UPDATE = onMysql('FOR UPDATE');
export const FOR_SHARE = onMysql('LOCK IN SHARE MODE');
export const FOR_UPDATE_NOWAIT = onMysql('FOR UPDATE NOWAIT');
export const FOR_UPDATE_SKIP_LOCKED = onMysql('FOR UPDATE SKIP LOCKED');

// Plans are pinned: the statistics of a queue's tables are nearly always stale.
export const JOIN_IN_ORDER = byEngine({ mysql: raw('STRAIGHT_JOIN'), sqlite: raw('CROSS JOIN') });

/** For FROM: the table, to be read through its primary key. */
export function onPrimaryKey(table: string, alias?: string): Sql {
  const named = alias ? `${table} AS ${alias}` : table;
  // Its key is SQLite's rowid, which has no index to name.
  const index = table === 'spoolgc_inbox' ? 'NOT INDEXED' : `INDEXED BY sqlite_autoindex_${table}_1`;
  return byEngine({
    mysql: raw(`${named} FORCE INDEX (PRIMARY)`),
    sqlite: raw(`${named} ${index}`),
  });
}

/**
 * Begins a DELETE of ranges of the primary key. A scan would wait for rows outside them, and MariaDB scans in spite
 * of FORCE INDEX when the range is most of the table. Each server reads only its own comment.
 */
export function deleteByRange(table: string): Sql {
  const [mariaDb, mysql] = [
    '/*M! SET STATEMENT sql_safe_updates = 1 FOR */',
    `/*+ INDEX(${table} PRIMARY) */`,
  ];
  return byEngine({
    mysql: raw(`${mariaDb} DELETE ${mysql} FROM ${table}`),
    sqlite: sql`DELETE FROM ${onPrimaryKey(table)}`,
  });
}

export function useIndex(name: string): Sql {
  return byEngine({ mysql: raw(`FORCE INDEX (${name})`), sqlite: raw(`INDEXED BY ${name}`) });
}

/** Ends an INSERT: a row whose key exists is updated by `assignments`. */
export function onConflictUpdate(assignments: Sql): Sql {
  return byEngine({
    mysql: sql`ON DUPLICATE KEY UPDATE ${assignments}`,
    sqlite: sql`ON CONFLICT DO UPDATE SET ${assignments}`,
  });
}

/** Ends an INSERT: a row whose key exists is locked and left as it is. `column` is any of the table's. */
export function onConflictKeep(column: string): Sql {
  return onConflictUpdate(raw(`${column} = ${column}`));
}

/** Inside `onConflictUpdate`: the value that was to be inserted. */
export function proposed(column: string): Sql {
  return byEngine({ mysql: raw(`VALUES(${column})`), sqlite: raw(`excluded.${column}`) });
}

/** Rows that sort after the given values of these columns. MariaDB uses no index for `(a, b) > (x, y)`. */
export function sortsAfter(cursor: Record<string, Value>): Sql {
  const entries = Object.entries(cursor);
  const alternatives = entries.map(([column, value], index) => {
    const equal = entries.slice(0, index).map(([earlier, same]) => sql`${raw(earlier)} = ${same}`);
    return list([...equal, sql`${raw(column)} > ${value}`], ' AND ');
  });
  return byEngine({
    mysql: sql`(${list(alternatives, ' OR ')})`,
    sqlite: sql`(${raw(Object.keys(cursor).join(', '))}) > (${list(Object.values(cursor))})`,
  });
}
