const SIZE_UNITS = ['B', 'kB', 'MB', 'GB', 'TB', 'PB'];
const DURATION_UNITS = [
  ['day', 86_400],
  ['hour', 3_600],
  ['minute', 60],
];

/** A figure that is not known is a question mark, never a zero. */
export const count = (value) => value?.toLocaleString('en-US') ?? '?';

export const short = (value) => value.toLocaleString('en-US', { maximumSignificantDigits: 3 });

export function size(bytes) {
  if (bytes === undefined) return '?';
  const power = Math.min(SIZE_UNITS.length - 1, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${short(bytes / 1000 ** power)} ${SIZE_UNITS[power]}`;
}

export function duration(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const [unit, worth] = DURATION_UNITS.find(([, length]) => seconds >= 2 * length) ?? [];
  return unit ? `${Math.floor(seconds / worth)} ${unit}s` : `${seconds} s`;
}

/** By the database's clock, which gave both times. */
export const age = (report, time) => duration(Date.parse(report.time) - Date.parse(time));
