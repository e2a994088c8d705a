import { statSync } from 'node:fs';
import { hasCode } from '../core/errors.js';
import { MiB } from '../core/limits.js';
import * as column from '../db/columns.js';
import { raw, sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import type { Run } from './run.js';

/** Free pages up to this share of the file stay, since new messages are about to use them. */
const SPARE_SHARE = 0.1;
const SPARE_BYTES = MiB;
/**
 * So does the room that this run has made, up to `MOST_SPARE_BYTES`: a busy store fills it before the next pass,
 * which otherwise gives it back. A message leaves about this much room for each byte, and for its rows.
 */
const ROOM = { perByte: 2, perMessage: 1_000 };
const MOST_SPARE_BYTES = 1024 * MiB;
/** SQLite reuses a WAL file of this size without growing it. */
const USUAL_WAL_BYTES = 8 * MiB;

export function walBytes(path: string): number {
  return statSync(`${path}-wal`, { throwIfNoEntry: false })?.size ?? 0;
}

export function readPages(tx: Transaction) {
  return tx.onlyRow(
    { page_size: column.int, page_count: column.int, freelist_count: column.int, auto_vacuum: column.flag },
    sql`SELECT * FROM pragma_page_size, pragma_page_count, pragma_freelist_count, pragma_auto_vacuum`,
  );
}

function spareBytes({ purged }: Run, fileBytes: number): number {
  const justFreed = purged.bytes * ROOM.perByte + purged.messages * ROOM.perMessage;
  return Math.max(SPARE_BYTES, SPARE_SHARE * fileBytes) + Math.min(justFreed, MOST_SPARE_BYTES);
}

function* countSurplusPages(tx: Transaction, run: Run, keepsSpare: boolean): Work<number> {
  const { page_size, page_count, freelist_count, auto_vacuum } = yield* readPages(tx);
  const spare = keepsSpare ? spareBytes(run, page_count * page_size) / page_size : 0;
  // Once it begins it gives back all, or the next pass would begin again.
  return auto_vacuum && freelist_count > spare ? freelist_count : 0;
}

/** Gives a SQLite file's free pages back in small steps, and cuts a WAL that has grown back to nothing. */
export async function shrinkFile(run: Run, { keepsSpare = true } = {}): Promise<void> {
  const { db } = run;
  if (db.engine !== 'sqlite') return;
  const surplus = await db.read((tx) => countSurplusPages(tx, run, keepsSpare));
  for (let left = surplus; left > 0 && !run.isOver();) {
    const pages = Math.min(left, Math.ceil(run.pace.rows / 2));
    await run.batch((tx) => tx.write(raw(`PRAGMA incremental_vacuum(${pages})`)));
    left -= pages;
  }
  if (surplus === 0 && walBytes(db.name) <= (keepsSpare ? USUAL_WAL_BYTES : 0)) return;
  // It does not wait for a reader. The next pass tries again.
  await db
    .autocommit((tx) => tx.write(sql`PRAGMA wal_checkpoint(TRUNCATE)`), { patience: 0 })
    .catch((error: unknown) => {
      if (!hasCode(error, 'LOCK_TIMEOUT')) throw error;
    });
}
