import { isUtf8 } from 'node:buffer';
import { messageOf, quoted, SpoolgcError } from '../core/errors.js';
import { parseJson } from '../core/json.js';
import { LIMITS } from '../core/limits.js';
import { formatSize } from '../core/units.js';
import type { MessageType } from '../store/message-types.js';
import type { Content } from './content.js';
import { compileSchema } from './schema/compile.js';
import { checkXml } from './xml.js';

function checkJson(body: Uint8Array, schema: object | boolean | undefined): void {
  if (!isUtf8(body) || body.includes(0)) throw new Error('it is not UTF-8 text');
  let value: unknown;
  try {
    value = parseJson(new TextDecoder().decode(body));
  } catch (cause) {
    throw new Error(`it ${messageOf(cause)}`, { cause });
  }
  if (schema !== undefined) compileSchema(schema)(value, body.length);
}

/** Only looks: the body is stored as it came. */
export function checkBody(content: Content, typeName: string, { validation, schema }: MessageType): void {
  if (validation === 'none') return;
  try {
    if (content.bodySize > LIMITS.validatedBytes)
      throw new Error(`only up to ${formatSize(LIMITS.validatedBytes)} can be validated`);
    const body = content.wholeBody();
    if (!body) throw new Error('a stream this large cannot be validated; pass bytes');
    if (validation === 'empty') {
      if (body.length > 0) throw new Error('it is not empty');
      return;
    }
    if (validation === 'xml') checkXml(body);
    else checkJson(body, schema);
  } catch (error) {
    const problem = messageOf(error).slice(0, 200).replace(/\.$/, '');
    throw new SpoolgcError(
      'INVALID_MESSAGE',
      `The body is no valid ${quoted(typeName)} (${validation}): ${problem}.`,
      'Nothing was sent. Correct the body.',
    );
  }
}

/** What a type made of a body before any lock was taken, to be acted on under the lock. */
export interface Verdict {
  readonly refusal?: SpoolgcError;
}

export function verdictOn(...args: Parameters<typeof checkBody>): Verdict {
  try {
    checkBody(...args);
    return {};
  } catch (error) {
    return { refusal: error as SpoolgcError };
  }
}
