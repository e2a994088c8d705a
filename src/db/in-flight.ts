import { settlesWithin } from '../core/time.js';
import { CLOSE_GRACE } from './database.js';
import { storeClosed } from './failures.js';

/** The operations that are running, so that closing can wait for them. */
export class InFlight {
  private running = 0;
  private readonly waiting: (() => void)[] = [];
  private state: 'open' | 'closing' | 'cut off' = 'open';

  /** `leave` must follow, even if this fails. */
  enter(): void {
    this.running++;
    if (this.state !== 'open') throw storeClosed();
  }

  leave(): void {
    if (--this.running === 0) for (const resolve of this.waiting) resolve();
  }

  async track<T>(start: () => Promise<T>): Promise<T> {
    try {
      this.enter();
      return await start();
    } finally {
      this.leave();
    }
  }

  refuseIfCutOff(): void {
    if (this.state === 'cut off') throw storeClosed();
  }

  /** Refuses new operations, and waits a short while for the others. */
  async close(): Promise<void> {
    if (this.state === 'open') this.state = 'closing';
    if (this.running > 0)
      await settlesWithin(new Promise<void>((resolve) => this.waiting.push(resolve)), CLOSE_GRACE);
    this.state = 'cut off';
  }
}
