import fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  checkTopics,
  coversTopic,
  keysOfTopic,
  literalTopic,
  storedTopics,
} from '../../src/store/topic-patterns.js';

const covers = (topics, topic) => coversTopic({ settings: { topics } }, topic);
const textOf = (...characters) =>
  fc.string({ unit: fc.constantFrom(...characters), minLength: 1, maxLength: 7 });

test('patterns cover what a regular expression would, and are found under a key of each such topic', () => {
  const patterns = fc.array(textOf('a', '.', '*'), { minLength: 1, maxLength: 2 });
  fc.assert(
    fc.property(patterns, textOf('a', '.'), (topics, topic) => {
      const expression = topics.join('|').replaceAll('.', '\\.').replaceAll('*', '.*');
      const expected = new RegExp(`^(${expression})$`).test(topic);
      expect(covers(topics, topic)).toBe(expected);
      if (expected) expect(keysOfTopic(topic)).toContain(storedTopics(topics).key);
    }),
    { numRuns: 2_000 },
  );
});

test('any topic can be written so that it means only itself', () => {
  fc.assert(
    fc.property(textOf('a', '*', '\\'), (name) => {
      expect(storedTopics([literalTopic(name)])).toEqual({ key: name });
    }),
  );
  expect(checkTopics(literalTopic('*'.repeat(255)))).toHaveLength(1);
});

test('a pattern of many stars does not backtrack', () => {
  expect(covers([`${'*a'.repeat(120)}*b*`], 'a'.repeat(255))).toBe(false);
});

test.each(['call:', 'service:', 'route:'])(
  'only a pattern that starts with %s covers such topics',
  (prefix) => {
    const patterns = ['*', '*:x', `${prefix.slice(0, -1)}*`, `${prefix}*`, `${prefix}x`];
    expect(patterns.filter((pattern) => covers([pattern], `${prefix}x`))).toEqual(patterns.slice(3));
  },
);

test('a list that is empty, too long or not of names is refused', () => {
  expect(() => checkTopics([])).toThrow('one or more');
  expect(() => checkTopics(Array.from({ length: 101 }, (_, n) => `t${n}`))).toThrow('the limit is 100');
  expect(() => checkTopics(['a', 5])).toThrow("The topic's name");
});
