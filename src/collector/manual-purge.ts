import { checkFields, checkFlag, invalid } from '../core/arguments.js';
import type { Database } from '../db/database.js';
import { countCollectable } from './dry-run.js';
import { collectAll, type Progress } from './passes.js';
import { Run, type Shortfall } from './run.js';

export interface PurgeOptions {
  /** Change nothing, and say what a purge would delete. */
  dryRun?: boolean;
  /** Ends the purge after the current batch. */
  signal?: AbortSignal;
  /** Called after each batch, with the figures so far. */
  onProgress?: (progress: Progress) => void;
}

export interface PurgeResult extends Partial<Shortfall> {
  messages: number;
  bytes: number;
  /** False if some garbage may be left; `stoppedBy` and `reason` then say why. */
  complete: boolean;
  dryRun: boolean;
}

/** While the server works on two batches, this process prepares the third. */
const LANES = 3;

export async function purge(db: Database, options: PurgeOptions): Promise<PurgeResult> {
  const { signal, onProgress } = checkFields(options, 'The options', ['dryRun', 'signal', 'onProgress']);
  if (signal !== undefined && !(signal instanceof AbortSignal))
    throw invalid('signal', signal, 'an AbortSignal');
  if (onProgress !== undefined && typeof onProgress !== 'function')
    throw invalid('onProgress', onProgress, 'a function');
  if (checkFlag(options.dryRun, 'dryRun')) {
    const { messages, bytes } = await db.snapshot(countCollectable);
    return { messages, bytes, complete: true, dryRun: true };
  }
  const run = new Run(db, { signal, waitsForLocks: true, lanes: LANES });
  const purged = await collectAll(run, onProgress);
  return { ...purged, complete: !run.shortfall, dryRun: false, ...run.shortfall };
}
