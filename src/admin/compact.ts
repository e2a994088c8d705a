import { Run } from '../batch/run.js';
import { checkFields, checkFlag } from '../core/arguments.js';
import { SpoolgcError } from '../core/errors.js';
import { formatSize } from '../core/units.js';
import type { Database } from '../db/database.js';
import type { CompactPlan } from '../db/maintenance.js';
import { readUsage } from '../store/usage.js';
import { contentsOf } from './disk.js';
import { readVolume } from './volume.js';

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

function makePlan(db: Database): Promise<CompactPlan> {
  return db.snapshot(function* (tx) {
    return yield* db.maintenance.planCompaction(tx, contentsOf((yield* readUsage(tx)).usage));
  });
}

/** Gives back the disk that deleted messages took. */
export async function compact(db: Database, options: CompactOptions): Promise<CompactResult> {
  const { onPlan, volume = db.maintenance.volume } = checkFields(options, 'The options', [
    'dryRun',
    'volume',
    'onPlan',
  ]);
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

  await db.maintenance.rebuild(plan);
  const run = new Run(db);
  await db.maintenance.shrink(run, { keepsSpare: false });
  if (run.shortfall)
    throw new SpoolgcError('LOCK_TIMEOUT', run.shortfall.reason, 'Run it again once that has ended.');
  return { ...plan, dryRun, reclaimedBytes: Math.max(0, plan.fileBytes - (await makePlan(db)).fileBytes) };
}
