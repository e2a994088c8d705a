import { quoted, SpoolgcError } from './errors.js';
import { LIMITS } from './limits.js';

export function invalid(what: string, value: unknown, expected: string, hint = 'Correct it and try again.') {
  return new SpoolgcError('INVALID_ARGUMENT', `${what} must be ${expected}, not ${quoted(value)}.`, hint);
}

export function pastLimit(what: string, actual: number, limit: number, unit: string, hint: string) {
  const [found, allowed] = [actual.toLocaleString('en-US'), limit.toLocaleString('en-US')];
  return new SpoolgcError('LIMIT_EXCEEDED', `${what}: ${found} ${unit}, and the limit is ${allowed}.`, hint);
}

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== 'object' || value === null) return false;
  // Not compared with Object.prototype, which differs between realms.
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

export function isSynchronousConnection(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return false;
  // The last is Drizzle's own object. It is refused, and that must undo its transaction too.
  return (
    ('inTransaction' in value && 'prepare' in value) ||
    'driverAtOnce' in value ||
    ('resultKind' in value && value.resultKind === 'sync')
  );
}

/** Checks the fields that mean the same in every call. */
function checkCommonField(field: string, value: unknown): void {
  if (field === 'connection' && (value === undefined || value === null)) {
    // Most often a transaction that was looked for under the wrong name.
    throw new SpoolgcError(
      'INVALID_CONNECTION',
      `The connection is ${String(value)}. Nothing was written.`,
      'Pass the open transaction. For a call that commits by itself, leave the field out.',
    );
  }
  if (value === undefined) return;
  if (field === 'signal' && !(value instanceof AbortSignal)) throw invalid(field, value, 'an AbortSignal');
  if (/^on[A-Z]/.test(field) && typeof value !== 'function') throw invalid(field, value, 'a function');
}

/** For an option that the others leave with nothing to do. */
export function withoutEffect(option: string, circumstance: string, hint = 'Leave it out.') {
  return new SpoolgcError('INVALID_ARGUMENT', `${option} has no effect ${circumstance}.`, hint);
}

/** Refuses unknown fields, so that a misspelt `dryRun` or `connection` is never ignored. */
export function checkFields<T extends object>(
  value: T,
  what: string,
  known: readonly (keyof T & string)[],
): T {
  if (!isPlainObject(value)) throw invalid(what, value, `a plain object with any of: ${known.join(', ')}`);
  for (const field of Object.keys(value)) {
    if (!(known as readonly string[]).includes(field)) {
      throw new SpoolgcError(
        'INVALID_ARGUMENT',
        `Unknown field ${quoted(field)} in ${what.charAt(0).toLowerCase()}${what.slice(1)}.`,
        `The fields are: ${known.join(', ')}.`,
      );
    }
    checkCommonField(field, value[field]);
  }
  return value;
}

/** Any text short enough for an indexed column. */
export function checkKey(value: unknown, what: string): string {
  if (typeof value !== 'string' || value === '' || !value.isWellFormed()) {
    throw invalid(what, value, 'well-formed text that is not empty');
  }
  const bytes = Buffer.byteLength(value);
  if (bytes > LIMITS.nameBytes) {
    throw pastLimit(`${what} is too long`, bytes, LIMITS.nameBytes, 'bytes', 'Use a shorter one.');
  }
  return value;
}

export function checkName(value: unknown, what: string): string {
  const name = checkKey(value, what);
  if (/\p{Cc}/u.test(name)) throw invalid(what, name, 'free of control characters');
  return name;
}

export function checkFlag(value: unknown, what: string): boolean {
  if (value !== undefined && typeof value !== 'boolean') throw invalid(what, value, 'true or false');
  return value ?? false;
}

export function checkCount(value: unknown, what: string, most = Number.MAX_SAFE_INTEGER): number {
  if (typeof value !== 'number' || !Number.isInteger(value) || value < 1) {
    throw invalid(what, value, 'a whole number from 1');
  }
  if (value > most) throw invalid(what, value, `at most ${most.toLocaleString('en-US')}`);
  return value;
}

export function checkChoice<const T extends string>(value: unknown, what: string, choices: readonly T[]): T {
  if (!choices.includes(value as T)) throw invalid(what, value, `one of ${choices.join(', ')}`);
  return value as T;
}

/** Applies `check` to a value that was given. */
export function optional<T>(value: unknown, what: string, check: (value: unknown, what: string) => T) {
  return value === undefined ? undefined : check(value, what);
}

export const LONGEST_LISTING = 100_000;

/** Of a listing whose only option is its length. */
export function limitOf(options: { limit?: number }): number {
  return checkCount(checkFields(options, 'The options', ['limit']).limit ?? 50, 'limit', LONGEST_LISTING);
}

/** An id that was left out by mistake must never mean "all". */
export function checkOneOrAll(id: unknown, all: unknown, what: string): void {
  if (checkFlag(all, 'all') !== (id !== undefined)) return;
  const hint = 'Pass an id, or all: true (--all).';
  throw new SpoolgcError('INVALID_ARGUMENT', `Name either one ${what} or all of them.`, hint);
}
