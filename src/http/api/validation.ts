import { isUtf8 } from 'node:buffer';
import { Ajv, type ErrorObject, type ValidateFunction } from 'ajv';
import type { FastifyInstance } from 'fastify';
import { quoted, type SpoolgcError } from '../../core/errors.js';
import { parseExactObject } from '../../core/json.js';
import { badRequest } from './errors.js';

function refusal(error: ErrorObject, place: string): SpoolgcError {
  const path = error.instancePath.slice(1).replaceAll('/', '.');
  const what = path === '' ? `the ${place}` : `${quoted(path)} in the ${place}`;
  const { additionalProperty, allowedValues, type } = error.params as Record<string, unknown>;
  if (error.keyword === 'additionalProperties') {
    const fields = Object.keys((error.parentSchema as { properties: object }).properties);
    const hint = fields.length > 0 ? `The fields are: ${fields.join(', ')}.` : 'It takes none.';
    return badRequest(`Unknown field ${quoted(additionalProperty)} in ${what}.`, hint);
  }
  let rule = error.message;
  if (Array.isArray(allowedValues)) rule = `must be one of ${allowedValues.join(', ')}`;
  if (Array.isArray(type)) rule = `must be ${type.join(' or ')}`;
  return badRequest(`${what.replace(/^t/, 'T')} ${rule ?? 'is not valid'}.`);
}

function isEscaped(text: string, at: number): boolean {
  let start = at;
  while (text[start - 1] === '\\') start--;
  return (at - start) % 2 === 1;
}

/** The JSON with its long values of text emptied. Bodies are most of a batch, and need no second look. */
function outline(text: string): string {
  const pieces = [];
  let kept = 0;
  for (let open = text.indexOf('"'); open >= 0;) {
    let close = text.indexOf('"', open + 1);
    while (close >= 0 && isEscaped(text, close)) close = text.indexOf('"', close + 1);
    if (close < 0) break;
    if (close - open > 32 && ',]}'.includes(text.charAt(close + 1))) {
      pieces.push(text.slice(kept, open + 1));
      kept = close;
    }
    open = text.indexOf('"', close + 1);
  }
  return pieces.join('') + text.slice(kept);
}

function parseBody(bytes: Buffer): unknown {
  if (bytes.length === 0) return undefined;
  if (!isUtf8(bytes)) throw badRequest('The body is not UTF-8.', 'Send bytes as base64.');
  const text = bytes.toString();
  try {
    parseExactObject(outline(text), 'The body');
    return JSON.parse(text);
  } catch {
    // Only the whole text gives a mistake its true position.
    return parseExactObject(text, 'The body');
  }
}

/** By default Fastify drops unknown fields, turns "5" into 5, rounds numbers, and trims replies to their schema. */
export function beStrict(app: FastifyInstance): void {
  const options = { verbose: true, allowUnionTypes: true, meta: false, validateSchema: false };
  const exact = new Ajv(options);
  const fromText = new Ajv({ ...options, coerceTypes: true });
  app.setValidatorCompiler(({ schema, httpPart = 'body' }) => {
    const place = { querystring: 'query', params: 'path' }[httpPart] ?? httpPart;
    let validate: ValidateFunction | undefined;
    return (value: unknown) => {
      validate ??= (httpPart === 'querystring' ? fromText : exact).compile(schema);
      // A call that needs no fields needs no body.
      const given = value ?? {};
      return validate(given)
        ? { value: given }
        : { error: refusal(validate.errors?.[0] as ErrorObject, place) };
    };
  });
  app.setSerializerCompiler(() => (value) => JSON.stringify(value));
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('application/json', { parseAs: 'buffer' }, (_request: unknown, bytes: Buffer) =>
    Promise.resolve(bytes).then(parseBody),
  );
}
