import { hasCode } from '../../core/errors.js';
import { KiB, MiB } from '../../core/limits.js';
import * as column from '../../db/columns.js';
import type { Contents } from '../../db/maintenance.js';
import { list, raw, sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';

export interface TableSize {
  readonly name: string;
  readonly fileBytes: number;
  /** About how large it would be after a rebuild. */
  readonly neededBytes: number;
  readonly reclaimableBytes: number;
}

const PAGE = 16 * KiB;
/** InnoDB grows a file in steps, so this much is always unused. */
const SLACK = 8 * MiB;

/** InnoDB may know a database by its folder's name, in which `my-shop` is `my@002dshop`. */
function* readFolderNames(tx: Transaction, isMariaDb: boolean): Steps<string[]> {
  // Only MariaDB lets a statement use the character set of file names.
  const encoded = isMariaDb ? sql`CAST(CONVERT(DATABASE() USING filename) AS BINARY)` : sql`DATABASE()`;
  const { name, folder } = yield* tx.onlyRow(
    { name: column.text, folder: column.text },
    sql`SELECT DATABASE() AS name, ${encoded} AS folder`,
  );
  const escape = (character: string) => `@${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return isMariaDb ? [folder] : [name, name.replace(/\W/g, escape)];
}

/** Empty without the PROCESS privilege. */
function* readFileSizes(tx: Transaction, isMariaDb: boolean): Steps<Map<string, number>> {
  const spaces = isMariaDb ? 'innodb_sys_tablespaces' : 'innodb_tablespaces';
  const folders = (yield* readFolderNames(tx, isMariaDb)).map((name) => Buffer.from(name));
  try {
    const files = yield* tx.rows(
      { name: column.text, bytes: column.int },
      sql`SELECT SUBSTRING_INDEX(name, '/', -1) AS name, file_size AS bytes FROM information_schema.${raw(spaces)}
          WHERE CAST(SUBSTRING_INDEX(name, '/spoolgc_', 1) AS BINARY) IN (${list(folders)})`,
    );
    return new Map(files.map(({ name, bytes }) => [name, bytes]));
  } catch (error) {
    if (hasCode(error, 'ACCESS_DENIED')) return new Map();
    throw error;
  }
}

/** From the usage figures where they say it: the server's statistics lag behind a large purge. */
function* estimateContents(
  tx: Transaction,
  { messages, bytes, references }: Contents,
): Steps<Map<string, number>> {
  const { row_size } = yield* tx.onlyRow(
    { row_size: column.int },
    sql`SELECT AVG(row_size) AS row_size FROM (SELECT row_size FROM spoolgc_spool LIMIT 200) s`,
  );
  // A value too large for half a page takes whole pages of its own.
  const stored = (size: number) => (size < PAGE / 2 ? size : Math.ceil(size / (PAGE - 64)) * PAGE);
  return new Map([
    ['spoolgc_parts', messages * (stored(bytes / Math.max(1, messages)) + 60)],
    ['spoolgc_spool', messages * (stored(row_size) + 100)],
    ['spoolgc_refs', references * 130],
    ['spoolgc_refcount_totals', messages * 70],
  ]);
}

/** `sharedFreeBytes` is the room in a tablespace that the tables share, which no rebuild gives back. */
export function* readTableSizes(
  tx: Transaction,
  held: Contents,
  isMariaDb: boolean,
): Steps<{ tables: TableSize[]; isEstimate: boolean; sharedFreeBytes: number }> {
  const statistics = yield* tx.rows(
    { name: column.text, used: column.int, free: column.int },
    sql`SELECT table_name AS name, data_length + index_length AS used, data_free AS free FROM information_schema.tables
        WHERE table_schema = DATABASE() AND LEFT(table_name, 8) = 'spoolgc_'`,
  );
  const files = yield* readFileSizes(tx, isMariaDb);
  const contents = yield* estimateContents(tx, held);
  // Under innodb_file_per_table=0, each table reports the free room of the whole tablespace as its own. The setting
  // may have changed since, so a table of a few rows tells: in a file of its own it would have no free extent.
  const sharedFreeBytes = statistics.find(({ name }) => name === 'spoolgc_migrations')?.free ?? 0;
  const tables = statistics.map(({ name, used, free }) => {
    const content = contents.get(name) ?? used;
    if (!files.has(name) && sharedFreeBytes > 0) {
      const fileBytes = Math.max(PAGE, Math.round(content));
      return { name, fileBytes, neededBytes: fileBytes, reclaimableBytes: 0 };
    }
    // After a purge `free` is current and `used` may not be, so their sum would count the same pages twice.
    const fileBytes = files.get(name) ?? Math.max(used, Math.round(content) + free);
    const neededBytes = Math.min(fileBytes, Math.round(1.2 * content));
    const unused = fileBytes - neededBytes;
    return {
      name,
      fileBytes,
      neededBytes,
      reclaimableBytes: unused > Math.max(SLACK, fileBytes / 10) ? unused : 0,
    };
  });
  return { tables, isEstimate: tables.some(({ name }) => !files.has(name)), sharedFreeBytes };
}
