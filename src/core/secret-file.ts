import { readFileSync } from 'node:fs';
import { messageOf, quoted, SpoolgcError } from './errors.js';

/** A password or token kept in a file, without the byte-order mark and line endings that editors add. */
export function readSecretFile(path: string, what: string): string {
  const refuse = (problem: string, cause?: unknown) =>
    new SpoolgcError(
      'INVALID_ARGUMENT',
      `The ${what} file ${quoted(path)} ${problem}.`,
      `It must hold the ${what}, as one line of UTF-8.`,
      { cause },
    );
  let text;
  try {
    text = new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(path));
  } catch (error) {
    throw refuse(`cannot be read: ${messageOf(error)}`, error);
  }
  const lines = text.split(/[\r\n]/).filter((line) => line.trim() !== '');
  if (lines[0] === undefined) throw refuse('is empty');
  if (lines.length > 1 || text.includes('\0')) throw refuse('is not one line of text');
  return lines[0];
}
