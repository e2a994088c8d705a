import { isoTime } from '../core/time.js';
import type { Database } from '../db/database.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { countCollectable } from '../collector/dry-run.js';
import { readClock } from '../store/clock.js';
import { readHolders, type HolderKind } from '../store/holders.js';
import { readLastRuns, type JobRun } from '../store/job-runs.js';
import { readOwner, type Owner } from '../store/lease.js';
import { readUsage, WHOLE_STORE } from '../store/usage.js';
import { readDepths, type Depths } from '../collector/depths.js';

export interface Amounts {
  stored: number;
  held: number;
  collectable: number;
}

export interface HolderReport {
  name: string;
  kind: HolderKind;
  topic?: string | undefined;
  messages: number;
  bytes: number;
  /** References that expiry has ever released. */
  expired: number;
}

export interface Report {
  time: string;
  messages: Amounts;
  bytes: Amounts;
  /** By bytes, most first. */
  holders: HolderReport[];
  pipeline: Depths;
  owner?: Owner | undefined;
  /** The last run of each job. */
  runs: JobRun[];
}

function* readReport(tx: Transaction): Work<Report> {
  const { usage } = yield* readUsage(tx);
  const stored = usage.of(WHOLE_STORE);
  const collectable = yield* countCollectable(tx);
  const amounts = (figure: 'messages' | 'bytes') => ({
    stored: stored[figure],
    held: stored[figure] - collectable[figure],
    collectable: collectable[figure],
  });
  const holders = (yield* readHolders(tx, sql`h.live_name IS NOT NULL`))
    .map(({ id, name, kind, topic }) => ({ name, kind, topic, ...usage.of(id) }))
    .filter(({ topic, messages }) => topic !== undefined || messages !== 0)
    .sort((a, b) => b.bytes - a.bytes || b.messages - a.messages);
  return {
    time: isoTime(yield* readClock(tx)),
    messages: amounts('messages'),
    bytes: amounts('bytes'),
    holders,
    pipeline: yield* readDepths(tx),
    owner: yield* readOwner(tx),
    runs: yield* readLastRuns(tx),
  };
}

export function report(db: Database): Promise<Report> {
  return db.snapshot(readReport);
}
