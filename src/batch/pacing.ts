import { checkCount, optional, withoutEffect } from '../core/arguments.js';
import { parseDuration, type Duration } from '../core/units.js';
import type { Database } from '../db/database.js';
import { Pace } from './batch-size.js';
import { Brakes, type BrakeOptions } from './throttle.js';

/** How gently to collect. A manual purge and the daemon both take these. */
export interface PacingOptions extends BrakeOptions {
  /** The most messages deleted in a second. */
  rate?: number;
  /** How long one transaction should take. 250 ms by default. */
  batchTime?: Duration;
}

export const PACING_FIELDS = ['rate', 'batchTime', 'replicas', 'maxLag'] as const;

export interface Pacing {
  readonly rate: number | undefined;
  readonly pace: Pace;
  /** They must be closed. */
  readonly brakes: Brakes;
}

export function pacingOf(db: Database, options: PacingOptions): Pacing {
  if (options.maxLag !== undefined && !options.replicas?.length)
    throw withoutEffect('maxLag', 'without replicas');
  return {
    rate: optional(options.rate, 'rate', checkCount),
    pace: new Pace(optional(options.batchTime, 'batchTime', parseDuration)),
    brakes: new Brakes(db, options),
  };
}
