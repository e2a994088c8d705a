import fc from 'fast-check';
import { expect, test } from 'vitest';
import { FilterIndex } from '../../src/publish/filter-index.js';
import { checkFilter, matches } from '../../src/store/filter.js';
import {
  checkTopics,
  coversTopic,
  keysOfTopic,
  storedTopics,
  topicsOf,
} from '../../src/store/topic-patterns.js';
import { LONG } from '../support/loaded-stores.js';
import { anyValue, attempt, expectToEnd, long, runs, soupOf } from './support.js';

const key = fc.constantFrom(
  ...'a a.b a\\.b . __proto__ constructor anyOf not not equals oneOf exists gt lte prefix'.split(' '),
);
const scalar = fc.constantFrom(1, -0, 1e308, NaN, Infinity, '', 'a', '\ud800', true, null, undefined);
const { object } = fc.letrec((tie) => ({
  object: fc.dictionary(key, tie('value'), { minKeys: 1, maxKeys: 2 }),
  value: fc.oneof({ maxDepth: 4 }, scalar, tie('object'), fc.array(tie('value'), { maxLength: 2 })),
}));

test('a filter is refused clearly, or means the same once it is stored', LONG, () => {
  const filters = fc.oneof(object, object, fc.dictionary(key, anyValue, { maxKeys: 1 }), anyValue);
  fc.assert(
    fc.property(filters, object, (given, properties) => {
      const filter = attempt(() => checkFilter(given));
      if (!filter) return;
      const stored = JSON.parse(JSON.stringify(filter));
      expect(JSON.stringify(checkFilter(stored))).toBe(JSON.stringify(filter));
      const wanting = new FilterIndex([{ id: 1, settings: { filter: stored } }]).wanting(properties);
      expect(wanting.length === 1).toBe(matches(filter, properties));
    }),
    runs(1_500),
  );
});

test(
  'topics are refused clearly, or read back, and are found under the keys of what they cover',
  LONG,
  () => {
    const pattern = soupOf(['a', '.', '*', '\\', ':', 'call:', '😀'.repeat(20)]);
    const given = fc.oneof(pattern, fc.array(pattern, { maxLength: 3 }), anyValue);
    fc.assert(
      fc.property(given, fc.constantFrom('', 'a', '.', '*'), (value, filling) => {
        const topics = attempt(() => checkTopics(value));
        if (!topics) return;
        const stored = storedTopics(topics);
        const holder = { topic: stored.key, settings: { topics: stored.topics } };
        expect(topicsOf(holder)).toEqual(topics);
        const topic = topics[0].replaceAll('*', filling);
        if (coversTopic(holder, topic)) expect(keysOfTopic(topic)).toContain(stored.key);
      }),
      runs(1_000),
    );
  },
);

test('long, deep and circular filters and long patterns end', () => {
  const texts = ['a', '.', '*', '\\', '\\*', '://', '?password', '?a'].map(long);
  expectToEnd(checkTopics, texts);
  expectToEnd((text) => checkFilter({ [text]: { gt: [] } }), texts);
  const circle = {};
  circle.not = circle;
  for (const filter of [circle, { a: circle }, { anyOf: [circle] }, { a: { oneOf: Array(2 ** 32 - 1) } }])
    expectToEnd(() => checkFilter(filter), ['a filter without an end']);
});
