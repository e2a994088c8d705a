import { isUtf8 } from 'node:buffer';
import { readFileSync } from 'node:fs';
import { messageOf, quoted, SpoolgcError } from './errors.js';

export const SAVE_AS_UTF8 =
  'Save it as UTF-8, not as UTF-16 or a Windows code page. In PowerShell, use Out-File -Encoding utf8.';

function refusal(path: string, what: string, problem: string, hint: string, cause?: unknown): SpoolgcError {
  return new SpoolgcError('INVALID_ARGUMENT', `The ${what} file ${quoted(path)} ${problem}.`, hint, {
    cause,
  });
}

/** All of a file that holds secrets. No error quotes it. */
export function readSecretText(path: string, what: string): string {
  let bytes;
  try {
    bytes = readFileSync(path);
  } catch (error) {
    throw refusal(path, what, `cannot be read: ${messageOf(error)}`, 'Check the path.', error);
  }
  if (!isUtf8(bytes) || bytes.includes(0)) throw refusal(path, what, 'is not UTF-8 text', SAVE_AS_UTF8);
  return bytes.toString();
}

/** A password or token kept in a file, without the byte-order mark and white space that editors and shells add. */
export function readSecretFile(path: string, what: string): string {
  // To trim(), a byte-order mark is white space.
  const secret = readSecretText(path, what).trim();
  if (secret === '') throw refusal(path, what, 'is empty', `Write the ${what} in it.`);
  if (/[\r\n]/.test(secret))
    throw refusal(path, what, 'has more than one line', `Leave only the ${what} in it.`);
  return secret;
}
