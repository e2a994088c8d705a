import { statSync } from 'node:fs';
import { hasCode } from '../core/errors.js';
import * as column from '../db/columns.js';
import { MysqlDatabase } from '../db/mysql.js';
import { raw, sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';

export interface Disk {
  /** The SQLite file with its WAL, or the store's tables on MySQL. */
  fileBytes: number;
  /** True if `fileBytes` comes from the server's statistics, for lack of the PROCESS privilege. */
  isEstimate: boolean;
}

const TABLE_SIZE = { name: column.text, bytes: column.int };

/** The bytes on disk of each of the store's tables. */
export function* readTableSizes(tx: Transaction): Work<{ sizes: Map<string, number>; isEstimate: boolean }> {
  const tables = yield* tx.rows(
    TABLE_SIZE,
    sql`SELECT table_name AS name, data_length + index_length + data_free AS bytes FROM information_schema.tables
        WHERE table_schema = DATABASE() AND LEFT(table_name, 8) = 'spoolgc_'`,
  );
  const sizes = new Map(tables.map(({ name, bytes }) => [name, bytes]));
  const spaces =
    tx.db instanceof MysqlDatabase && tx.db.server.isMariaDb
      ? 'innodb_sys_tablespaces'
      : 'innodb_tablespaces';
  try {
    const files = yield* tx.rows(
      TABLE_SIZE,
      sql`SELECT SUBSTRING_INDEX(name, '/', -1) AS name, file_size AS bytes FROM information_schema.${raw(spaces)}
          WHERE LEFT(name, CHAR_LENGTH(DATABASE()) + 9) = CONCAT(DATABASE(), '/spoolgc_')`,
    );
    for (const { name, bytes } of files) sizes.set(name, bytes);
    return { sizes, isEstimate: files.length === 0 };
  } catch (error) {
    if (hasCode(error, 'ACCESS_DENIED')) return { sizes, isEstimate: true };
    throw error;
  }
}

export function* readDisk(tx: Transaction): Work<Disk> {
  if (tx.db.engine === 'sqlite') {
    const sizeOf = (path: string) => statSync(path, { throwIfNoEntry: false })?.size ?? 0;
    return { fileBytes: sizeOf(tx.db.name) + sizeOf(`${tx.db.name}-wal`), isEstimate: false };
  }
  const { sizes, isEstimate } = yield* readTableSizes(tx);
  return { fileBytes: [...sizes.values()].reduce((sum, bytes) => sum + bytes, 0), isEstimate };
}
