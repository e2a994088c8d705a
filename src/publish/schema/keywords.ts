import type { Ajv, AnySchema, FuncKeywordDefinition } from 'ajv';
import { splitNumber } from 'lossless-json';
import { isPlainObject } from '../../core/arguments.js';
import type { Schema } from './drafts.js';

// The keywords that Ajv gets wrong, or takes quadratic time over.

/** In decimals, as the numbers were written: in binary, 19.99 is no multiple of 0.01. */
function isMultiple(divisor: number, value: number): boolean {
  if (Number.isSafeInteger(divisor) && Number.isSafeInteger(value)) return value % divisor === 0;
  if (!Number.isFinite(value)) return false;
  const decimal = (number: number) => {
    const { digits, exponent } = splitNumber(String(number));
    return { whole: BigInt(digits), power: exponent - digits.length };
  };
  const [a, b] = [decimal(value), decimal(divisor)];
  const scaled = ({ whole, power }: typeof a) => whole * 10n ** BigInt(power - Math.min(a.power, b.power));
  return scaled(a) % scaled(b) === 0n;
}

/** The same text for equal values, whatever the order of their properties. */
function canonical(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(canonical).join()}]`;
  if (!isPlainObject(value)) return typeof value === 'string' ? JSON.stringify(value) : String(value);
  const names = Object.keys(value).sort();
  return `{${names.map((name) => `${JSON.stringify(name)}:${canonical(value[name])}`).join()}}`;
}

/** Sorted, since a Set tells long strings apart only by their length, and then compares them all. */
function hasDuplicates(items: unknown[]): boolean {
  return items
    .map(canonical)
    .sort()
    .some((text, index, all) => text === all[index + 1]);
}

/** The items that neither `schema` nor any schema that it applies to the same array has looked at. */
function unevaluatedItems(ajv: Ajv, schema: Schema, items: unknown[]): unknown[] {
  const passes = (inner: unknown, value: unknown) => ajv.compile(inner as AnySchema)(value) === true;
  const open = new Set(items.keys());
  const visit = (inner: unknown): void => {
    if (!isPlainObject(inner)) return;
    if (inner.items !== undefined || (inner !== schema && inner.unevaluatedItems !== undefined)) open.clear();
    const listed = (keyword: string) => (inner[keyword] ?? []) as unknown[];
    for (const index of listed('prefixItems').keys()) open.delete(index);
    if (inner.contains !== undefined)
      for (const index of open) if (passes(inner.contains, items[index])) open.delete(index);
    if (open.size === 0) return;
    if (typeof inner.$ref === 'string') visit(ajv.getSchema(inner.$ref)?.schema);
    listed('allOf').forEach(visit);
    [...listed('anyOf'), ...listed('oneOf')].filter((branch) => passes(branch, items)).forEach(visit);
    if (inner.if !== undefined)
      (passes(inner.if, items) ? [inner.if, inner.then] : [inner.else]).forEach(visit);
  };
  visit(schema);
  return [...open].map((index) => items[index]);
}

export function replaceKeywords(ajv: Ajv): void {
  const definitions: (FuncKeywordDefinition & { keyword: string })[] = [
    {
      keyword: 'multipleOf',
      type: 'number',
      validate: isMultiple,
      error: { message: ({ schema }) => `must be multiple of ${String(schema)}` },
    },
    {
      keyword: 'uniqueItems',
      type: 'array',
      validate: (isWanted: boolean, items: unknown[]) => !isWanted || !hasDuplicates(items),
      error: { message: 'must NOT have duplicate items' },
    },
    {
      keyword: 'unevaluatedItems',
      type: 'array',
      compile(rest: AnySchema, schema) {
        const passes = ajv.compile(rest);
        return (items: unknown[]) =>
          unevaluatedItems(ajv, schema, items).every((item) => passes(item) === true);
      },
      error: { message: 'must NOT have unevaluated items' },
    },
  ];
  for (const definition of definitions)
    ajv.removeKeyword(definition.keyword).addKeyword({ ...definition, errors: false });
}
