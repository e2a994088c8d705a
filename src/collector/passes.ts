import type { Run } from '../batch/run.js';
import { raw, sql } from '../db/sql.js';
import { LEDGER, type LogNumber } from '../store/ledger/ledger.js';
import { LOG_NUMBERS, otherLog, readActiveLog } from '../store/ledger/logs.js';
import { releaseAcknowledged } from './acknowledged.js';
import { countStage } from './depths.js';
import { releaseExpired } from './expiry.js';
import { foldUsage } from './fold-usage.js';
import { fold } from './fold.js';
import { promote } from './promote.js';
import { purgeNominated, type Purged } from './purge.js';
import { releaseRemovedHolders } from './removed-holders.js';

export interface RolledUp {
  /** References of removed holders that were released. */
  released: number;
  /** Changes of count that were folded. */
  folded: number;
  /** Messages moved to zero_sum. */
  nominated: number;
}

export interface Progress extends Purged {
  /** How many messages looked free when the deleting began. */
  nominated: number;
}

/** Points writers at `log`. If the pointer is locked it stays as it is, which only costs some contention. */
export async function swapLogs(run: Run, log: LogNumber): Promise<void> {
  await run.batch((tx) =>
    tx.defer(sql`UPDATE ${raw(LEDGER.activeLog)} SET log_no = ${log} WHERE singleton = 1`),
  );
}

/** The scheduled rollup: fold the inactive log and promote; swap the logs; fold the other and promote. */
export async function rollUp(run: Run): Promise<RolledUp> {
  await releaseAcknowledged(run);
  const done: RolledUp = { released: await releaseRemovedHolders(run), folded: 0, nominated: 0 };
  const foldAndPromote = async (log: LogNumber) => {
    const { changes, nominated } = await fold(run, log);
    done.folded += changes;
    done.nominated += nominated + (await promote(run, log));
  };
  const active = await run.db.read(readActiveLog);
  await foldAndPromote(otherLog(active));
  await swapLogs(run, otherLog(active));
  await foldAndPromote(active);
  await foldUsage(run);
  return done;
}

/** Purges, folds the usage figures that this changed, and gives a file's free pages back. */
export async function purgeAndAccount(run: Run, onProgress?: (purged: Purged) => void): Promise<Purged> {
  const purged = await purgeNominated(run, onProgress);
  await foldUsage(run);
  await run.db.maintenance.shrink(run, { keepsSpare: true });
  return purged;
}

/** Takes everything that is free now through all the stages, whichever log is active. */
export async function collectAll(run: Run, onProgress?: (progress: Progress) => void): Promise<Purged> {
  await releaseAcknowledged(run);
  await releaseRemovedHolders(run);
  await releaseExpired(run);
  for (const log of LOG_NUMBERS) await fold(run, log, { promotes: true });
  await promote(run);
  if (!onProgress) return purgeAndAccount(run);
  const { depth: nominated } = await run.db.read((tx) => countStage(tx, 'zeroSum'));
  return purgeAndAccount(run, (purged) => {
    onProgress({ ...purged, nominated });
  });
}
