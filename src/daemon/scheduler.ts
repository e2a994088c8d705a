import type { Job, JobSettings } from '../../jobs/job.js';
import { purge } from '../../jobs/purge.js';
import { rollup } from '../../jobs/rollup.js';
import type { Pacing } from '../batch/pacing.js';
import { Run } from '../batch/run.js';
import libraries from '../core/libraries.cjs';
import { SECOND, sleep } from '../core/time.js';
import type { Database } from '../db/database.js';
import { readZeroTotals } from '../store/ledger/totals.js';
import { Heartbeat } from './heartbeat.js';
import { Lane } from './lane.js';
import { errorFields, type Logger } from './logger.js';
import { runAndRecord, type JobResult } from './run-job.js';

/** A rollup that folded this many changes was working off a backlog, and more has come in meanwhile. */
const BACKLOG = 50_000;

export interface SchedulerOptions extends JobSettings {
  readonly pacing: Pacing;
  readonly schedules: ReadonlyMap<Job, string | undefined>;
  readonly engineId: string;
  readonly logger: Logger;
  /** Called after each run, with its result unless it failed. */
  readonly onRun: (job: string, result: JobResult | undefined) => void;
}

/** Runs the jobs as they fall due. Those that scan the store have a lane of their own, so collecting goes on. */
export class Scheduler {
  private readonly collecting: Lane;
  private readonly scanning: Lane;
  private readonly heartbeat: Heartbeat;
  private readonly overlapping = new Set<Promise<void>>();
  private term = AbortSignal.abort();
  private isFollowUp = false;
  private pausing: Promise<void> | undefined;
  /** Jobs that a pause cut short, or that fell due during it. */
  private readonly putOff = new Set<Job>();

  constructor(
    private readonly db: Database,
    private readonly options: SchedulerOptions,
  ) {
    const lane = () => new Lane([...options.schedules.keys()], (job) => this.runJob(job));
    [this.collecting, this.scanning] = [lane(), lane()];
    this.heartbeat = new Heartbeat(db);
  }

  /** Runs `rollup` and the jobs that go with it now, and all on their schedules, until `term` aborts. */
  start(term: AbortSignal): void {
    // A stop may come while the lease is being taken, and its event does not fire again.
    if (term.aborted) return;
    this.term = term;
    // node-cron would write to the console. A tick that it missed is made up for by the next.
    const ignore = () => undefined;
    const logger = { info: ignore, warn: ignore, error: ignore, debug: ignore };
    for (const [job, cron] of this.options.schedules) {
      if (cron === undefined) continue;
      const task = libraries.cron().schedule(cron, () => this.request(job), { timezone: 'UTC', logger });
      task.on('execution:missed', () => this.request(job));
      term.addEventListener('abort', () => void task.destroy());
      if (job === rollup)
        this.heartbeat.untilSecondTick = () => Number(task.getNextRuns(2)[1] ?? Date.now()) - Date.now();
      if (job === purge)
        this.heartbeat.untilPurge = () => Number(task.getNextRuns(1)[0] ?? Date.now()) - Date.now();
      if (job.runsAtStart) this.request(job);
    }
  }

  /** Resolves when no job is running. */
  async idle(): Promise<void> {
    await Promise.all([this.collecting.idle(), this.scanning.idle(), ...this.overlapping, this.pausing]);
  }

  private request(job: Job): void {
    this.enqueue(job);
    if (job === rollup) for (const [other, cron] of this.options.schedules) if (!cron) this.request(other);
  }

  private enqueue(job: Job): void {
    if (!job.overlaps) {
      (job.scans ? this.scanning : this.collecting).request(job);
      return;
    }
    const running: Promise<void> = this.runJob(job).finally(() => this.overlapping.delete(running));
    this.overlapping.add(running);
  }

  private async runJob(job: Job): Promise<void> {
    if (this.term.aborted) return;
    if (this.pausing && !job.neverPauses) return void this.putOff.add(job);
    const { schedules, engineId, logger, onRun, pacing } = this.options;
    const isPass = job === rollup || job === purge;
    if (job === rollup && !schedules.get(purge)) this.request(purge);
    const onBatch = job.scans || job.overlaps ? undefined : () => this.heartbeat.progressed();
    try {
      const result = await runAndRecord(
        job,
        new Run(this.db, { ...(!job.neverPauses && pacing), signal: this.term, onBatch }),
        engineId,
        this.options,
      );
      const { figures, ...run } = result;
      const level = figures.findings ? 'error' : Object.values(figures).some(Boolean) ? 'info' : 'debug';
      logger[level]({ ...run, ...figures }, `${job.name} ran`);
      onRun(job.name, result);
      if (figures.stoppedBy === 'paused') {
        this.putOff.add(job);
        this.pausing ??= this.sitOutPause(String(figures.reason));
        return;
      }
      if (isPass) await this.heartbeat.succeeded(job);
      if (job === rollup) await this.followUp(result);
    } catch (error) {
      logger.error({ job: job.name, ...errorFields(error) }, `${job.name} failed`);
      onRun(job.name, undefined);
      if (isPass) this.heartbeat.failed(job);
    }
  }

  private async sitOutPause(firstReason: string): Promise<void> {
    const { logger, pacing } = this.options;
    logger.warn({ reason: firstReason }, 'paused');
    for (let reason: string | undefined = firstReason; reason !== undefined && !this.term.aborted;) {
      await this.heartbeat.pause(reason);
      await sleep(SECOND / 2, this.term);
      // If the database has failed, the jobs are the ones to say so.
      reason = (await pacing.throttle.pause().catch(() => undefined))?.reason;
    }
    this.pausing = undefined;
    if (!this.term.aborted) logger.info({}, 'resumed');
    await this.heartbeat.pause(undefined);
    for (const job of this.putOff) this.enqueue(job);
    this.putOff.clear();
  }

  /** A total that this rollup brought to zero needs one more swap. That, or a backlog, does not wait for a tick. */
  private async followUp({ figures }: JobResult): Promise<void> {
    const hasZeroTotals = async () =>
      (await this.db.read((tx) => readZeroTotals(tx, undefined, 1))).length > 0;
    this.isFollowUp = Number(figures.folded) >= BACKLOG || (!this.isFollowUp && (await hasZeroTotals()));
    if (this.isFollowUp) this.collecting.request(rollup);
  }
}
