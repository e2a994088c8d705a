import { invalid, optional } from '../core/arguments.js';
import { SECOND } from '../core/time.js';
import { parseDuration, type Duration } from '../core/units.js';
import type { Database } from '../db/database.js';
import type { LagWatch, Pause } from '../db/maintenance.js';

export interface ThrottleOptions {
  /** Addresses of replicas. Collecting pauses while one lags or has stopped replicating. */
  replicas?: string[];
  /** How far a replica may lag. 10 s by default. */
  maxLag?: Duration;
}

const LOOK_EVERY = 250;

/** For a daemon that is about to start. A replica that is only down or behind is no reason not to. */
export async function checkReplicas(db: Database, options: ThrottleOptions): Promise<void> {
  if (!options.replicas?.length) return;
  const throttle = new Throttle(db, options);
  await throttle.pause().finally(() => throttle.close());
}

/** Makes the collector wait for what its writes could overwhelm: replicas, and a cluster's slowest node. */
export class Throttle {
  private readonly watch: LagWatch;
  private latest: Promise<Pause | undefined> | undefined;
  private staleAt = 0;

  constructor(db: Database, { replicas = [], maxLag }: ThrottleOptions) {
    if (!Array.isArray(replicas) || replicas.some((address) => typeof address !== 'string')) {
      throw invalid('replicas', replicas, 'an array of addresses');
    }
    this.watch = db.maintenance.watchLag(replicas, optional(maxLag, 'maxLag', parseDuration) ?? 10 * SECOND);
  }

  /** Cheap to call before every batch. Rejects if a replica turns out to be none. */
  async pause(): Promise<Pause | undefined> {
    if (performance.now() >= this.staleAt) {
      this.staleAt = Infinity;
      this.latest = this.look().finally(() => (this.staleAt = performance.now() + LOOK_EVERY));
    }
    return this.latest;
  }

  async close(): Promise<void> {
    await this.watch.close();
  }

  private async look(): Promise<Pause | undefined> {
    const pauses = await Promise.all(this.watch.look());
    return pauses.find((pause) => pause?.isPassing === false) ?? pauses.find(Boolean);
  }
}
