import prettyBytes from 'pretty-bytes';
import { invalid } from './arguments.js';
import { GiB, KiB, MiB } from './limits.js';
import { DAY, HOUR, MINUTE, SECOND } from './time.js';

/** Text with units, such as `'72h'` or `'1h 30m'`, or a number of milliseconds. */
export type Duration = string | number;
/** Text with a unit, such as `'10 GB'` or `'512 MiB'`, or a number of bytes. */
export type Size = string | number;

type Units = readonly (readonly [spelling: RegExp, worth: number])[];

// A capital M could mean months, so minutes are the one unit whose case matters.
const DURATION_UNITS: Units = [
  [/^(ms|msecs?|milliseconds?)$/i, 1],
  [/^(s|secs?|seconds?)$/i, SECOND],
  [/^m$/, MINUTE],
  [/^(mins?|minutes?)$/i, MINUTE],
  [/^(h|hrs?|hours?)$/i, HOUR],
  [/^(d|days?)$/i, DAY],
  [/^(w|wks?|weeks?)$/i, 7 * DAY],
  [/^(y|yrs?|years?)$/i, 365.25 * DAY],
];

const SIZE_UNITS: Units = [
  [/^(b|bytes?)$/i, 1],
  [/^kb?$/i, 1e3],
  [/^mb?$/i, 1e6],
  [/^gb?$/i, 1e9],
  [/^tb?$/i, 1e12],
  [/^kib?$/i, KiB],
  [/^mib?$/i, MiB],
  [/^gib?$/i, GiB],
  [/^tib?$/i, 1024 * GiB],
];

const LONGEST_DURATION = 100 * 365.25 * DAY;

/** The amount that a number or a text with units stands for, or NaN. */
function measure(value: unknown, units: Units): number {
  if (typeof value === 'number') return value;
  if (typeof value !== 'string' || value.length > 100 || value.trim() === '') return NaN;
  let total = 0;
  const rest = value.replace(/(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)/gi, (_, amount: string, unit: string) => {
    total += Number(amount) * (units.find(([spelling]) => spelling.test(unit))?.[1] ?? NaN);
    return '';
  });
  return rest.trim() === '' ? total : NaN;
}

/** Milliseconds. `what` names the setting in an error. */
export function parseDuration(value: unknown, what: string, least = 1): number {
  const ms = Math.round(measure(value, DURATION_UNITS));
  if (Number.isNaN(ms)) {
    throw invalid(what, value, 'a duration with a unit', 'Write it as 500ms, 30s, 15m, 72h, 7d or 1h30m.');
  }
  if (ms < least || ms > LONGEST_DURATION) throw invalid(what, value, `from ${least}ms to 100 years`);
  return ms;
}

/** Bytes. `what` names the setting in an error. */
export function parseSize(value: unknown, what: string): number {
  const bytes = Math.round(measure(value, SIZE_UNITS));
  if (!Number.isSafeInteger(bytes) || bytes < 1) {
    throw invalid(what, value, 'a size with a unit, above zero', 'Write it as 500 kB, 10 GB or 1.5 GiB.');
  }
  return bytes;
}

export function formatSize(bytes: number): string {
  return prettyBytes(bytes);
}

export function formatCount(count: number): string {
  return count.toLocaleString('en-US');
}

/** "1 message", "1,204 messages". */
export function counted(count: number, noun: string, plural = `${noun}s`): string {
  return `${formatCount(count)} ${count === 1 ? noun : plural}`;
}

/** A duration rounded down to its largest unit: "3 days". */
export function formatDuration(ms: number): string {
  if (ms >= 2 * DAY) return counted(Math.floor(ms / DAY), 'day');
  if (ms >= 2 * HOUR) return counted(Math.floor(ms / HOUR), 'hour');
  if (ms >= 2 * MINUTE) return counted(Math.floor(ms / MINUTE), 'minute');
  if (ms >= SECOND) return counted(Math.floor(ms / SECOND), 'second');
  return `${Math.max(0, Math.round(ms))} ms`;
}

/** A duration exactly, as it can be typed: "3d", "1h30m". */
export function spellDuration(ms: number): string {
  let rest = ms;
  const terms = Object.entries({ d: DAY, h: HOUR, m: MINUTE, s: SECOND, ms: 1 }).map(([unit, worth]) => {
    const count = Math.floor(rest / worth);
    rest -= count * worth;
    return count > 0 ? `${count}${unit}` : '';
  });
  return terms.join('') || '0s';
}
