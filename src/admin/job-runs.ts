import { idBytes, newId } from '../core/ids.js';
import { clipError } from '../core/limits.js';
import { isoTime } from '../core/time.js';
import * as column from '../db/columns.js';
import { NOW } from '../db/dialect.js';
import { byKeys } from '../db/key-list.js';
import { sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';

/** How many runs of each job are kept. */
export const RUNS_KEPT = 100;

export type JobFigures = Record<string, number | boolean | string | undefined>;

export interface JobRun {
  job: string;
  startedAt: string;
  durationMs: number;
  engineId: string;
  figures: JobFigures;
  error?: string | undefined;
}

export function* recordRun(tx: Transaction, run: Omit<JobRun, 'startedAt'>): Steps<void> {
  const { job, durationMs, engineId, figures, error } = run;
  yield* tx.defer(
    sql`INSERT INTO spoolgc_job_runs (job, started_at, id, duration, engine_id, figures, error)
        VALUES (${job}, ${NOW} - ${durationMs}, ${idBytes(newId())}, ${durationMs}, ${engineId},
          ${JSON.stringify(figures)}, ${error === undefined ? null : clipError(error)})`,
  );
  const surplus = yield* tx.rows(
    { started_at: column.int, id: column.id },
    sql`SELECT started_at, id FROM spoolgc_job_runs WHERE job = ${job}
        ORDER BY started_at DESC, id DESC LIMIT 100 OFFSET ${RUNS_KEPT}`,
  );
  if (surplus.length === 0) return;
  const keys = surplus.map(({ started_at, id }) => [job, started_at, id]);
  yield* tx.defer(byKeys('spoolgc_job_runs', { job: 'text', started_at: 'int', id: 'id' }, keys).remove);
}

/** Newest first. `condition` is on the run `r`. */
export function* readRuns(tx: Transaction, condition: Sql, limit: number): Steps<JobRun[]> {
  const rows = yield* tx.rows(
    {
      job: column.text,
      started_at: column.int,
      duration: column.int,
      engine_id: column.text,
      figures: column.json<JobFigures>(),
      error: column.optionalText,
    },
    sql`SELECT r.job, r.started_at, r.duration, r.engine_id, r.figures, r.error FROM spoolgc_job_runs r
        WHERE ${condition} ORDER BY r.started_at DESC, r.id DESC LIMIT ${limit}`,
  );
  return rows.map(({ job, started_at, duration, engine_id, figures, error }) => ({
    job,
    startedAt: isoTime(started_at),
    durationMs: duration,
    engineId: engine_id,
    figures,
    error,
  }));
}

/** The last run of each job. */
export function* readLastRuns(tx: Transaction): Steps<JobRun[]> {
  const runs: JobRun[] = [];
  for (const { job } of yield* tx.rows(
    { job: column.text },
    sql`SELECT DISTINCT job FROM spoolgc_job_runs ORDER BY job`,
  )) {
    runs.push(...(yield* readRuns(tx, sql`r.job = ${job}`, 1)));
  }
  return runs;
}
