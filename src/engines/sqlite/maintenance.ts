import { statSync } from 'node:fs';
import { dirname } from 'node:path';
import { invalid } from '../../core/arguments.js';
import { hasCode } from '../../core/errors.js';
import { MiB } from '../../core/limits.js';
import * as column from '../../db/columns.js';
import type { Database } from '../../db/database.js';
import type { Batches, CompactPlan, Disk, LagWatch, Maintenance, Trigger } from '../../db/maintenance.js';
import { raw, sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { isFileOfStore } from './file.js';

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

function walBytes(path: string): number {
  return statSync(`${path}-wal`, { throwIfNoEntry: false })?.size ?? 0;
}

function readPages(tx: Transaction) {
  return tx.onlyRow(
    { page_size: column.int, page_count: column.int, freelist_count: column.int, auto_vacuum: column.flag },
    sql`SELECT * FROM pragma_page_size, pragma_page_count, pragma_freelist_count, pragma_auto_vacuum`,
  );
}

function spareBytes({ purged }: Batches, fileBytes: number): number {
  const justFreed = purged.bytes * ROOM.perByte + purged.messages * ROOM.perMessage;
  return Math.max(SPARE_BYTES, SPARE_SHARE * fileBytes) + Math.min(justFreed, MOST_SPARE_BYTES);
}

function* countSurplusPages(tx: Transaction, run: Batches, keepsSpare: boolean): Steps<number> {
  const { page_size, page_count, freelist_count, auto_vacuum } = yield* readPages(tx);
  const spare = keepsSpare ? spareBytes(run, page_count * page_size) / page_size : 0;
  // Once it begins it gives back all, or the next pass would begin again.
  return auto_vacuum && freelist_count > spare ? freelist_count : 0;
}

function* prepareFile(tx: Transaction): Steps<void> {
  const { page_count } = yield* tx.onlyRow({ page_count: column.int }, sql`PRAGMA page_count`);
  // Only for a new file, and first: once the journal mode has written the header, auto_vacuum is ignored.
  if (page_count === 0) yield* tx.defer(sql`PRAGMA auto_vacuum = INCREMENTAL`);
  yield* tx.defer(sql`PRAGMA journal_mode = WAL`);
}

export class SqliteMaintenance implements Maintenance {
  constructor(private readonly db: Database) {}

  get volume(): string {
    return dirname(this.db.name);
  }

  async migrate(statements: readonly string[]): Promise<void> {
    await this.db.autocommit(prepareFile);
    await this.db.transaction(function* (tx) {
      for (const statement of statements) yield* tx.defer(raw(statement));
    });
  }

  /** A backup by VACUUM INTO or .dump has lost the WAL mode, and without it any reader blocks every commit. */
  async afterOpening(): Promise<void> {
    const { journal_mode } = await this.db.read((tx) =>
      tx.onlyRow({ journal_mode: column.text }, sql`PRAGMA journal_mode`),
    );
    if (journal_mode === 'wal') return;
    // A backup that is read-only or in use can still be read.
    await this.db.autocommit(prepareFile, { patience: 1_000 }).catch((error: unknown) => {
      if (!hasCode(error, 'READ_ONLY', 'ACCESS_DENIED', 'LOCK_TIMEOUT')) throw error;
    });
  }

  *readDisk(tx: Transaction): Steps<Disk & { reusableBytes: number }> {
    const { page_size, freelist_count } = yield* readPages(tx);
    const [fileBytes, free] = [
      statSync(this.db.name).size + walBytes(this.db.name),
      page_size * freelist_count,
    ];
    return { fileBytes, reclaimableBytes: free, isEstimate: false, reusableBytes: free };
  }

  *planCompaction(tx: Transaction): Steps<CompactPlan> {
    const { fileBytes, reclaimableBytes } = yield* this.readDisk(tx);
    const blocksWriters = !(yield* readPages(tx)).auto_vacuum && reclaimableBytes > 0;
    // VACUUM writes a copy, and then writes that to the WAL.
    const roomNeeded = blocksWriters ? 2 * (fileBytes - reclaimableBytes) : 0;
    return { fileBytes, reclaimableBytes, roomNeeded, tables: [], blocksWriters };
  }

  async rebuild({ blocksWriters }: CompactPlan): Promise<void> {
    if (blocksWriters) await this.db.autocommit((tx) => tx.defer(sql`VACUUM`));
  }

  /** Gives free pages back in small steps, and cuts a WAL that has grown back to nothing. */
  async shrink(run: Batches, { keepsSpare }: { keepsSpare: boolean }): Promise<void> {
    const { db } = this;
    const surplus = await db.read((tx) => countSurplusPages(tx, run, keepsSpare));
    for (let left = surplus; left > 0 && !run.isOver();) {
      const pages = Math.min(left, Math.ceil(run.batchSize.rows / 2));
      await run.batch((tx) => tx.defer(raw(`PRAGMA incremental_vacuum(${pages})`)));
      left -= pages;
    }
    if (surplus === 0 && walBytes(db.name) <= (keepsSpare ? USUAL_WAL_BYTES : 0)) return;
    // It does not wait for a reader. The next pass tries again.
    await db
      .autocommit((tx) => tx.defer(sql`PRAGMA wal_checkpoint(TRUNCATE)`), { patience: 0 })
      .catch((error: unknown) => {
        if (!hasCode(error, 'LOCK_TIMEOUT')) throw error;
      });
  }

  createRefusal(tx: Transaction, { name, event, table }: Trigger, text: string): Steps<void> {
    return tx.defer(
      raw(
        `CREATE TRIGGER IF NOT EXISTS ${name} BEFORE ${event} ON ${table} FOR EACH ROW BEGIN SELECT RAISE(ABORT, '${text}'); END`,
      ),
    );
  }

  dropRefusal(tx: Transaction, { name }: Trigger): Steps<void> {
    return tx.defer(raw(`DROP TRIGGER IF EXISTS ${name}`));
  }

  watchLag(replicas: readonly string[]): LagWatch {
    if (replicas.length > 0) throw invalid('A store with replicas', this.db.name, 'on MySQL or PostgreSQL');
    return { look: () => [], close: () => Promise.resolve() };
  }

  isOwnFile(path: string): boolean {
    return isFileOfStore(path, this.db.name);
  }
}
