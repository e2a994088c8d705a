import { isoTime, SECOND } from '../core/time.js';
import { formatDuration } from '../core/units.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { HEARTBEAT } from '../store/status.js';
import { readRuns } from './job-runs.js';

export interface CollectorHealth {
  /** When a daemon's pass last succeeded, or made progress. */
  lastPassAt?: string | undefined;
  /** Why the daemon is holding back, if it is. */
  paused?: string | undefined;
  /** Set if that is too long ago for the daemon's schedule. */
  problem?: string | undefined;
  /** Set if the purge has a schedule of its own, and so does not follow each pass. */
  nextPurgeAt?: string | undefined;
}

/** Schedules fire on whole seconds, and the rest is the time that the heartbeat took to be written. */
const toSecond = (ms: number) => isoTime(Math.round(ms / SECOND) * SECOND);

export function* readCollectorHealth(tx: Transaction): Steps<CollectorHealth> {
  const heartbeat = yield* HEARTBEAT.read(tx);
  const lastPassAt = heartbeat && isoTime(heartbeat.at);
  if (heartbeat && heartbeat.age <= heartbeat.value.allowance) {
    const { paused, untilPurge } = heartbeat.value;
    const nextPurgeAt = untilPurge === undefined ? undefined : toSecond(heartbeat.at + untilPurge);
    return { lastPassAt, paused, nextPurgeAt };
  }

  const runs = [
    ...(yield* readRuns(tx, sql`r.job = 'rollup'`, 1)),
    ...(yield* readRuns(tx, sql`r.job = 'purge'`, 1)),
  ];
  const failed = runs.find(({ error }) => error !== undefined);
  const cause = failed ? ` The last ${failed.job} failed: ${failed.error ?? ''}` : '';
  const since = heartbeat
    ? `No pass of the collector has succeeded for ${formatDuration(heartbeat.age)}.`
    : undefined;
  const never = failed
    ? 'No pass of the collector has ever succeeded.'
    : 'No daemon has ever run, so only a manual purge deletes messages.';
  return { lastPassAt, problem: (since ?? never) + cause };
}
