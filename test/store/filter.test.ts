import fc from 'fast-check';
import { expect, test } from 'vitest';
import { FilterIndex } from '../../src/publish/filter-index.js';
import { checkFilter, matches, valueAt, withLiteralNames } from '../../src/store/filter.js';

const passes = (filter, properties) => matches(checkFilter(filter), properties);

test.each([
  [{ 'a.b': 1 }, [{ a: { b: 1 } }, { 'a.b': 1 }], [{ a: 1 }, { a: null }, { 'a.b': null, a: { b: 1 } }]],
  [{ 'a\\.b': 1 }, [{ 'a.b': 1 }], [{ a: { b: 1 } }, { 'a\\.b': 1 }]],
  [{ 'a.b\\.c': 1 }, [{ a: { 'b.c': 1 } }], [{ a: { b: { c: 1 } } }]],
  [{ 'a.0': 1 }, [{ a: [1] }], [{ a: [2, 1] }]],
  [{ 'a.length': { exists: true } }, [{ a: { length: 0 } }], [{ a: [1] }, { a: 'text' }]],
  [{ 'a.constructor': { exists: false } }, [{ a: {} }], [{ a: { constructor: 1 } }]],
  [{ a: { prefix: '1' } }, [{ a: '1' }, { a: '12' }], [{ a: 12 }, { a: '21' }, {}]],
  [{ anyOf: [{ a: 1 }, { b: 1 }], c: 1 }, [{ b: 1, c: 1 }], [{ a: 1 }, { c: 1 }]],
  [{ not: { a: 1, b: 1 } }, [{ a: 1 }, {}], [{ a: 1, b: 1 }]],
  [{ not: { anyOf: [{ a: 1 }, { b: 1 }] } }, [{ a: 2 }], [{ b: 1 }]],
  [{ not: { not: { a: 1 } } }, [{ a: 1 }], [{}]],
  [{ a: { exists: true, not: { oneOf: [1, 2] } } }, [{ a: 3 }], [{ a: 1 }, {}]],
  [{ not: 1, anyOf: { gt: 1 } }, [{ not: 1, anyOf: 2 }], [{ not: 1 }, { anyOf: 2 }]],
  [{ not: { equals: 1 } }, [{ not: 1 }], [{}]],
  [{ not: { equals: { equals: 1 } } }, [{}], [{ equals: 1 }]],
])('%j', (filter, passing, failing) => {
  expect([...passing, ...failing].filter((properties) => passes(filter, properties))).toEqual(passing);
  expect(checkFilter(checkFilter(filter))).toEqual(checkFilter(filter));
});

test('a malformed, deep or large filter is refused with its cause', () => {
  const nested = (levels) => (levels === 0 ? { a: 1 } : { not: nested(levels - 1) });
  const wide = (levels) => (levels === 0 ? { a: 1 } : { anyOf: Array(100).fill(wide(levels - 1)) });
  expect(passes(nested(8), { a: 1 })).toBe(true);
  expect(() => checkFilter(nested(9))).toThrow('deeper than 8 levels');
  expect(() => checkFilter(wide(8))).toThrow('too large');
  expect(() => checkFilter({ anyOf: [] })).toThrow('one or more filters');
  expect(() => checkFilter({ anyOf: [{}] })).toThrow('Each of anyOf');
  expect(() => checkFilter({ anyOf: ['eu'] })).toThrow('Each of anyOf');
  expect(() => checkFilter({ not: {} })).toThrow('"not"');
  expect(() => checkFilter({ a: { prefix: 1 } })).toThrow('prefix of "a" must be text');
});

test('any name can be written so that it means only itself', () => {
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom('a', '.', '\\') }), (name) => {
      const [path] = Object.keys(withLiteralNames({ [name]: 1 }));
      expect(valueAt({ [path]: 2, a: { a: 3 }, [name]: 1 }, path)).toBe(1);
    }),
  );
});

test('the index finds exactly the filters that a message passes', () => {
  const value = fc.constantFrom(1, '1', '12', '', null, false);
  const condition = fc.oneof(
    value,
    fc.record({ oneOf: fc.array(value, { minLength: 1, maxLength: 3 }) }),
    fc.record({ prefix: fc.constantFrom('', '1', '12') }),
    fc.record({ not: value }),
  );
  const plain = fc.dictionary(fc.constantFrom('a', 'b', 'c.d'), condition, { minKeys: 1, maxKeys: 2 });
  const filter = fc.oneof(
    fc.constant({}),
    plain,
    fc.record({ not: plain }),
    fc.record(
      { anyOf: fc.array(plain, { minLength: 1, maxLength: 3 }), a: value },
      { requiredKeys: ['anyOf'] },
    ),
  );
  const message = fc.record({ a: value, b: value, c: fc.record({ d: value }) }, { requiredKeys: [] });
  fc.assert(
    fc.property(fc.array(filter, { minLength: 20, maxLength: 40 }), message, (filters, properties) => {
      const holders = filters.map((one, id) => ({ id, settings: { filter: checkFilter(one) } }));
      expect(new FilterIndex(holders).wanting(properties)).toEqual(
        holders.filter(({ settings }) => matches(settings.filter ?? {}, properties)),
      );
    }),
  );
});
