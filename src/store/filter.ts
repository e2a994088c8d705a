import { checkFields, invalid, isPlainObject, pastLimit } from '../core/arguments.js';
import { quoted } from '../core/errors.js';
import { LIMITS } from '../core/limits.js';
import type { Condition, Filter, Scalar } from './settings.js';

type Tests = Exclude<Condition, Scalar>;

const TESTS = ['equals', 'oneOf', 'exists', 'gt', 'gte', 'lt', 'lte'] as const;

function isScalar(value: unknown): value is Scalar {
  return value === null || typeof value === 'string' || typeof value === 'boolean' || Number.isFinite(value);
}

function checkTests(condition: unknown, property: string): Tests {
  if (isScalar(condition)) return { equals: condition };
  const what = `The condition on ${quoted(property)}`;
  const tests = checkFields(condition as Tests, what, TESTS);
  const given = TESTS.filter((test) => test in tests);
  if (given.length === 0) throw invalid(what, condition, `a value, or have one of: ${TESTS.join(', ')}`);
  for (const test of given) {
    const value: unknown = tests[test];
    const [isValid, expected] =
      test === 'equals'
        ? [isScalar(value), 'text, a number, a boolean or null']
        : test === 'oneOf'
          ? [
              Array.isArray(value) && value.length > 0 && value.every(isScalar),
              'a list of one or more plain values',
            ]
          : test === 'exists'
            ? [typeof value === 'boolean', 'true or false']
            : [typeof value === 'string' || Number.isFinite(value), 'a number or text'];
    if (!isValid) throw invalid(`${test} of ${quoted(property)}`, value, expected);
  }
  return Object.fromEntries(given.map((test) => [test, tests[test]]));
}

/** The filter in one spelling, so that equal filters are equal as JSON. Undefined if it has no condition. */
export function checkFilter(filter: unknown): Filter | undefined {
  if (!isPlainObject(filter)) throw invalid('filter', filter, 'an object of conditions by property name');
  const properties = Object.keys(filter).sort();
  const checked = Object.fromEntries(properties.map((name) => [name, checkTests(filter[name], name)]));
  const bytes = Buffer.byteLength(JSON.stringify(checked));
  if (bytes > LIMITS.filterBytes) {
    throw pastLimit(
      'The filter is too large',
      bytes,
      LIMITS.filterBytes,
      'bytes',
      'Filter on a coarser property.',
    );
  }
  return properties.length > 0 ? checked : undefined;
}

/** Types are never converted: the text "5" neither equals 5 nor is greater than 4. */
function passes(value: unknown, { equals, oneOf, exists, gt, gte, lt, lte }: Tests): boolean {
  const within = (
    bound: number | string | undefined,
    holds: (a: number | string, b: number | string) => boolean,
  ) => bound === undefined || (typeof value === typeof bound && holds(value as typeof bound, bound));
  return (
    (equals === undefined || value === equals) &&
    (oneOf?.includes(value as Scalar) ?? true) &&
    (exists === undefined || exists === (value !== undefined)) &&
    within(gt, (a, b) => a > b) &&
    within(gte, (a, b) => a >= b) &&
    within(lt, (a, b) => a < b) &&
    within(lte, (a, b) => a <= b)
  );
}

/** `filter` is one that `checkFilter` returned. */
export function matches(filter: Filter, properties: Record<string, unknown>): boolean {
  return Object.entries(filter).every(([name, tests]) =>
    passes(Object.hasOwn(properties, name) ? properties[name] : undefined, tests as Tests),
  );
}

/** The property at a path such as `customer.country`. */
export function valueAt(properties: Record<string, unknown>, path: string): unknown {
  const step = (value: unknown, name: string) =>
    isPlainObject(value) && Object.hasOwn(value, name) ? value[name] : undefined;
  return step(properties, path) ?? path.split('.').reduce(step, properties);
}
