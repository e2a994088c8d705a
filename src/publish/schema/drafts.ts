import { isPlainObject } from '../../core/arguments.js';

export type Schema = Record<string, unknown>;

/** By number, then by year, so that they compare. */
export type Draft = 4 | 6 | 7 | 2019 | 2020;
export const LATEST = 2020;

/** Also 5, which is 4 in other words. */
const NUMBERED: Record<string, Draft> = { 4: 4, 5: 4, 6: 6, 7: 7, 2019: 2019, 2020: 2020 };

/** The draft that a `$schema` names, however it is spelled. */
export function draftNamed(uri: unknown): Draft | undefined {
  if (typeof uri !== 'string') return undefined;
  if (/json-schema\.org\/schema\b|spec\.openapis\.org\/oas\/3\.[1-9]\//.test(uri)) return LATEST;
  return NUMBERED[/json-schema\.org\/draft[-/]0?(\d+)/.exec(uri)?.[1] ?? ''];
}

/** The name under which `libraries.metaSchema` has the meta-schema at this address. */
export function metaSchemaName(uri: string): string | undefined {
  const [, number, year, part] =
    /^https?:\/\/json-schema\.org\/(?:draft-0([467])\/schema|draft\/(2019-09|2020-12)\/(schema|meta\/[a-z-]+))$/.exec(
      uri,
    ) ?? [];
  if (year && part) return `${year}/${part}`;
  return number && `draft-0${number}`;
}

const words = (text: string) => new Set(text.split(/\s+/));

/** Keywords whose value is a schema or a list of them. */
export const APPLICATORS =
  words(`allOf anyOf oneOf not if then else items prefixItems additionalItems contains
  additionalProperties propertyNames unevaluatedItems unevaluatedProperties`);
/** Keywords whose value has a schema for each name. */
export const BY_NAME = words('properties patternProperties dependentSchemas dependencies');
const ASSERTIONS =
  words(`type enum const multipleOf maximum exclusiveMaximum minimum exclusiveMinimum maxLength
  minLength pattern maxItems minItems uniqueItems maxContains minContains maxProperties minProperties required
  dependentRequired`);
const SINCE_2019 = words(
  'unevaluatedItems unevaluatedProperties dependentSchemas dependentRequired maxContains minContains',
);

function counts(keyword: string, draft: Draft): boolean {
  if (keyword === 'prefixItems') return draft >= 2020;
  if (SINCE_2019.has(keyword)) return draft >= 2019;
  return APPLICATORS.has(keyword) || BY_NAME.has(keyword) || ASSERTIONS.has(keyword);
}

/**
 * The keywords of one schema that can refuse a body, as 2020-12 spells them. An older spelling is understood
 * under any draft, since many schemas name none, or the wrong one.
 */
export function keywordsOf(schema: Schema, draft: Draft): Schema {
  if (draft <= 7 && schema.$ref !== undefined) return {};
  const { additionalItems, ...kept } = Object.fromEntries(
    Object.entries(schema).filter(([keyword]) => counts(keyword, draft)),
  );
  if (Array.isArray(kept.items)) {
    kept.prefixItems = kept.items.length > 0 ? kept.items : undefined;
    kept.items = additionalItems;
  }
  for (const [exclusive, bound] of [
    ['exclusiveMinimum', 'minimum'],
    ['exclusiveMaximum', 'maximum'],
  ] as const) {
    if (typeof kept[exclusive] === 'boolean') kept[exclusive] = kept[exclusive] ? kept[bound] : undefined;
  }
  if (schema.nullable === true && kept.type !== undefined)
    kept.type = [...new Set([kept.type, 'null'].flat())];

  // The validator refuses an empty enum, and passes over a property of this name.
  if (Array.isArray(kept.enum) && kept.enum.length === 0) return { not: true };
  if (isPlainObject(kept.properties) && Object.hasOwn(kept.properties, '__proto__'))
    kept.patternProperties = {
      ...(kept.patternProperties as Schema),
      '^__proto__$': kept.properties.__proto__,
    };
  return Object.fromEntries(Object.entries(kept).filter(([, value]) => value !== undefined));
}
