import { checkFields, invalid, isPlainObject, pastLimit } from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { LIMITS } from '../core/limits.js';
import { escaped, splitAt } from './escapes.js';
import type { Filter, Scalar, Tests } from './settings.js';

/** Levels of `anyOf` and `not` inside each other. */
const MOST_LEVELS = 8;

const COMPARISONS = ['equals', 'oneOf', 'exists', 'gt', 'gte', 'lt', 'lte', 'prefix'] as const;
const TESTS = [...COMPARISONS, 'not'] as const;

function isScalar(value: unknown): value is Scalar {
  return value === null || typeof value === 'string' || typeof value === 'boolean' || Number.isFinite(value);
}

// A property may be named anyOf or not. What follows the name tells it from the operator.

export function isAlternatives(name: string, value: unknown): value is Filter[] {
  return name === 'anyOf' && Array.isArray(value);
}

export function isNegation(name: string, value: unknown): boolean {
  if (name !== 'not' || !isPlainObject(value)) return false;
  return Object.entries(value).some(
    ([key, inner]) => !(COMPARISONS as readonly string[]).includes(key) || isPlainObject(inner),
  );
}

function checkComparison(test: (typeof COMPARISONS)[number], value: unknown, property: string): unknown {
  const [isValid, expected] =
    test === 'equals'
      ? [isScalar(value), 'text, a number, a boolean or null']
      : test === 'oneOf'
        ? [
            Array.isArray(value) && value.length > 0 && value.findIndex((one) => !isScalar(one)) < 0,
            'a list of one or more plain values',
          ]
        : test === 'exists'
          ? [typeof value === 'boolean', 'true or false']
          : test === 'prefix'
            ? [typeof value === 'string', 'text']
            : [typeof value === 'string' || Number.isFinite(value), 'a number or text'];
  if (!isValid) throw invalid(`${test} of ${quoted(property)}`, value, expected);
  return value;
}

function deeper(level: number): number {
  if (level < MOST_LEVELS) return level + 1;
  throw new SpoolgcError(
    'LIMIT_EXCEEDED',
    `The filter nests anyOf and not deeper than ${MOST_LEVELS} levels.`,
    'Put alternatives side by side in one anyOf.',
  );
}

function checkTests(condition: unknown, property: string, level: number): Tests {
  if (isScalar(condition)) return { equals: condition };
  const what = `The condition on ${quoted(property)}`;
  const tests = checkFields(condition as Tests, what, TESTS);
  const given = TESTS.filter((test) => test in tests);
  if (given.length === 0) throw invalid(what, condition, `a value, or have one of: ${TESTS.join(', ')}`);
  return Object.fromEntries(
    given.map((test) => [
      test,
      test === 'not'
        ? checkTests(tests.not, property, deeper(level))
        : checkComparison(test, tests[test], property),
    ]),
  );
}

/** Measured at each level, so that a filter which repeats one object many times over is refused early. */
function checkSize(bytes: number): void {
  if (bytes <= LIMITS.filterBytes) return;
  const hint = 'Filter on a coarser property.';
  throw pastLimit('The filter is too large', bytes, LIMITS.filterBytes, 'bytes', hint);
}

const bytesOf = (filter: Filter) => Buffer.byteLength(JSON.stringify(filter));

function checkAlternatives(alternatives: unknown[], level: number): Filter[] {
  if (alternatives.length === 0) throw invalid('anyOf', alternatives, 'a list of one or more filters');
  let bytes = 0;
  return Array.from(alternatives, (alternative) => {
    if (!isPlainObject(alternative) || Object.keys(alternative).length === 0)
      throw invalid('Each of anyOf', alternative, 'an object with one or more conditions');
    const checked = checkConditions(alternative, level);
    checkSize((bytes += bytesOf(checked)));
    return checked;
  });
}

function checkConditions(filter: Record<string, unknown>, level: number): Filter {
  const check = (name: string, value: unknown) =>
    isAlternatives(name, value)
      ? checkAlternatives(value, deeper(level))
      : isNegation(name, value)
        ? checkConditions(value as Filter, deeper(level))
        : checkTests(value, name, level);
  return Object.fromEntries(
    Object.keys(filter)
      .sort()
      .map((name) => [name, check(name, filter[name])]),
  );
}

/** The filter in one spelling, so that equal filters are equal as JSON. Undefined if it has no condition. */
export function checkFilter(filter: unknown): Filter | undefined {
  if (!isPlainObject(filter)) throw invalid('filter', filter, 'an object of conditions by property name');
  const checked = checkConditions(filter, 0);
  checkSize(bytesOf(checked));
  return Object.keys(checked).length > 0 ? checked : undefined;
}

/** The filter in which each of these names is that of one property, dots and all. */
export function withLiteralNames(filter: Filter): Filter {
  const names = Object.keys(filter);
  if (!names.some((name) => name.includes('.'))) return filter;
  const entries = names.map((name) => [escaped(name, '.'), filter[name]] as const);
  return Object.fromEntries(entries.sort(([a], [b]) => (a < b ? -1 : 1))) as Filter;
}

function fieldOf(value: unknown, name: string): unknown {
  if (typeof value !== 'object' || value === null || !Object.hasOwn(value, name)) return undefined;
  return name === 'length' && Array.isArray(value) ? undefined : (value as Record<string, unknown>)[name];
}

/** `a.b` is the property of that very name if there is one, and otherwise `b` inside `a`. `a\.b` is only the first. */
export function valueAt(properties: Record<string, unknown>, path: string): unknown {
  if (!path.includes('.')) return fieldOf(properties, path);
  const names = splitAt(path, '.');
  const flat = fieldOf(properties, path.includes('\\') ? names.join('.') : path);
  return flat === undefined ? names.reduce<unknown>(fieldOf, properties) : flat;
}

/** Types are never converted: the text "5" neither equals 5 nor is greater than 4. */
function passes(value: unknown, { equals, oneOf, exists, gt, gte, lt, lte, prefix, not }: Tests): boolean {
  const [type, ordered] = [typeof value, value as number | string];
  return (
    (equals === undefined || value === equals) &&
    (oneOf?.includes(value as Scalar) ?? true) &&
    (exists === undefined || exists === (value !== undefined)) &&
    (gt === undefined || (type === typeof gt && ordered > gt)) &&
    (gte === undefined || (type === typeof gte && ordered >= gte)) &&
    (lt === undefined || (type === typeof lt && ordered < lt)) &&
    (lte === undefined || (type === typeof lte && ordered <= lte)) &&
    (prefix === undefined || (typeof value === 'string' && value.startsWith(prefix))) &&
    (not === undefined || !passes(value, not as Tests))
  );
}

/** `filter` is one that `checkFilter` returned. */
export function matches(filter: Filter, properties: Record<string, unknown>): boolean {
  return Object.keys(filter).every((name) => {
    const condition = filter[name];
    if (isAlternatives(name, condition)) return condition.some((one) => matches(one, properties));
    if (isNegation(name, condition)) return !matches(condition as Filter, properties);
    return passes(valueAt(properties, name), condition as Tests);
  });
}
