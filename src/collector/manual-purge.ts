import { PACING_FIELDS, pacingOf, type PacingOptions } from '../batch/pacing.js';
import { Run, type Shortfall } from '../batch/run.js';
import { checkFields, checkFlag, optional, withoutEffect } from '../core/arguments.js';
import { parseDuration, type Duration } from '../core/units.js';
import type { Database } from '../db/database.js';
import type { Context } from '../store/context.js';
import { catchUpFor } from './catch-up.js';
import { countCollectable } from './dry-run.js';
import { collectAll, type Progress } from './passes.js';
import type { Purged } from './purge.js';

export interface PurgeOptions extends PacingOptions {
  /** Change nothing, and say what a purge would delete. */
  dryRun?: boolean;
  /** No new batch begins after this long. */
  budget?: Duration;
  /** Ends the purge after the current batch. */
  signal?: AbortSignal;
  /** Called after each batch, with the figures so far. A dry run is one batch. */
  onProgress?: (progress: Progress) => void;
}

export interface PurgeResult extends Partial<Shortfall> {
  messages: number;
  bytes: number;
  /** False if some garbage may be left; `stoppedBy` and `reason` then say why. */
  complete: boolean;
  dryRun: boolean;
  /** About what it writes to the binary log. Set only where that log copies each deleted body. */
  binlogBytes?: number;
}

/** While the server works on two batches, this process prepares the third. */
const LANES = 3;
/** What a message's rows take in the binary log, besides its parts. */
const BINLOG_BYTES_PER_MESSAGE = 200;

export function binlogBytesFor(db: Database, { messages, bytes }: Purged): { binlogBytes?: number } {
  return db.logsDeletedRows ? { binlogBytes: bytes + messages * BINLOG_BYTES_PER_MESSAGE } : {};
}

export async function purge({ db, bookkeeping }: Context, options: PurgeOptions): Promise<PurgeResult> {
  const { signal, onProgress } = checkFields(options, 'The options', [
    'dryRun',
    'budget',
    'signal',
    'onProgress',
    ...PACING_FIELDS,
  ]);
  const dryRun = checkFlag(options.dryRun, 'dryRun');
  const pacedBy = PACING_FIELDS.find((field) => options[field] !== undefined);
  if (dryRun && pacedBy) throw withoutEffect(pacedBy, 'in a dry run, which deletes nothing');
  const budget = optional(options.budget, 'budget', parseDuration);
  const pacing = pacingOf(db, options);
  try {
    const run = new Run(db, { ...pacing, signal, budget, waitsForLocks: true, lanes: LANES });
    await (dryRun ? bookkeeping.tryCatchUp() : catchUpFor(run, bookkeeping));
    const { messages, bytes } = await (dryRun
      ? db.snapshot((tx) => countCollectable(tx, () => run.isOver()))
      : collectAll(run, onProgress));
    if (dryRun) onProgress?.({ messages, bytes, nominated: messages });
    return {
      messages,
      bytes,
      complete: !run.shortfall,
      dryRun,
      ...run.shortfall,
      ...binlogBytesFor(db, { messages, bytes }),
    };
  } finally {
    await pacing.throttle.close();
  }
}
