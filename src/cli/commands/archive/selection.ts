import { parseTimeRange } from '../../../core/time-range.js';
import { parseFilter, refuseOptions, text, TIME_RANGE } from '../../options.js';

export const SELECTION = {
  id: text('Only the message with this id'),
  ...TIME_RANGE,
  filter: text('Only those whose properties match this JSON filter'),
};

const isoOf = (ms: number | undefined) => (ms === undefined ? undefined : new Date(ms).toISOString());

/** `options` has the times as they were read, so that a suggested command means the same whenever it is run. */
export function selectionOf(args: Record<keyof typeof SELECTION, string | undefined>) {
  if (args.id !== undefined) refuseOptions(args, ['since', 'until', 'filter'], 'beside --id');
  const range = parseTimeRange(args, Date.now());
  const filter = parseFilter(args.filter);
  return { range, options: { id: args.id, since: isoOf(range.since), until: isoOf(range.until), filter } };
}
