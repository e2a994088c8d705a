import type { Ajv, AnySchema, ValidateFunction } from 'ajv';
import libraries from '../../core/libraries.cjs';
import { KiB, LIMITS } from '../../core/limits.js';
import { withinTime } from '../../core/time-limit.js';
import { replaceKeywords } from './keywords.js';
import { regExpOf } from './patterns.js';
import { translate } from './translate.js';

/** Throws what is wrong with a value, which was parsed from this many bytes. */
export type Validator = (value: unknown, bytes: number) => void;

const MOST_COMPILED = 100;
/** Dynamic references can multiply the parts of a schema beyond any size. */
const MOST_TRANSLATION_TIME = 2_000;
const compiled = new Map<string, Validator>();

function firstError({ errors }: Pick<Ajv, 'errors'>): { instancePath: string; message?: string } {
  return errors?.[0] ?? { instancePath: '' };
}

function build(json: string): { validate: ValidateFunction; mayRunAway: boolean } {
  const ajv = new (libraries.ajv().Ajv2020)({
    strict: false,
    validateSchema: false,
    validateFormats: false,
    ownProperties: true,
    logger: false,
    code: { regExp: Object.assign((pattern: string) => regExpOf(pattern), { code: 'regExpOf' }) },
  });
  replaceKeywords(ajv);
  const resolveUri = (base: string, reference: string) => ajv.opts.uriResolver.resolve(base, reference);
  const parts = withinTime(MOST_TRANSLATION_TIME, () => translate(JSON.parse(json), resolveUri))?.value;
  if (!parts) throw new Error('its dynamic references combine in too many ways');
  for (const { name, label, schema } of parts) {
    if (!ajv.validate('https://json-schema.org/draft/2020-12/schema', schema)) {
      const { instancePath, message = '' } = firstError(ajv);
      throw new Error(`${label}${instancePath} ${message}`);
    }
    ajv.addSchema(schema as AnySchema, name);
  }
  const text = JSON.stringify(parts);
  // To keep track of properties it tries every branch of an `anyOf`, even after one has passed.
  ajv.opts.unevaluated = text.includes('"unevaluatedProperties"');
  return {
    validate: ajv.getSchema(parts[0]?.name ?? '') as ValidateFunction,
    // Anything else takes time in proportion to the body, and is spared the timer's cost.
    mayRunAway: /"(pattern|patternProperties|\$ref|unevaluatedItems)":/.test(text),
  };
}

/** Throws if the schema is invalid or refers to another: nothing is ever fetched. */
export function compileSchema(schema: object | boolean): Validator {
  const json = JSON.stringify(schema);
  const known = compiled.get(json);
  if (known) return known;
  const { validate, mayRunAway } = build(json);
  const validator: Validator = (value, bytes) => {
    const limit = LIMITS.validationTime + Math.floor(bytes / KiB) * LIMITS.validationTimePerKiB;
    const outcome = mayRunAway ? withinTime(limit, () => validate(value)) : { value: validate(value) };
    if (!outcome) {
      // This keyword compiles as it goes, and may have been stopped half-way.
      if (json.includes('"unevaluatedItems"')) compiled.delete(json);
      throw new Error(
        `checking it took more than ${limit} ms; look in the schema for a pattern that backtracks`,
      );
    }
    if (outcome.value) return;
    const { instancePath, message = '' } = firstError(validate);
    throw new Error(`${instancePath.slice(0, 100) || 'it'} ${message}`);
  };
  if (compiled.size >= MOST_COMPILED) compiled.clear();
  compiled.set(json, validator);
  return validator;
}
