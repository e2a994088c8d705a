import { checkCount, optional, withoutEffect } from '../core/arguments.js';
import { parseDuration, type Duration } from '../core/units.js';
import type { Database } from '../db/database.js';
import { BatchSize } from './batch-size.js';
import { Throttle, type ThrottleOptions } from './throttle.js';

/** How gently to collect. A manual purge and the daemon both take these. */
export interface PacingOptions extends ThrottleOptions {
  /** The most messages deleted in a second. */
  rate?: number;
  /** How long one transaction should take. 250 ms by default. */
  batchTime?: Duration;
}

export const PACING_FIELDS = ['rate', 'batchTime', 'replicas', 'maxLag'] as const;

export interface Pacing {
  readonly rate: number | undefined;
  readonly batchSize: BatchSize;
  /** Whoever asked for the pacing must close it. */
  readonly throttle: Throttle;
}

export function pacingOf(db: Database, options: PacingOptions): Pacing {
  if (options.maxLag !== undefined && !options.replicas?.length)
    throw withoutEffect('maxLag', 'without replicas');
  return {
    rate: optional(options.rate, 'rate', checkCount),
    batchSize: new BatchSize(optional(options.batchTime, 'batchTime', parseDuration)),
    throttle: new Throttle(db, options),
  };
}
