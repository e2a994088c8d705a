import type { JSONVisitor } from 'jsonc-parser';
import { compareNumber, isInteger } from 'lossless-json';
import { isPlainObject } from './arguments.js';
import { quoted, SpoolgcError } from './errors.js';
import libraries from './libraries.cjs';
import { LIMITS } from './limits.js';

function visit(text: string, visitor: JSONVisitor): void {
  libraries.jsonc().visit(text, visitor, { disallowComments: true });
}

/** Looks before anything is built: each level costs a parser far more than the one byte that opens it. */
function checkDepth(text: string): void {
  for (let at = 0, depth = 0, isInString = false; at < text.length; at++) {
    const character = text[at];
    if (character === '"') isInString = !isInString;
    else if (isInString) at += character === '\\' ? 1 : 0;
    else if (character === ']' || character === '}') depth--;
    else if ((character === '[' || character === '{') && ++depth > LIMITS.validatedDepth)
      throw new Error(`nests deeper than ${LIMITS.validatedDepth} levels`);
  }
}

/** The error's text goes on from a subject, as "is not JSON at ...". It never quotes `text`, which may be secret. */
export function parseJson(text: string): unknown {
  checkDepth(text);
  try {
    return JSON.parse(text);
  } catch {
    // Its own words quote the text, and often lack the position.
  }
  visit(text, {
    onError(_code, offset, _length, line, column) {
      throw new Error(`is not JSON at position ${offset} (line ${line + 1}, column ${column + 1})`);
    },
  });
  throw new Error('is not JSON');
}

/** Whole numbers past 2^53 are all refused, or a 64-bit id would pass or fail by its last digits. */
function problemOf(digits: string, value: number): string | undefined {
  if (isInteger(digits) ? !Number.isSafeInteger(value) : !Number.isFinite(value)) return 'is too large';
  return compareNumber(digits, String(value)) === 0 ? undefined : 'has too many digits';
}

/** Properties or a filter, from text. Refuses what `JSON.parse` would round or drop without a word. */
export function parseExactObject(given: string, what: string): Record<string, unknown> {
  const refusal = (problem: string, hint: string) =>
    new SpoolgcError('INVALID_ARGUMENT', `${what} ${problem}.`, hint);
  const example = `Write an object, such as '{"region": "eu"}'.`;
  const text = given.replace(/^\ufeff/, '');
  let parsed: unknown;
  try {
    parsed = parseJson(text);
  } catch (error) {
    throw refusal((error as Error).message, example);
  }
  if (!isPlainObject(parsed)) throw refusal('must be a JSON object', example);

  const names: Set<string>[] = [];
  visit(text, {
    onObjectBegin: () => void names.push(new Set()),
    onObjectEnd: () => void names.pop(),
    onObjectProperty(name) {
      if (names.at(-1)?.has(name)) throw refusal(`names ${quoted(name)} twice`, 'Keep one of them.');
      names.at(-1)?.add(name);
    },
    onLiteralValue(value: unknown, offset, length, _line, _column, path) {
      const problem = typeof value === 'number' && problemOf(text.slice(offset, offset + length), value);
      if (!problem) return;
      const where = quoted(path().join('.'));
      throw refusal(`has a number at ${where} that ${problem} to keep exactly`, 'Write it as a string.');
    },
  });
  return parsed;
}
