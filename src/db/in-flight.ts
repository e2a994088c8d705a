import { settlesWithin } from '../core/time.js';
import { CLOSE_GRACE } from './database.js';
import { storeClosed } from './failures.js';

/** The operations that are running, so that closing can wait for them. */
export class InFlight {
  private running = 0;
  private readonly waiting: (() => void)[] = [];
  private state: 'open' | 'closing' | 'cut off' = 'open';

  async track<T>(start: () => Promise<T>): Promise<T> {
    if (this.state !== 'open') throw storeClosed();
    this.running++;
    try {
      return await start();
    } finally {
      if (--this.running === 0) for (const resolve of this.waiting) resolve();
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
