import { settlesWithin } from '../core/time.js';
import { CLOSE_GRACE } from './database.js';
import { storeClosed } from './failures.js';

/** The operations running on a database, so that closing it can wait for them. */
export class InFlight {
  private readonly running = new Set<Promise<unknown>>();
  private state: 'open' | 'closing' | 'cut off' = 'open';

  async track<T>(start: () => Promise<T>): Promise<T> {
    if (this.state !== 'open') throw storeClosed();
    const operation = start();
    this.running.add(operation);
    try {
      return await operation;
    } finally {
      this.running.delete(operation);
    }
  }

  refuseIfCutOff(): void {
    if (this.state === 'cut off') throw storeClosed();
  }

  /** Refuses new operations, and waits a short while for the others. */
  async close(): Promise<void> {
    this.state = 'closing';
    await settlesWithin(Promise.allSettled(this.running), CLOSE_GRACE);
    this.state = 'cut off';
  }
}
