import { randomBytes, randomInt } from 'node:crypto';
import { v7 } from 'uuid';
import { quoted, SpoolgcError } from './errors.js';

/** An id inside the package: 32 lowercase hex digits, which sort as the stored bytes do. */
export type Id = string;

export const ID_BYTES = 16;
export const LOWEST_ID: Id = '0'.repeat(32);
export const HIGHEST_ID: Id = 'f'.repeat(32);

const last = { msecs: 0, seq: 0 };
const scratch = Buffer.alloc(ID_BYTES);
let entropy = Buffer.alloc(0);

/** Ascending within a process. Asking the system for random bytes each time would be a fifth of a publish to memory. */
export function newId(): Id {
  const now = Date.now();
  if (now > last.msecs) [last.msecs, last.seq] = [now, randomInt(2 ** 30)];
  if (entropy.length === 0) entropy = randomBytes(256 * ID_BYTES);
  const random = entropy;
  entropy = entropy.subarray(ID_BYTES);
  return v7({ msecs: last.msecs, seq: ++last.seq, random }, scratch).toString('hex');
}

export function idBytes(id: Id): Buffer {
  return Buffer.from(id, 'hex');
}

export function formatId(id: Id): string {
  return `${id.slice(0, 8)}-${id.slice(8, 12)}-${id.slice(12, 16)}-${id.slice(16, 20)}-${id.slice(20)}`;
}

const ID_TEXT = /^(?:[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{32})$/i;

/** Accepts an id as printed, or as SQL's HEX() shows it. */
function parse(text: unknown, what: string, hint: string): Id {
  if (typeof text !== 'string' || !ID_TEXT.test(text))
    throw new SpoolgcError('INVALID_ARGUMENT', `${quoted(text)} is not ${what}.`, hint);
  return text.replaceAll('-', '').toLowerCase();
}

export function parseId(text: unknown): Id {
  const hint = 'Use the id that publish returned, such as 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71.';
  return parse(text, 'a message id', hint);
}

export function parseHandle(text: unknown): Id {
  const hint = 'Use the one that begin returned, or the property "conversation" of a message.';
  return parse(text, "a conversation's handle", hint);
}

/** A random number that every driver reads back exactly. */
export function newNonce(): number {
  return randomInt(1, 2 ** 48 - 1);
}
