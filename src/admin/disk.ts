import { statfsSync, statSync } from 'node:fs';
import { sumOf } from '../core/collections.js';
import { hasCode, messageOf, quoted, SpoolgcError } from '../core/errors.js';
import { KiB, MiB } from '../core/limits.js';
import * as column from '../db/columns.js';
import { raw, sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { readPages, walBytes } from '../collector/shrink.js';
import { WHOLE_STORE, type UsageSums } from '../store/usage.js';

export interface Disk {
  /** The SQLite file with its WAL, or the store's tables on MySQL. */
  fileBytes: number;
  /** About what `compact` would give back. */
  reclaimableBytes: number;
  /** True if `fileBytes` comes from the server's statistics, for lack of the PROCESS privilege. */
  isEstimate: boolean;
}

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

/** Empty without the PROCESS privilege. */
function* readFileSizes(tx: Transaction): Work<Map<string, number>> {
  const spaces = tx.db.isMariaDb ? 'innodb_sys_tablespaces' : 'innodb_tablespaces';
  try {
    const files = yield* tx.rows(
      { name: column.text, bytes: column.int },
      sql`SELECT SUBSTRING_INDEX(name, '/', -1) AS name, file_size AS bytes FROM information_schema.${raw(spaces)}
          WHERE LEFT(name, CHAR_LENGTH(DATABASE()) + 9) = CONCAT(DATABASE(), '/spoolgc_')`,
    );
    return new Map(files.map(({ name, bytes }) => [name, bytes]));
  } catch (error) {
    if (hasCode(error, 'ACCESS_DENIED')) return new Map();
    throw error;
  }
}

/** From the usage figures where they say it: the server's statistics lag behind a large purge. */
function* estimateContents(tx: Transaction, usage: UsageSums): Work<Map<string, number>> {
  const { messages, bytes } = usage.of(WHOLE_STORE);
  const references = sumOf(usage.byHolder, ([id, held]) => (id > WHOLE_STORE ? held.messages : 0));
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

/** On MySQL. */
export function* readTableSizes(
  tx: Transaction,
  usage: UsageSums,
): Work<{ tables: TableSize[]; isEstimate: boolean }> {
  const statistics = yield* tx.rows(
    { name: column.text, used: column.int, free: column.int },
    sql`SELECT table_name AS name, data_length + index_length AS used, data_free AS free FROM information_schema.tables
        WHERE table_schema = DATABASE() AND LEFT(table_name, 8) = 'spoolgc_'`,
  );
  const files = yield* readFileSizes(tx);
  const contents = yield* estimateContents(tx, usage);
  const tables = statistics.map(({ name, used, free }) => {
    const content = contents.get(name) ?? used;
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
  return { tables, isEstimate: files.size === 0 };
}

export function* readDisk(tx: Transaction, usage: UsageSums): Work<Disk> {
  if (tx.db.engine === 'sqlite') {
    const { page_size, freelist_count } = yield* readPages(tx);
    const fileBytes = statSync(tx.db.name).size + walBytes(tx.db.name);
    return { fileBytes, reclaimableBytes: page_size * freelist_count, isEstimate: false };
  }
  const { tables, isEstimate } = yield* readTableSizes(tx, usage);
  return {
    fileBytes: sumOf(tables, (table) => table.fileBytes),
    reclaimableBytes: sumOf(tables, (table) => table.reclaimableBytes),
    isEstimate,
  };
}

/** As `df` counts: what is reserved for root is neither used nor free. */
export function readVolume(path: string): { usedBytes: number; freeBytes: number } {
  try {
    const { blocks, bfree, bavail, bsize } = statfsSync(path);
    return { usedBytes: (blocks - bfree) * bsize, freeBytes: bavail * bsize };
  } catch (cause) {
    const message = `The volume of ${quoted(path)} cannot be read: ${messageOf(cause)}.`;
    throw new SpoolgcError('INVALID_ARGUMENT', message, "Name a folder on the database's disk.", { cause });
  }
}
