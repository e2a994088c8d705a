import fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { formatTime, parseTime } from '../../src/core/dates.js';
import { formatDuration, formatSize, parseDuration, parseSize, spellDuration } from '../../src/core/units.js';
import { LONG } from '../support/loaded-stores.js';
import { anyValue, attempt, expectToEnd, long, mistyped, runs, soupOf } from './support.js';

const NOW = Date.UTC(2026, 11, 30, 12);
const CENTURY = 100 * 365.25 * 86_400_000;
const NUMBERS = ['0', '1', '12', '30', '1.5', '.5', '1e9', '9'.repeat(30), ' '];
const isCount = (value) => value === undefined || (Number.isSafeInteger(value) && value > 0);

test('a duration or a size is a whole number above zero, or is refused clearly', LONG, () => {
  const text = soupOf([...NUMBERS, ...'ms s m M h d w y minutes b kB MiB GB t'.split(' ')]);
  fc.assert(
    fc.property(fc.oneof(text, text, anyValue), (value) =>
      [parseDuration, parseSize].every((parse) => isCount(attempt(() => parse(value, 'It')))),
    ),
    runs(1_000),
  );
});

test('a printed duration or size reads back', LONG, () => {
  fc.assert(
    fc.property(fc.integer({ min: 1, max: CENTURY }), (n) => {
      expect(parseDuration(spellDuration(n), 'It')).toBe(n);
      expect(Math.abs(parseSize(formatSize(n), 'It') / n - 1)).toBeLessThan(0.01);
      // It is rounded down, and has a comma from 1,000 days on.
      const rounded = parseDuration(formatDuration(n).replace(',', ''), 'It');
      expect(rounded <= n && rounded > n / 2).toBe(true);
    }),
    runs(300),
  );
});

test('a date is an instant that can be printed, or is refused clearly', LONG, () => {
  const words = 'now yesterday ago at am pm T Z UTC +01:00 Dec march 2026 9999 14:05 :59 th h d'.split(' ');
  const sound = fc.constantFrom(
    ...['1h 30m ago', 'yesterday at 2pm', '2026-12-30T14:05:59.123+01:00', 'Dec 30th, 2026 14:05 UTC'],
    ...['30 Dec 2026', '9999-12-31 23:59 -19:59', '1970-01-01 00:00 +19:00'],
  );
  fc.assert(
    fc.property(fc.oneof(soupOf([...NUMBERS, ...words]), mistyped(sound), anyValue), (value) => {
      const ms = attempt(() => parseTime(value, 'since', NOW));
      return ms === undefined || (Number.isSafeInteger(ms) && formatTime(ms) !== '');
    }),
    runs(1_500),
  );
});

test.each(['UTC', 'America/St_Johns', 'Australia/Lord_Howe'])(
  'a time printed in %s reads back',
  LONG,
  (zone) => {
    vi.stubEnv('TZ', zone);
    onTestFinished(() => void vi.unstubAllEnvs());
    fc.assert(
      fc.property(fc.integer({ min: 86_400, max: 2 ** 33 }), (seconds) => {
        const ms = seconds * 1_000;
        return [formatTime(ms), new Date(ms).toISOString()].every(
          (text) => parseTime(text, 'It', NOW) === ms,
        );
      }),
      runs(200),
    );
  },
);

test('long and repetitive text ends', () => {
  const texts = ['1', '1h', '1h ', '1 a', '.', ' '].flatMap((unit) => [
    long(unit),
    `${unit.repeat(99 / unit.length)}!`,
  ]);
  for (const parse of [parseDuration, parseSize, parseTime])
    expectToEnd((text) => parse(text, 'It', 1), texts);
});
