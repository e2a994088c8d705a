import { SECOND } from '../core/time.js';

const LONGEST_WAIT = 4 * SECOND;
/** A run is brought forward only after a rest that is this many times as long as the last one took. */
const REST_PER_RUN = 4;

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
  private isExpected = false;
  private last = { took: 0, endedAt: 0 };

  /** `delay` is given the milliseconds that the last run took. `task` says whether it found anything to do. */
  constructor(
    private readonly delay: (tookLast: number) => number,
    private readonly task: () => Promise<boolean>,
    private readonly onRest?: () => void,
  ) {}

  expect(): void {
    if (this.isExpected) return;
    this.isExpected = true;
    this.schedule(this.delay(this.last.took));
  }

  /** For when the commit has been seen. Under light traffic there is no company to wait for. */
  hurry(): void {
    const { took, endedAt } = this.last;
    if (this.isCancelled || performance.now() - endedAt < REST_PER_RUN * took) this.expect();
    else this.run().catch(() => undefined);
  }

  /** A run that begins after this call. Calls that come during one share the next. */
  run(): Promise<boolean> {
    if (this.next) return this.next;
    const next = this.running.then(() => {
      this.next = undefined;
      const start = performance.now();
      this.last.endedAt = Infinity;
      return this.task().finally(() => {
        this.last = { took: performance.now() - start, endedAt: performance.now() };
      });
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
    this.isExpected = false;
    // Whoever needs the result meets the failure too, and can report it.
    const found = await this.run().catch(() => false);
    if (this.wait < Infinity) return;
    if (found) this.expect();
    else if (waited > 0 && waited < LONGEST_WAIT) this.schedule(2 * waited);
    else {
      this.timer = undefined;
      this.onRest?.();
    }
  }
}
