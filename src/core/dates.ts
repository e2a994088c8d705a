import { types } from 'node:util';
import { invalid } from './arguments.js';
import { quoted, SpoolgcError } from './errors.js';
import { HOUR, MINUTE } from './time.js';
import { parseDuration } from './units.js';

// Date.parse and the libraries for loose dates all guess, and a wrong guess here replays the wrong day.

/** A Date, an age such as `'2h'`, or a date such as `'2026-12-30 14:05'` or `'yesterday'`. Without a zone it is local. */
export type Time = Date | string;

const EXAMPLES =
  'Write it as 2h, yesterday, "yesterday 14:00", 2026-12-30, "30 Dec 2026 14:05" or 2026-12-30T14:05Z.';

const MONTHS = 'january february march april may june july august september october november december'.split(
  ' ',
);
const DAYS_FROM_TODAY = new Map([
  ['yesterday', -1],
  ['today', 0],
  ['', 0],
  ['tomorrow', 1],
]);

const AGE = /^((?:[\d.]+ ?[a-z]+ ?)+?)(?: ago)?$/i;
const CLOCK =
  /(?:^|,? at |,? |(?<=\d)t)(?<hour>\d\d?)(?=:| ?[ap]m)(?::(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)?)? ?(?<half>[ap]m)? ?(?<zone>[a-z+-].*)?$/;
const OFFSET = /^(?:z|utc|gmt|(?:utc|gmt)?(?<sign>[+-])(?<hours>[01]\d)(?::?(?<minutes>[0-5]\d))?)$/;
const DATES = [
  /^(?<year>\d{4})[-/](?<month>\d\d?)[-/](?<day>\d\d?)$/,
  /^(?<day>\d\d?)(?:st|nd|rd|th|\.)?[ -](?<month>[a-z]{3,})\.?(?:,?[ -](?<year>\d{4}))?$/,
  /^(?<month>[a-z]{3,})\.? (?<day>\d\d?)(?:st|nd|rd|th)?(?:,? (?<year>\d{4}))?$/,
];

type Day = readonly [year: number, monthFromZero: number, day: number];
type Refuse = (problem: string, hint?: string) => SpoolgcError;

/** What a clock in this process's zone shows at `ms`, as if that were UTC. */
function onLocalClock(ms: number): number {
  return ms - Math.round(new Date(ms).getTimezoneOffset() * MINUTE);
}

/** `offset` is in minutes east of UTC. Undefined is this process's zone. */
function readDay(text: string, now: number, offset: number | undefined, refuse: Refuse): Day {
  const days = DAYS_FROM_TODAY.get(text);
  if (days !== undefined) {
    const today = new Date(offset === undefined ? onLocalClock(now) : now + offset * MINUTE);
    return [today.getUTCFullYear(), today.getUTCMonth(), today.getUTCDate() + days];
  }
  if (/^\d\d?[-/.]\d\d?([-/.](\d\d|\d{4})?)?$/.test(text)) {
    throw refuse(
      'is ambiguous, since some countries write the day first and others the month',
      'Put the year first, as in 2026-12-30, or name the month, as in "30 Dec 2026".',
    );
  }
  const { year, month = '', day } = DATES.map((form) => form.exec(text)?.groups).find(Boolean) ?? {};
  const index = /^\d/.test(month) ? Number(month) - 1 : MONTHS.findIndex((name) => name.startsWith(month));
  if (day === undefined || (index < 0 && !/^\d/.test(month))) throw refuse('is not a date or an age');
  if (year === undefined) throw refuse('has no year', 'Add it, as in "30 Dec 2026".');
  if (Number(year) < 1970) throw refuse('is before 1970');
  if (new Date(Date.UTC(Number(year), index, Number(day))).getUTCMonth() !== index)
    throw refuse('names a day that is not in the calendar', 'Check the month and the day.');
  return [Number(year), index, Number(day)];
}

function readOffset(zone: string, refuse: Refuse): number {
  const match = OFFSET.exec(zone);
  if (!match) {
    throw refuse(
      `ends in ${quoted(zone.toUpperCase())}, which is not UTC or an offset from it`,
      'Write the zone as Z, UTC or +01:00. A name such as CST stands for several zones.',
    );
  }
  const { sign, hours = 0, minutes = 0 } = match.groups ?? {};
  return (sign === '-' ? -1 : 1) * (60 * Number(hours) + Number(minutes));
}

function readDate(text: string, now: number, refuse: Refuse): number {
  const clock = CLOCK.exec(text);
  const inUtc = clock ? undefined : / (utc|gmt|z)$/.exec(text);
  const { hour = 0, minute = 0, second = 0, fraction = '', half, zone = inUtc?.[1] } = clock?.groups ?? {};
  const offset = zone === undefined ? undefined : readOffset(zone, refuse);
  const day = readDay(text.slice(0, (clock ?? inUtc)?.index), now, offset, refuse);
  if (Number(hour) > (half ? 12 : 23) || Number(minute) > 59 || Number(second) > 59)
    throw refuse('names a time that is not on the clock', 'A day runs from 00:00 to 23:59:59.');
  const hours = half ? (Number(hour) % 12) + (half === 'pm' ? 12 : 0) : Number(hour);
  const time = [hours, Number(minute), Number(second), Number(fraction.padEnd(3, '0').slice(0, 3))] as const;

  const shown = Date.UTC(...day, ...time);
  if (offset !== undefined) return shown - offset * MINUTE;
  const local = new Date(...day, ...time).getTime();
  // A day has a beginning even where the clocks change at midnight.
  if (!clock) return local;
  const hint = 'Add the offset from UTC, as in "2026-10-25 02:30 +02:00".';
  if (onLocalClock(local) !== shown)
    throw refuse(`does not exist in ${localZone()}, where the clocks went forward then`, hint);
  if ([HOUR / 2, HOUR, 2 * HOUR].some((later) => onLocalClock(local + later) === shown))
    throw refuse(`is ambiguous in ${localZone()}, where the clocks went back and showed it twice`, hint);
  return local;
}

/** Milliseconds since 1970. An age counts back from `now`. `what` names the setting in an error. */
export function parseTime(value: unknown, what: string, now: number): number {
  if (types.isDate(value)) {
    if (!Number.isNaN(value.getTime())) return value.getTime();
    throw new SpoolgcError('INVALID_ARGUMENT', `${what} is an invalid Date.`, 'Check what it was made from.');
  }
  if (typeof value !== 'string' || value.length > 100 || value.trim() === '')
    throw invalid(what, value, 'a Date, or text with a date or an age', EXAMPLES);
  const refuse: Refuse = (problem, hint = EXAMPLES) =>
    new SpoolgcError('INVALID_ARGUMENT', `${what} ${quoted(value)} ${problem}.`, hint);
  const spaced = value.trim().replace(/\s+/g, ' ');
  const text = spaced.toLowerCase();
  if (text === 'now') return now;
  if (/^\d+$/.test(text)) throw refuse('is a bare number, which could be an age, a year or a timestamp');
  const namesDateOrHour = (text.match(/[a-z]+/g) ?? []).some(
    (word) => /^[ap]m$/.test(word) || (word.length > 2 && MONTHS.some((name) => name.startsWith(word))),
  );
  const age = namesDateOrHour ? undefined : AGE.exec(spaced)?.[1];
  return age === undefined ? readDate(text, now, refuse) : now - parseDuration(age, what, 0);
}

/** The zone of a time that names none, such as "Europe/Berlin". The variable TZ sets it. */
export function localZone(): string {
  // It is undefined where TZ is a rule and not a name.
  return Intl.DateTimeFormat().resolvedOptions().timeZone || 'the local zone';
}

/** In the local zone, as `parseTime` reads it back: "2026-12-30 14:05:00 +01:00". */
export function formatTime(ms: number): string {
  const shown = onLocalClock(ms);
  const offset = new Date(Math.abs(shown - ms)).toISOString().slice(11, 16);
  const clock = new Date(shown).toISOString().slice(0, -5).replace('T', ' ');
  return `${clock} ${shown === ms ? 'UTC' : (shown > ms ? '+' : '-') + offset}`;
}
