import type { JobFigures } from '../src/admin/job-runs.js';
import type { Volume } from '../src/admin/volume.js';
import type { Run } from '../src/batch/run.js';
import type { Bookkeeping } from '../src/store/bookkeeping.js';

/** What a job gets from the process that runs it. */
export interface JobSettings {
  readonly bookkeeping: Bookkeeping;
  readonly volume?: Volume | undefined;
  /** True for a single run that somebody has asked for, as opposed to one on a schedule. */
  readonly isAskedFor?: boolean;
}

export interface Job {
  readonly name: string;
  /** A cron expression, in UTC. Without one, the job runs whenever `rollup` is due. */
  readonly schedule?: string;
  readonly runsAtStart?: boolean;
  /** It reads the whole store, so it runs beside the others instead of holding them up. */
  readonly scans?: boolean;
  /** It may wait long for a disk, so it runs beside all others, even its own last run. */
  readonly overlaps?: boolean;
  /** It writes so little that it goes on while collecting is paused. */
  readonly neverPauses?: boolean;
  /** What it returns is logged, unless every number is zero, and kept in job_runs. */
  run(run: Run, settings: JobSettings): Promise<JobFigures>;
}
