import { optional } from '../core/arguments.js';
import { parseDuration } from '../core/units.js';
import type { PacingOptions } from '../index.js';
import { usageError } from './errors.js';
import { repeatable, text, wholeNumber } from './options.js';

export const PACING_OPTIONS = {
  replica: repeatable('Pause while the replica at this address lags or has stopped'),
  'max-lag': text('How far a replica may lag (default: 10s)'),
  rate: text('Throttle: delete at most this many messages a second'),
  'batch-time': text('How long one transaction should take (default: 250ms)'),
};

export function pacingFrom(
  args: { replica?: string[] | undefined } & Partial<Record<'max-lag' | 'rate' | 'batch-time', string>>,
): PacingOptions {
  if (args['max-lag'] !== undefined && args.replica === undefined)
    throw usageError('--max-lag needs --replica.');
  return {
    replicas: args.replica,
    maxLag: optional(args['max-lag'], '--max-lag', parseDuration),
    rate: wholeNumber(args.rate?.replace(/\/s$/, ''), '--rate'),
    batchTime: optional(args['batch-time'], '--batch-time', parseDuration),
  };
}
