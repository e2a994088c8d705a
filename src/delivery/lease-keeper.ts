import type { Aborter } from './aborter.js';
import { leaseLost } from './acknowledge.js';
import type { Delivery } from './delivery.js';
import type { Source } from './source.js';

interface Kept {
  readonly aborter: Aborter;
  /** By this process's clock, from before the database was asked: so never later than the lease really began. */
  since: number;
}

/** Renews the leases of a worker's deliveries, and aborts the signal of any that is lost or runs out. */
export class LeaseKeeper {
  private readonly kept = new Map<Delivery, Kept>();
  private timer: NodeJS.Timeout | undefined;
  private period = Infinity;
  /** When the renewal that is under way was asked for. */
  private askedAt: number | undefined;

  constructor(
    private readonly source: Source,
    private readonly onError: (error: unknown) => void,
  ) {}

  keep(delivery: Delivery, aborter: Aborter, since: number): void {
    this.kept.set(delivery, { aborter, since });
    // Capped, since a timer cannot wait for weeks.
    const period = Math.min(delivery.lease.duration / 8, 5_000);
    // A subscription's lease can be shortened while its workers run.
    if (period >= this.period) return;
    clearInterval(this.timer);
    this.period = period;
    this.timer = setInterval(() => this.tick(), period);
  }

  forget(delivery: Delivery): void {
    this.kept.delete(delivery);
  }

  stop(): void {
    clearInterval(this.timer);
    this.period = Infinity;
    this.kept.clear();
  }

  private tick(): void {
    if (this.kept.size === 0) this.stop();
    const now = performance.now();
    const due: Delivery[] = [];
    for (const [delivery, { since }] of this.kept) {
      const [{ duration }, { askedAt = now }] = [delivery.lease, this];
      // A lease that ran out while this process was only busy can be taken back, so that renewal gets its own time.
      const wasAskedInTime = askedAt - since < duration;
      if (now - (wasAskedInTime ? since : askedAt) >= duration) this.lose(delivery);
      else if (now - since >= duration / 3) due.push(delivery);
    }
    if (due.length > 0 && this.askedAt === undefined) void this.renew(due, now);
  }

  private async renew(due: Delivery[], asked: number): Promise<void> {
    this.askedAt = asked;
    try {
      for (const delivery of await this.source.renew(due)) this.lose(delivery);
      for (const kept of due.map((delivery) => this.kept.get(delivery))) if (kept) kept.since = asked;
    } catch (error) {
      this.onError(error);
      for (const [delivery, { since }] of this.kept)
        if (asked - since >= delivery.lease.duration) this.lose(delivery);
    } finally {
      this.askedAt = undefined;
    }
  }

  private lose(delivery: Delivery): void {
    this.kept.get(delivery)?.aborter.abort(leaseLost([delivery.lease], 'The handler should stop.'));
    this.forget(delivery);
  }
}
