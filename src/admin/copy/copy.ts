import { checkFields, checkFlag, invalid } from '../../core/arguments.js';
import { sumOf } from '../../core/collections.js';
import { SpoolgcError } from '../../core/errors.js';
import { MiB } from '../../core/limits.js';
import { openDatabase } from '../../db/open.js';
import type { Transaction } from '../../db/transaction.js';
import { awaited, type Work } from '../../db/work.js';
import type { Context } from '../../store/context.js';
import { readUsage, WHOLE_STORE } from '../../store/usage.js';
import { seal } from './seal.js';
import {
  columnList,
  readChecksums,
  readTables,
  scanTable,
  valuesFor,
  type Cells,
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
  /** Seal the source first, so that later writes to it fail with STORE_MOVED and none is left behind. */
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

/** Returns the checksum of what it read. */
function* copyTable(
  source: Transaction,
  from: Table,
  target: Target,
  to: Table,
  written: (rows: Cells[]) => void,
): Work<string> {
  let waiting: Cells[] = [];
  let waitingBytes = 0;
  function* flush(): Work<void> {
    const values = waiting.map((cells) => valuesFor(to, cells));
    if (values.length > 0)
      yield* awaited(target.write((tx) => tx.insert(`${to.name} (${columnList(to)})`, values)));
    written(waiting);
    [waiting, waitingBytes] = [[], 0];
  }
  const checksum = yield* scanTable(source, from, function* (rows) {
    for (const row of rows) {
      waiting.push(row);
      waitingBytes += bytesOf([row]);
      if (waiting.length >= ROWS_PER_TRANSACTION || waitingBytes >= BYTES_PER_TRANSACTION) yield* flush();
    }
  });
  yield* flush();
  return checksum;
}

async function copyInto(
  store: Context,
  target: Target,
  { move, onProgress }: CopyOptions,
): Promise<CopyResult> {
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
  if (move) await seal(store, target.db.name);

  let progress: CopyProgress = { table: undefined, rows: 0, bytes: 0, totalBytes: 0 };
  // The whole of this may run again, so it begins by emptying the target.
  const { checksums, settings, stored } = await store.db.snapshot(function* (tx) {
    yield* awaited(target.begin(to));
    const whole = (yield* readUsage(tx)).usage.of(WHOLE_STORE);
    progress = { table: undefined, rows: 0, bytes: 0, totalBytes: whole.bytes };
    const sums = new Map<string, string>();
    for (const [index, table] of from.entries()) {
      const checksum = yield* copyTable(tx, table, target, to[index] as Table, (rows) => {
        const bytes = Math.min(
          whole.bytes,
          progress.bytes + (table.name === 'spoolgc_parts' ? bytesOf(rows) : 0),
        );
        onProgress?.(
          (progress = { ...progress, table: table.name, rows: progress.rows + rows.length, bytes }),
        );
      });
      sums.set(table.name, checksum);
    }
    return { checksums: sums, settings: (yield* readState(tx)).settings, stored: whole };
  });

  onProgress?.({ ...progress, table: undefined });
  const written = await target.db.snapshot(readChecksums);
  const different = [...checksums]
    .filter(([name, checksum]) => written[name] !== checksum)
    .map(([name]) => name);
  if (different.length > 0) {
    const message = `The copy differs from its source in ${different.join(', ')}, and cannot be opened.`;
    throw new SpoolgcError('COPY_UNFINISHED', message, 'Stop whatever writes to the target, and copy again.');
  }
  await target.finish(settings, written);
  return {
    to: target.db.name,
    moved: move ?? false,
    messages: stored.messages,
    bytes: stored.bytes,
    rows: progress.rows,
  };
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
