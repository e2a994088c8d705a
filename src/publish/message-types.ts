import { isUtf8 } from 'node:buffer';
import { createRequire } from 'node:module';
import type { Ajv, ValidateFunction } from 'ajv';
import { messageOf, quoted, SpoolgcError } from '../core/errors.js';
import { LIMITS } from '../core/limits.js';
import { formatSize } from '../core/units.js';
import type { Definitions } from '../store/catalogue.js';
import type { Content } from './content.js';

// The parsers are loaded when they are first needed, since most programs never validate.
const require = createRequire(import.meta.url);

const MOST_COMPILED = 100;
const compiled = new Map<string, ValidateFunction>();

/** Throws if the schema is invalid or refers to another: nothing is ever fetched. */
export function compileSchema(schema: object | boolean): ValidateFunction {
  const key = JSON.stringify(schema);
  let validate = compiled.get(key);
  if (validate) return validate;
  const dialect = String((schema as { $schema?: unknown }).$schema);
  const module = dialect.includes('draft-07')
    ? 'ajv'
    : dialect.includes('2019-09')
      ? 'ajv/dist/2019.js'
      : 'ajv/dist/2020.js';
  const Validator = (require(module) as { default: typeof Ajv }).default;
  if ((schema as { $async?: unknown }).$async) throw new Error('$async is not supported');
  validate = new Validator({ strict: false, validateFormats: false, logger: false }).compile(schema);
  if (compiled.size >= MOST_COMPILED) compiled.clear();
  compiled.set(key, validate);
  return validate;
}

function checkXml(text: string): void {
  const parser = new (require('saxes') as typeof import('saxes')).SaxesParser({ xmlns: true });
  parser.on('doctype', () => {
    throw new Error('a DOCTYPE is not allowed, since its entities would not be expanded');
  });
  parser.write(text).close();
}

function checkJson(text: string, schema: object | boolean | undefined): void {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    // The parser's own words quote the body.
    throw new Error('it is not JSON');
  }
  const validate = schema === undefined ? undefined : compileSchema(schema);
  if (!validate || validate(value)) return;
  const { instancePath, message = '' } = validate.errors?.[0] ?? { instancePath: '' };
  throw new Error(`${instancePath.slice(0, 100) || 'it'} ${message}`);
}

/** Only looks: the body is stored as it came. */
export function checkBody(
  content: Content,
  typeName: string,
  { validation, schema }: Definitions['type'],
): void {
  if (validation === 'none') return;
  try {
    const body = content.wholeBody();
    if (!body) throw new Error('a stream this large cannot be validated; pass bytes');
    if (body.length > LIMITS.validatedBytes)
      throw new Error(`only up to ${formatSize(LIMITS.validatedBytes)} can be validated`);
    if (validation === 'empty') {
      if (body.length > 0) throw new Error('it is not empty');
      return;
    }
    if (!isUtf8(body) || body.includes(0)) throw new Error('it is not UTF-8 text');
    const text = new TextDecoder().decode(body);
    if (validation === 'xml') checkXml(text);
    else checkJson(text, schema);
  } catch (error) {
    const problem = messageOf(error).slice(0, 200).replace(/\.$/, '');
    throw new SpoolgcError(
      'INVALID_MESSAGE',
      `The body is no valid ${quoted(typeName)} (${validation}): ${problem}.`,
      'Nothing was sent. Correct the body.',
    );
  }
}
