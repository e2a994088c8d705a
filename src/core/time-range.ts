import { formatTime, localZone, parseTime } from './dates.js';
import { SpoolgcError } from './errors.js';
import { LOWEST_ID, type Id } from './ids.js';

// An id begins with the millisecond of its publisher's clock, so a range of times is a range of keys.

/** From `since`, up to but without `until`, in milliseconds since 1970. An undefined end is open. */
export interface TimeRange {
  readonly since: number | undefined;
  readonly until: number | undefined;
}

const TIME_DIGITS = 12;
const LAST_TIME = 16 ** TIME_DIGITS - 1;

export function parseTimeRange(given: { since?: unknown; until?: unknown }, now: number): TimeRange {
  const [since, until] = (['since', 'until'] as const).map((end) =>
    given[end] === undefined ? undefined : parseTime(given[end], end, now),
  );
  if (since !== undefined && until !== undefined && since >= until) {
    throw new SpoolgcError(
      'INVALID_ARGUMENT',
      `since (${formatTime(since)}) must be before until (${formatTime(until)}).`,
      'An age counts back from now, and a date without a time is the start of that day.',
    );
  }
  return { since, until };
}

export function timeOfId(id: Id): number {
  return parseInt(id.slice(0, TIME_DIGITS), 16);
}

/** Above every id that was made before `ms`, and below all the others. */
function idBefore(ms: number): Id {
  if (ms <= 0) return LOWEST_ID;
  const time = Math.min(ms - 1, LAST_TIME).toString(16);
  return time.padStart(TIME_DIGITS, '0').padEnd(LOWEST_ID.length, 'f');
}

/** The ids of the range: those above `after`, up to and with `last`. */
export function idsOfRange({ since, until }: TimeRange): { after: Id | undefined; last: Id | undefined } {
  return {
    after: since === undefined ? undefined : idBefore(since),
    last: until === undefined ? undefined : idBefore(until),
  };
}

/** "from 2026-12-30 00:00:00 +01:00 until ... (Europe/Berlin)", or undefined if both ends are open. */
export function formatTimeRange({ since, until }: TimeRange): string | undefined {
  const ends = [
    ...(since === undefined ? [] : [`${until === undefined ? 'since' : 'from'} ${formatTime(since)}`]),
    ...(until === undefined ? [] : [`${since === undefined ? 'before' : 'until'} ${formatTime(until)}`]),
  ];
  if (ends.length === 0) return undefined;
  return ends.join(' ') + (localZone() === 'UTC' ? '' : ` (${localZone()})`);
}
