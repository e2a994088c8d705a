import type { Job } from '../../jobs/job.js';
import { sleep } from '../core/time.js';

/** Runs jobs one at a time, in a fixed order. One that falls due while it waits or runs, runs once more. */
export class Lane {
  private readonly due = new Set<Job>();
  private working: Promise<void> | undefined;

  constructor(
    private readonly order: readonly Job[],
    private readonly runJob: (job: Job) => Promise<void>,
  ) {}

  request(job: Job): void {
    this.due.add(job);
    this.working ??= this.workOff();
  }

  /** Resolves when no job is running. */
  async idle(): Promise<void> {
    await this.working;
  }

  private async workOff(): Promise<void> {
    // Lets the other jobs of this tick come in, so that all run in their order.
    await sleep(5);
    while (this.due.size > 0) {
      for (const job of this.order) if (this.due.delete(job)) await this.runJob(job);
    }
    this.working = undefined;
  }
}
