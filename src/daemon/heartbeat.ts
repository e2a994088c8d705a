import type { Job } from '../../jobs/job.js';
import { SECOND } from '../core/time.js';
import type { Database } from '../db/database.js';
import { HEARTBEAT } from '../store/status.js';

/** How late the second tick from now may be before the collector counts as stalled. */
const SLACK = 20 * SECOND;
const DURING_A_PASS = 5 * SECOND;

/** Tells reports and probes that collecting works: after each pass, and while a long one makes progress. */
export class Heartbeat {
  /** When the tick after next is due, in milliseconds from now. */
  untilSecondTick = () => 0;
  /** The same for the next purge, if that has a schedule of its own. */
  untilPurge: (() => number) | undefined;
  /** Why collecting is paused, if it is. */
  private paused: string | undefined;
  private readonly failing = new Set<Job>();
  private last = -Infinity;

  constructor(private readonly db: Database) {}

  progressed(): void {
    if (performance.now() - this.last >= DURING_A_PASS) void this.beat();
  }

  async succeeded(job: Job): Promise<void> {
    this.failing.delete(job);
    await this.beat();
  }

  async pause(reason: string | undefined): Promise<void> {
    const isNews = reason !== this.paused;
    this.paused = reason;
    if (isNews) await this.beat();
    else this.progressed();
  }

  failed(job: Job): void {
    this.failing.add(job);
  }

  private async beat(): Promise<void> {
    if (this.failing.size > 0) return;
    this.last = performance.now();
    const allowance = Math.round(this.untilSecondTick()) + SLACK;
    const value = { allowance, paused: this.paused, untilPurge: this.untilPurge?.() };
    // If it cannot be written, its absence says the right thing.
    await this.db
      .transaction((tx) => HEARTBEAT.write(tx, value), { patience: SECOND })
      .catch(() => undefined);
  }
}
