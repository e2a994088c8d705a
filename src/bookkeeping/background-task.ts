import { SECOND } from '../core/time.js';

const LONGEST_WAIT = 4 * SECOND;

/**
 * Work that is done a moment after a commit which this process cannot see. So it looks again, at longer and longer
 * intervals, until it has found nothing for a while. It never keeps the process alive, and never runs twice at once.
 */
export class BackgroundTask {
  private timer: NodeJS.Timeout | undefined;
  private wait = Infinity;
  private running: Promise<unknown> = Promise.resolve();
  private next: Promise<boolean> | undefined;
  private isCancelled = false;

  /** `task` says whether it found anything to do. */
  constructor(
    private readonly delay: number,
    private readonly task: () => Promise<boolean>,
    private readonly onRest?: () => void,
  ) {}

  expect(): void {
    if (this.wait !== this.delay) this.schedule(this.delay);
  }

  /** A run that begins after this call. Calls that come during one share the next. */
  run(): Promise<boolean> {
    if (this.next) return this.next;
    const next = this.running.then(() => {
      this.next = undefined;
      return this.task();
    });
    this.running = next.catch(() => undefined);
    return (this.next = next);
  }

  cancel(): void {
    this.isCancelled = true;
    clearTimeout(this.timer);
  }

  /** Runs once more, if anything is still expected. */
  async finish(): Promise<void> {
    this.cancel();
    if (this.timer) await this.run();
  }

  private schedule(wait: number): void {
    if (this.isCancelled) return;
    clearTimeout(this.timer);
    this.wait = wait;
    this.timer = setTimeout(() => void this.look(wait), wait).unref();
  }

  private async look(waited: number): Promise<void> {
    this.wait = Infinity;
    // Whoever needs the result meets the failure too, and can report it.
    const found = await this.run().catch(() => false);
    if (this.wait < Infinity) return;
    if (found) this.schedule(this.delay);
    else if (waited > 0 && waited < LONGEST_WAIT) this.schedule(2 * waited);
    else {
      this.timer = undefined;
      this.onRest?.();
    }
  }
}
