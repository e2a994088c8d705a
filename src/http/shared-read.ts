import { SpoolgcError } from '../core/errors.js';
import { settlesWithin } from '../core/time.js';
import { formatDuration } from '../core/units.js';

/**
 * A read that any number of requests share, and that runs one at a time. Its outcome is kept for `keepFor`
 * milliseconds. That of a slow read is kept up to five times as long, so that it leaves the database time
 * for other work.
 */
export class SharedRead<T> {
  /** Of the last read that has ended. */
  outcome: { at: number; value?: T; error?: unknown } | undefined;
  private latest: { reading: Promise<T>; endsInTime: Promise<boolean> } | undefined;
  /** Infinity while a read is running. */
  private staleAt = 0;

  constructor(
    private readonly read: () => Promise<T>,
    private readonly keepFor: number,
    private readonly patience: number,
  ) {}

  /** Each caller waits `patience` for the result, and no longer. */
  async get(): Promise<T> {
    return answeredWithin(this.current().reading, this.patience);
  }

  /** Whether `outcome` is current. Patience counts from the read's start, so one that hangs is waited for only once. */
  async refresh(): Promise<boolean> {
    return (await this.current().endsInTime) || this.staleAt !== Infinity;
  }

  private current() {
    const start = performance.now();
    if (this.latest && start < this.staleAt) return this.latest;
    const reading = this.read();
    this.staleAt = Infinity;
    const keep = (result: { value: T } | { error: unknown }) => {
      const at = performance.now();
      this.outcome = { at, ...result };
      this.staleAt = at + Math.max(this.keepFor, 5 * Math.min(this.keepFor, at - start));
    };
    const ended = reading.then(
      (value) => keep({ value }),
      (error: unknown) => keep({ error }),
    );
    return (this.latest = { reading, endsInTime: settlesWithin(ended, this.patience) });
  }
}

/** The read goes on after `patience`, since a statement cannot be taken back. */
export async function answeredWithin<T>(reading: Promise<T>, patience: number): Promise<T> {
  if (await settlesWithin(reading, patience)) return reading;
  throw new SpoolgcError(
    'UNREACHABLE',
    `The database has not answered in ${formatDuration(patience)}.`,
    'The daemon is running. Check the database, its locks and the network between the two.',
  );
}
