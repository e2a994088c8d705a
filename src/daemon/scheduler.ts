import { schedule as onSchedule } from 'node-cron';
import type { Job } from '../../jobs/job.js';
import { purge } from '../../jobs/purge.js';
import { rollup } from '../../jobs/rollup.js';
import { sleep } from '../core/time.js';
import type { Database } from '../db/database.js';
import { Pace } from '../collector/pace.js';
import { readZeroTotals } from '../collector/promote.js';
import { Run } from '../collector/run.js';
import { errorFields, type Logger } from './logger.js';
import { runAndRecord, type JobResult } from './run-job.js';

/** A rollup that folded this many changes was working off a backlog, and more has come in meanwhile. */
const BACKLOG = 50_000;

/** Runs the jobs as they fall due, one at a time. A job that falls due while it waits or runs, runs once more. */
export class Scheduler {
  private readonly due = new Set<Job>();
  private readonly pace = new Pace();
  private working: Promise<void> | undefined;
  private term: AbortSignal | undefined;
  private isFollowUp = false;

  constructor(
    private readonly db: Database,
    private readonly schedules: ReadonlyMap<Job, string | undefined>,
    private readonly engineId: string,
    private readonly logger: Logger,
  ) {}

  /** Runs `rollup` and the jobs that go with it now, and all on their schedules, until `term` aborts. */
  start(term: AbortSignal): void {
    // A stop may come while the lease is being taken, and its event does not fire again.
    if (term.aborted) return;
    this.term = term;
    // node-cron would write to the console. A tick that it missed is made up for by the next.
    const ignore = () => undefined;
    const logger = { info: ignore, warn: ignore, error: ignore, debug: ignore };
    for (const [job, cron] of this.schedules) {
      if (cron === undefined) continue;
      const task = onSchedule(cron, () => this.request(job), { timezone: 'UTC', logger });
      task.on('execution:missed', () => this.request(job));
      term.addEventListener('abort', () => void task.destroy());
    }
    this.request(rollup);
  }

  /** Resolves when no job is running. */
  async idle(): Promise<void> {
    await this.working;
  }

  private request(job: Job): void {
    this.due.add(job);
    if (job === rollup) for (const [other, cron] of this.schedules) if (!cron) this.due.add(other);
    this.working ??= this.workOff();
  }

  private async workOff(): Promise<void> {
    // Lets the other jobs of this tick come in, so that all run in their order.
    await sleep(5);
    while (this.due.size > 0 && !this.term?.aborted) {
      for (const job of this.schedules.keys()) {
        if (!this.term?.aborted && this.due.delete(job)) await this.runJob(job);
      }
    }
    this.working = undefined;
  }

  private async runJob(job: Job): Promise<void> {
    if (job === rollup && !this.schedules.get(purge)) this.due.add(purge);
    try {
      const result = await runAndRecord(
        job,
        new Run(this.db, { signal: this.term, pace: this.pace }),
        this.engineId,
      );
      const { figures, ...run } = result;
      const didSomething = Object.values(figures).some(Boolean);
      this.logger[didSomething ? 'info' : 'debug']({ ...run, ...figures }, `${job.name} ran`);
      if (job === rollup) await this.followUp(result);
    } catch (error) {
      this.logger.error({ job: job.name, ...errorFields(error) }, `${job.name} failed`);
    }
  }

  /** A total that this rollup brought to zero needs one more swap. That, or a backlog, does not wait for a tick. */
  private async followUp({ figures }: JobResult): Promise<void> {
    const hasZeroTotals = async () =>
      (await this.db.read((tx) => readZeroTotals(tx, undefined, 1))).length > 0;
    this.isFollowUp = Number(figures.folded) >= BACKLOG || (!this.isFollowUp && (await hasZeroTotals()));
    if (this.isFollowUp) this.due.add(rollup);
  }
}
