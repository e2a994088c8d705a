import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseAddress } from '../../src/engines/open.js';
import { LONG, sized } from '../support/loaded-stores.js';
import { attempt, expectToEnd, long, mistyped, runs, SECRET, soupOf } from './support.js';

// Addresses are only parsed here. None is opened.

const scheme = fc.constantFrom('mysql://', 'jdbc:mariadb://', 'postgres://');
const host = fc.constantFrom('db.test', 'db.test:5', '[::1]:5', 'bücher.test', '');
const option = fc
  .tuple(
    fc.constantFrom(
      ...'ssl sslmode useSSL tls socket host port dbname user schema options search_path'.split(' '),
      ...'pool timezone connect_timeout target_session_attrs pgbouncer mode cache'.split(' '),
    ),
    fc.constantFrom(
      'true',
      '0',
      '7',
      'require',
      '{}',
      '{',
      'null',
      '/run/a',
      '(a)',
      '-c+a=b',
      'rw',
      'Z',
      '%20',
    ),
  )
  .map((pair) => pair.join('='));
const query = fc.array(option, { maxLength: 3 }).map((options) => options.join('&'));
const url = fc.tuple(scheme, host, query).map(([start, at, options]) => `${start}me@${at}/shop?${options}`);
const file = soupOf(['sqlite:', 'file:', '//', '/', './', '..', 'a', '.db', 'C:\\', ':memory:', '?mode=rw']);

test('an address is refused clearly, or has a name that is an address of the same store', LONG, () => {
  fc.assert(
    fc.property(fc.oneof(mistyped(url), mistyped(url), file), (text) => {
      const address = attempt(() => parseAddress(text));
      // A path is printed as it is, though white space at its end is dropped when it is typed again.
      if (!address || /\s$/.test(address.name)) return;
      const again = parseAddress(address.name);
      expect([again.engine.name, again.name]).toEqual([address.engine.name, address.name]);
    }),
    runs(2_000),
  );
});

test('any user, password and database survive percent-encoding', LONG, () => {
  const word = soupOf(['a', 'null', '..']).filter((text) => text.isWellFormed() && /^[^\0]+$/.test(text));
  const database = word.filter((text) => Buffer.byteLength(text) < 64 && !/😀| $|^null$/u.test(text));
  fc.assert(
    fc.property(scheme, word, word, database, (start, ...parts) => {
      const [user, password, name] = parts.map(encodeURIComponent);
      const { options, config = options } = parseAddress(`${start}${user}:${password}@db.test/${name}`);
      expect([config.user, config.password, config.database]).toEqual(parts);
    }),
    runs(300),
  );
});

test('a password that was not encoded shows neither in an error nor in a name', LONG, () => {
  const marks = soupOf(['a', '7', '/', '?', '@', ':', '&', '=', '#']).map((text) => text.slice(0, 4));
  const start = fc.oneof(scheme, fc.constantFrom('', 'msyql://', 'mysql:/', 'postgres:', '//'));
  fc.assert(
    fc.property(start, marks, marks, host, query, fc.boolean(), (first, a, b, at, options, isOption) => {
      const password = a + SECRET + b;
      const text = isOption
        ? `${first}me@${at}/shop?password=${password}&${options}`
        : `${first}me:${password}@${at}/shop?${options}`;
      expect(attempt(() => parseAddress(text))?.name ?? '').not.toContain(SECRET);
    }),
    runs(1_500),
  );
});

test('long and repetitive addresses end', LONG, () => {
  const starts = ['', '"', 'sqlite:///', 'mysql://', 'mysql://a/', 'postgres://a/b?options=', 'mysql://a/b?'];
  const units = sized(['/', ':'], ['a', '/', ':', '@', '+', '?password', ' ', '%41', '&', '=', 'é']);
  expectToEnd(
    parseAddress,
    starts.flatMap((start) => units.map((unit) => `${start}${long(unit)}x`)),
  );
});
