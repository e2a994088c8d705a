import { inspect } from 'node:util';
import { isError, shareAcrossCopies } from './realms.js';

/** Every code is stable. docs/library.md says what to do about each. */
export type ErrorCode =
  // Opening a store
  | 'INVALID_ADDRESS'
  | 'STORE_NOT_FOUND'
  | 'NOT_A_STORE'
  | 'STORE_TOO_NEW'
  | 'MIGRATION_NEEDED'
  | 'UNSUPPORTED_SERVER'
  | 'STORE_CLOSED'
  | 'STORE_MOVED'
  | 'COPY_UNFINISHED'
  | 'TARGET_IN_USE'
  | 'CANNOT_LISTEN'
  // The database
  | 'ACCESS_DENIED'
  | 'UNREACHABLE'
  | 'READ_ONLY'
  | 'DISK_FULL'
  | 'LOCK_TIMEOUT'
  | 'TRANSACTION_TOO_LARGE'
  | 'RETRY_TRANSACTION'
  | 'COMMIT_UNKNOWN'
  | 'WRITE_FAILED'
  | 'DATABASE_ERROR'
  // What the caller passed
  | 'INVALID_ARGUMENT'
  | 'LIMIT_EXCEEDED'
  | 'INVALID_CONNECTION'
  | 'STREAM_FAILED'
  | 'INVALID_MESSAGE'
  | 'RELIABILITY_REFUSED'
  // What the store holds
  | 'NO_SUBSCRIBERS'
  | 'UNKNOWN_SUBSCRIPTION'
  | 'UNKNOWN_HOLDER'
  | 'SUBSCRIPTION_CONFLICT'
  | 'NAME_TAKEN'
  | 'WOULD_DROP_MESSAGES'
  | 'THRESHOLD_REACHED'
  | 'MESSAGE_GONE'
  | 'MESSAGE_DAMAGED'
  | 'UNKNOWN_PART'
  | 'LEASE_LOST'
  // Archives
  | 'UNKNOWN_ARCHIVE'
  | 'ARCHIVE_CONFLICT'
  | 'ARCHIVE_FAILED'
  // The broker
  | 'UNDECLARED'
  | 'CONTRACT_VIOLATION'
  | 'CONVERSATION_ENDED'
  // An archive's folder
  | 'ARCHIVE_UNAVAILABLE'
  | 'ARCHIVE_DAMAGED';

export class SpoolgcError extends Error {
  override readonly name = 'SpoolgcError';

  constructor(
    readonly code: ErrorCode,
    message: string,
    /** The next step, as a sentence. */
    readonly hint: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

shareAcrossCopies(SpoolgcError, 'SpoolgcError');

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is SpoolgcError {
  return error instanceof SpoolgcError && codes.includes(error.code);
}

/** Anything at all can be thrown, also what has no `toString`. */
export function messageOf(error: unknown): string {
  const text = isError(error) ? error.message : error;
  return typeof text === 'string' ? text : inspect(text);
}

/** An address can turn up in any argument by mistake. Its password may itself hold an @. */
function withoutPassword(given: string): string {
  const text = given.replace(/([?&]\w*password=).*/is, '$1***');
  const scheme = text.indexOf('://');
  const [colon, at] = [text.indexOf(':', scheme + 1), text.lastIndexOf('@')];
  return scheme >= 0 && colon >= 0 && colon < at ? text.slice(0, colon) + text.slice(at) : text;
}

/** Says what sets an object apart, since it is often refused where another kind of object would do. */
function kindOf(value: object): string {
  if (Array.isArray(value)) return 'an array';
  const prototype = Object.getPrototypeOf(value) as { constructor?: { name?: unknown } } | null;
  if (prototype === null || Object.getPrototypeOf(prototype) === null) {
    const fields = Object.keys(value);
    if (fields.length === 0) return 'an empty object';
    const names = fields.slice(0, 3).map(quoted).join(', ') + (fields.length > 3 ? ' and more' : '');
    return `an object with the ${fields.length === 1 ? 'field' : 'fields'} ${names}`;
  }
  const name = prototype.constructor?.name;
  if (typeof name !== 'string' || name === '' || name === 'Object')
    return 'an object with a prototype of its own';
  return ['Buffer', 'Date', 'Map', 'Promise', 'Set'].includes(name) ? `a ${name}` : `an instance of ${name}`;
}

/** A caller's value as it appears in a message: quoted, escaped, short and without a password. */
export function quoted(value: unknown): string {
  if (typeof value === 'string') {
    const text = withoutPassword(value);
    return JSON.stringify(text.length > 80 ? `${text.slice(0, 80)}…` : text);
  }
  if (typeof value === 'function') return 'a function';
  if (typeof value === 'bigint') return `the BigInt ${value}`;
  if (typeof value === 'object' && value !== null) return kindOf(value);
  return String(value);
}

/** As opposed to the failures that any message would meet, such as a lost connection or a full disk. */
export function mayComeFromData(error: unknown): boolean {
  return !(error instanceof SpoolgcError) || hasCode(error, 'TRANSACTION_TOO_LARGE', 'DATABASE_ERROR');
}
