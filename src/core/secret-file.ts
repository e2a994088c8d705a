import { isUtf8 } from 'node:buffer';
import { readFileSync } from 'node:fs';
import { messageOf, quoted, SpoolgcError } from './errors.js';

export const SAVE_AS_UTF8 =
  'Save it as UTF-8, not as UTF-16 or a Windows code page. In PowerShell, use Out-File -Encoding utf8.';

/** A password or token kept in a file, without the byte-order mark and white space that editors and shells add. */
export function readSecretFile(path: string, what: string): string {
  const refuse = (problem: string, hint: string, cause?: unknown) =>
    new SpoolgcError('INVALID_ARGUMENT', `The ${what} file ${quoted(path)} ${problem}.`, hint, { cause });
  let bytes;
  try {
    bytes = readFileSync(path);
  } catch (error) {
    throw refuse(`cannot be read: ${messageOf(error)}`, 'Check the path.', error);
  }
  if (!isUtf8(bytes) || bytes.includes(0)) throw refuse('is not UTF-8 text', SAVE_AS_UTF8);
  // To trim(), a byte-order mark is white space.
  const secret = bytes.toString().trim();
  if (secret === '') throw refuse('is empty', `Write the ${what} in it.`);
  if (/[\r\n]/.test(secret)) throw refuse('has more than one line', `Leave only the ${what} in it.`);
  return secret;
}
