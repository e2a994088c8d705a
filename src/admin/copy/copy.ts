import { checkFields, checkFlag, invalid } from '../../core/arguments.js';
import { sumOf } from '../../core/collections.js';
import { hasCode, SpoolgcError } from '../../core/errors.js';
import { MiB } from '../../core/limits.js';
import * as column from '../../db/columns.js';
import { sql } from '../../db/sql.js';
import { openDatabase } from '../../engines/open.js';
import type { Context } from '../../store/context.js';
import { readUsage, WHOLE_STORE } from '../../store/usage.js';
import { detached } from './detach.js';
import { inOneSnapshot, type Runner } from './held-open.js';
import { Seal } from './seal.js';
import {
  columnList,
  readTables,
  refuseBrokenText,
  scanTable,
  valuesFor,
  type Amend,
  type Cells,
  type Checksums,
  type Table,
} from './tables.js';
import { readState, Target } from './target.js';

export interface CopyProgress {
  /** Undefined while the copy is being verified. */
  table: string | undefined;
  rows: number;
  /** Of messages, copied so far and in all. */
  bytes: number;
  totalBytes: number;
}

export interface CopyOptions {
  /**
   * Seal the source first, so that later writes to it fail with STORE_MOVED and none is left behind. Only a move hands
   * the archives' folders and the broker's routes over to the target.
   */
  move?: boolean;
  onProgress?: (progress: CopyProgress) => void;
}

export interface CopyResult {
  to: string;
  moved: boolean;
  messages: number;
  bytes: number;
  rows: number;
}

const ROWS_PER_TRANSACTION = 4_000;
const BYTES_PER_TRANSACTION = 4 * MiB;

const bytesOf = (rows: Cells[]) => sumOf(rows.flat(), (cell) => (Buffer.isBuffer(cell) ? cell.length : 0));

/** Returns the checksum that the target's table should then have. */
async function copyTable(
  read: Runner,
  from: Table,
  write: Runner,
  to: Table,
  amend: Amend | undefined,
  written: (rows: Cells[]) => void,
): Promise<string> {
  let waiting: Cells[] = [];
  let waitingBytes = 0;
  async function flush(): Promise<void> {
    const values = waiting.map((cells) => valuesFor(to, cells));
    if (values.length > 0) await write((tx) => tx.insert(`${to.name} (${columnList(to)})`, values));
    written(waiting);
    [waiting, waitingBytes] = [[], 0];
  }
  async function add(rows: Cells[]): Promise<void> {
    for (const row of rows) {
      refuseBrokenText(to, row);
      waiting.push(row);
      waitingBytes += bytesOf([row]);
      if (waiting.length >= ROWS_PER_TRANSACTION || waitingBytes >= BYTES_PER_TRANSACTION) await flush();
    }
  }
  const checksum = await scanTable(read, from, add, amend);
  await flush();
  return checksum;
}

/** `to` has the target's tables, in the order of `from`. */
async function copyTables(
  read: Runner,
  from: readonly Table[],
  write: Runner,
  to: readonly Table[],
  { move, onProgress }: CopyOptions,
) {
  const amend = move ? undefined : detached;
  const arrived = await read((tx) =>
    tx.onlyRow(
      { messages: column.int, bytes: column.int },
      sql`SELECT COUNT(*) AS messages, SUM(LENGTH(data)) AS bytes FROM spoolgc_arrivals WHERE kind = 'message'`,
    ),
  );
  const { usage } = await read(readUsage);
  const { messages, bytes: totalBytes } = usage
    .add(WHOLE_STORE, arrived.messages, arrived.bytes)
    .of(WHOLE_STORE);
  let [rows, bytes] = [0, 0];
  const checksums: Checksums = {};
  for (const [index, table] of from.entries()) {
    checksums[table.name] = await copyTable(read, table, write, to[index] as Table, amend, (written) => {
      rows += written.length;
      if (table.name === 'spoolgc_parts') bytes = Math.min(totalBytes, bytes + bytesOf(written));
      onProgress?.({ table: table.name, rows, bytes, totalBytes });
    });
  }
  const { settings } = await read(readState);
  onProgress?.({ table: undefined, rows, bytes, totalBytes });
  return { checksums, settings, figures: { messages, bytes: totalBytes, rows } };
}

async function undoMove(seal: Seal, target: Target): Promise<void> {
  // Under a seal that stays, a copy that was closed may lack the last writes.
  if ((await seal.undo()) || target.wasOpen) await target.reopenEarlierCopy();
}

async function copyInto(store: Context, target: Target, options: CopyOptions): Promise<CopyResult> {
  const { move } = options;
  const [from, to] = [await store.db.read(readTables), await target.db.read(readTables)];
  const shape = (tables: Table[]) => tables.map((table) => `${table.name} ${columnList(table)}`).join();
  if (shape(from) !== shape(to)) {
    throw new SpoolgcError(
      'MIGRATION_NEEDED',
      'The two stores have different tables.',
      'Run `spoolgc init` on both with the newest spoolgc.',
    );
  }
  await target.refuseIfInUse();

  const seal = move ? new Seal(store, target.db.name) : undefined;
  let figures = { messages: 0, bytes: 0, rows: 0 };
  try {
    if (seal) await target.closeEarlierCopy();
    // What arrives after this is copied as it is, and routed in the target.
    await store.bookkeeping.tryCatchUp();
    await seal?.apply();
    await target.take(async (write) => {
      const copied = await inOneSnapshot(store.db, (read) => copyTables(read, from, write, to, options));
      await seal?.confirm();
      figures = copied.figures;
      return copied;
    });
  } catch (error) {
    // If the copy may be complete, the seal stays: two live stores would deliver everything twice.
    if (seal && !(target.isFinishing && hasCode(error, 'COMMIT_UNKNOWN')))
      await undoMove(seal, target).catch(() => undefined);
    throw error;
  }
  return { to: target.db.name, moved: move ?? false, ...figures };
}

/** Copies one snapshot of everything to another store, which it creates if need be. Safe to run again. */
export async function copyStore(store: Context, address: string, options: CopyOptions): Promise<CopyResult> {
  checkFlag(checkFields(options, 'The options', ['move', 'onProgress']).move, 'move');
  if (typeof address !== 'string') throw invalid("The target's address", address, 'a URL or a path');
  const db = await openDatabase(address, { migrate: true });
  try {
    return await copyInto(store, new Target(db, store.id), options);
  } finally {
    await db.close();
  }
}
