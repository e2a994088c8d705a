import { hostname } from 'node:os';
import type { Job, JobSettings } from '../../jobs/job.js';
import { recordRun, type JobFigures } from '../admin/job-runs.js';
import { Run } from '../batch/run.js';
import { readDepths, type Depths } from '../collector/depths.js';
import { messageOf } from '../core/errors.js';
import type { Context } from '../store/context.js';
import { jobNamed } from './schedules.js';

export interface JobResult {
  job: string;
  durationMs: number;
  figures: JobFigures;
}

export interface SingleRun extends JobResult {
  before: Depths;
  after: Depths;
}

/** Runs a job and records the run, with its figures or its error. */
export async function runAndRecord(
  job: Job,
  run: Run,
  engineId: string,
  settings: JobSettings,
): Promise<JobResult> {
  const start = performance.now();
  const record = (figures: JobFigures, error?: string) => {
    const result = { job: job.name, durationMs: Math.round(performance.now() - start), figures };
    // The record is not worth holding up a stop, or hiding the job's own failure.
    const recorded = run.db.transaction((tx) => recordRun(tx, { ...result, engineId, error }), {
      patience: 1_000,
    });
    return recorded.then(
      () => result,
      () => result,
    );
  };
  try {
    return await record({ ...(await job.run(run, settings)), ...run.shortfall });
  } catch (error) {
    await record({}, messageOf(error));
    throw error;
  }
}

/** One job, once, whoever holds the lease. */
export async function runJobOnce(
  { db, bookkeeping }: Context,
  name: string,
  signal?: AbortSignal,
): Promise<SingleRun> {
  const job = jobNamed(name);
  await bookkeeping.tryCatchUp();
  const { depths: before } = await db.read(readDepths);
  const result = await runAndRecord(job, new Run(db, { signal }), hostname(), {
    bookkeeping,
    isAskedFor: true,
  });
  return { ...result, before, after: (await db.read(readDepths)).depths };
}
