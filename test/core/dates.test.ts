import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { formatTime, parseTime } from '../../src/core/dates.js';
import { newId } from '../../src/core/ids.js';
import { formatTimeRange, idsOfRange, parseTimeRange, timeOfId } from '../../src/core/time-range.js';

beforeAll(() => void vi.stubEnv('TZ', 'Europe/Berlin'));
afterAll(() => void vi.unstubAllEnvs());

// Half an hour into the 31st in Berlin, and still the 30th in UTC.
const NOW = Date.parse('2026-12-30T23:30Z');

test.each([
  [new Date(5), '1970-01-01T00:00:00.005Z'],
  ['now', '2026-12-30T23:30Z'],
  ['2h', '2026-12-30T21:30Z'],
  ['1h 30m', '2026-12-30T22:00Z'],
  ['2 days ago', '2026-12-28T23:30Z'],
  ['today', '2026-12-30T23:00Z'],
  ['today UTC', '2026-12-30T00:00Z'],
  ['Yesterday', '2026-12-29T23:00Z'],
  ['yesterday 14:00', '2026-12-30T13:00Z'],
  ['yesterday at 2pm', '2026-12-30T13:00Z'],
  ['tomorrow 12:15 am', '2026-12-31T23:15Z'],
  ['00:10', '2026-12-30T23:10Z'],
  ['2026-12-30', '2026-12-29T23:00Z'],
  ['2026-07-01 14:05', '2026-07-01T12:05Z'],
  ['2026-12-30T14:05:06.789123Z', '2026-12-30T14:05:06.789Z'],
  ['2026-12-30T14:05-0530', '2026-12-30T19:35Z'],
  ['2026-12-30 14:05:06+02', '2026-12-30T12:05:06Z'],
  ['2026-10-25 02:30 +01:00', '2026-10-25T01:30Z'],
  ['30 Dec 2026', '2026-12-29T23:00Z'],
  ['December 30th, 2026, 14:05 UTC', '2026-12-30T14:05Z'],
])('%s is read as %s', (value, expected) => {
  expect(parseTime(value, 'since', NOW)).toBe(Date.parse(expected));
});

test.each([
  ['01/02/2026', /^since "01\/02\/2026" is ambiguous, since some countries write the day first/],
  ['1.2.26 14:00', /is ambiguous/],
  ['30 Dec', /has no year/],
  ['2026-02-30', /not in the calendar/],
  ['2026-13-01', /not in the calendar/],
  ['0026-01-01', /before 1970/],
  ['today 24:30', /not on the clock/],
  ['13pm', /not on the clock/],
  ['2026-12-30 14:05 CST', /ends in "CST"/],
  ['2026-03-29 02:30', /does not exist in Europe\/Berlin/],
  ['2026-10-25 02:30', /ambiguous in Europe\/Berlin/],
  ['1798675200', /bare number/],
  ['2M', /duration with a unit/],
  ['last week', /not a date or an age/],
  [7_200_000, /must be a Date, or text/],
  ['', /must be a Date, or text/],
  [new Date(NaN), /invalid Date/],
])('%s is refused with its cause', (value, cause) => {
  expect(() => parseTime(value, 'since', NOW)).toThrow(cause);
});

test('a range is printed with its zone, in a form that can be typed again', () => {
  expect(formatTimeRange(parseTimeRange({ since: 'yesterday', until: '1h' }, NOW))).toBe(
    'from 2026-12-30 00:00:00 +01:00 until 2026-12-30 23:30:00 +01:00 (Europe/Berlin)',
  );
  expect(parseTime(formatTime(NOW), 'since', 0)).toBe(NOW);
  expect(() => parseTimeRange({ since: '1h', until: '2h' }, NOW)).toThrow(/must be before until/);
});

test('a range has the ids of its first millisecond, and not those of its end', () => {
  const id = newId();
  const has = (since, until) => {
    const { after = '', last = 'g' } = idsOfRange({ since, until });
    return id > after && id <= last;
  };
  const at = timeOfId(id);
  expect([has(at, at + 1), has(-1, 8e15), has(at + 1, undefined), has(undefined, at)]).toEqual([
    true,
    true,
    false,
    false,
  ]);
});
