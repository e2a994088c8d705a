import { dirname } from 'node:path';
import { checkFields, checkFlag } from '../core/arguments.js';
import { hasCode, SpoolgcError } from '../core/errors.js';
import { formatSize } from '../core/units.js';
import type { Database } from '../db/database.js';
import { MysqlDatabase } from '../db/mysql.js';
import { raw, sql } from '../db/sql.js';
import { Run } from '../collector/run.js';
import { readPages, shrinkFile } from '../collector/shrink.js';
import { readUsage } from '../store/usage.js';
import { readDisk, readTableSizes } from './disk.js';
import { readVolume } from './volume.js';

export interface CompactPlan {
  fileBytes: number;
  /** About what will be given back. */
  reclaimableBytes: number;
  /** About how much free disk it takes, for a while. */
  roomNeeded: number;
  /** What is rebuilt, in order. */
  tables: string[];
  /** True if writers have to wait: on a SQLite file that was not made by `init`. */
  blocksWriters: boolean;
}

export interface CompactOptions {
  dryRun?: boolean;
  /** A path on the database's disk. With it, compacting does not begin without the room that it needs. */
  volume?: string;
  /** Called before anything is changed. */
  onPlan?: (plan: CompactPlan) => void;
}

export interface CompactResult extends CompactPlan {
  dryRun: boolean;
  reclaimedBytes: number;
}

/** The longest that writers can queue behind a rebuild, in seconds. MySQL allows no less. */
const METADATA_LOCK_WAIT = 1;

function makePlan(db: Database): Promise<CompactPlan> {
  return db.snapshot(function* (tx) {
    const { usage } = yield* readUsage(tx);
    const { fileBytes, reclaimableBytes } = yield* readDisk(tx, usage);
    if (db.engine === 'sqlite') {
      const blocksWriters = !(yield* readPages(tx)).auto_vacuum && reclaimableBytes > 0;
      // VACUUM writes a copy, and then writes that to the WAL.
      return {
        fileBytes,
        reclaimableBytes,
        roomNeeded: blocksWriters ? 2 * (fileBytes - reclaimableBytes) : 0,
        tables: [],
        blocksWriters,
      };
    }
    // Smallest first: what each gives back is room for the next.
    const tables = (yield* readTableSizes(tx, usage)).tables
      .filter((table) => table.reclaimableBytes > 0)
      .sort((a, b) => a.neededBytes - b.neededBytes);
    const roomNeeded = Math.max(0, ...tables.map((table) => table.neededBytes));
    return {
      fileBytes,
      reclaimableBytes,
      roomNeeded,
      tables: tables.map(({ name }) => name),
      blocksWriters: false,
    };
  });
}

async function rebuild(db: MysqlDatabase, tables: readonly string[]): Promise<void> {
  if (db.isGalera && tables.length > 0) {
    throw new SpoolgcError(
      'UNSUPPORTED_SERVER',
      'On Galera a rebuild would stop writes on every node. Nothing was changed.',
      `Take one node at a time out of service, and there run: SET SESSION wsrep_OSU_method = 'RSU'; ${tables.map((table) => `ALTER TABLE ${table} FORCE;`).join(' ')}`,
    );
  }
  for (const [done, table] of tables.entries()) {
    await db
      .maintain(function* (tx) {
        yield* tx.write(sql`SET SESSION lock_wait_timeout = ${METADATA_LOCK_WAIT}`);
        yield* tx.write(sql`ALTER TABLE ${raw(table)} FORCE, ALGORITHM = INPLACE, LOCK = NONE`);
      })
      .catch((cause: unknown) => {
        if (!hasCode(cause, 'LOCK_TIMEOUT', 'RETRY_TRANSACTION')) throw cause;
        const message = `Gave up on ${table}, having rebuilt ${done} of ${tables.length} tables: an open transaction uses it, and writers would have queued.`;
        throw new SpoolgcError('LOCK_TIMEOUT', message, 'Run it again once that transaction has ended.', {
          cause,
        });
      });
  }
}

/** Gives back the disk that deleted messages took. */
export async function compact(db: Database, options: CompactOptions): Promise<CompactResult> {
  const { onPlan, volume = db.engine === 'sqlite' ? dirname(db.name) : undefined } = checkFields(
    options,
    'The options',
    ['dryRun', 'volume', 'onPlan'],
  );
  const dryRun = checkFlag(options.dryRun, 'dryRun');
  const freeBytes = volume === undefined ? Infinity : readVolume(volume).freeBytes;
  const plan = await makePlan(db);
  onPlan?.(plan);
  // A dry run that names a volume is asking whether there is room.
  if (plan.roomNeeded > freeBytes && (!dryRun || options.volume !== undefined)) {
    const message = `Compacting needs about ${formatSize(plan.roomNeeded)}, and only ${formatSize(freeBytes)} is free. Nothing was changed.`;
    throw new SpoolgcError(
      'DISK_FULL',
      message,
      'Purge more first. Room inside the files is reused meanwhile.',
    );
  }
  if (dryRun) return { ...plan, dryRun, reclaimedBytes: 0 };

  if (db instanceof MysqlDatabase) await rebuild(db, plan.tables);
  else if (plan.blocksWriters) await db.autocommit((tx) => tx.write(sql`VACUUM`));
  const run = new Run(db);
  await shrinkFile(run, { keepsSpare: false });
  if (run.shortfall)
    throw new SpoolgcError('LOCK_TIMEOUT', run.shortfall.reason, 'Run it again once that has ended.');
  return { ...plan, dryRun, reclaimedBytes: Math.max(0, plan.fileBytes - (await makePlan(db)).fileBytes) };
}
