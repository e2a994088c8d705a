const SIZE_UNITS = ['B', 'kB', 'MB', 'GB', 'TB', 'PB'];
const DURATION_UNITS = [
  ['day', 86_400],
  ['hour', 3_600],
  ['minute', 60],
];

/** A figure that is not known is a question mark, never a zero. */
export const count = (value) => value?.toLocaleString('en-US') ?? '?';

export const counted = (value, noun, plural = `${noun}s`) => `${count(value)} ${value === 1 ? noun : plural}`;

export const deliveries = (value) => counted(value, 'delivery', 'deliveries');

export const short = (value) => value.toLocaleString('en-US', { maximumSignificantDigits: 3 });

export function size(bytes) {
  if (bytes === undefined) return '?';
  // Rounded first, since 999,999 bytes round up into the next unit.
  const rounded = Number(bytes.toPrecision(3));
  const power = Math.min(SIZE_UNITS.length - 1, Math.floor(Math.log10(Math.max(1, rounded)) / 3));
  return `${short(rounded / 1000 ** power)} ${SIZE_UNITS[power]}`;
}

export const amount = ({ messages, bytes }) => `${counted(messages, 'message')} (${size(bytes)})`;

export function duration(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const [unit, worth] = DURATION_UNITS.find(([, length]) => seconds >= 2 * length) ?? [];
  return unit ? `${Math.floor(seconds / worth)} ${unit}s` : `${seconds} s`;
}

/** A setting exactly, as it can be typed: "1h30m". */
export function exactDuration(ms) {
  let rest = ms;
  const terms = Object.entries({ d: 86_400_000, h: 3_600_000, m: 60_000, s: 1_000, ms: 1 }).map(
    ([unit, worth]) => {
      const whole = Math.floor(rest / worth);
      rest -= whole * worth;
      return whole > 0 ? `${whole}${unit}` : '';
    },
  );
  return terms.join('') || '0s';
}

/** By the database's clock, which gave both times. */
export const age = (report, time) => duration(Date.parse(report.time) - Date.parse(time));

export const moment = (time) => `${new Date(time).toISOString().slice(0, 19).replace('T', ' ')} UTC`;

export const capital = (text) => text[0].toUpperCase() + text.slice(1);

/** "a, b", for a setting that is one value or a list. */
export const listed = (value) => value && [value].flat().join(', ');
