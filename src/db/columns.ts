import { quoted, SpoolgcError } from '../core/errors.js';
import type { Id } from '../core/ids.js';

// What a driver returns for a column depends on its options, which may be an application's. So every query
// says what its columns are, and these read whichever form arrives.

export type Column<T> = (value: unknown) => T;
export type Columns = Record<string, Column<unknown>>;
export type Row<C extends Columns> = { readonly [Name in keyof C]: ReturnType<C[Name]> };

export function bytes(value: unknown): Buffer {
  if (Buffer.isBuffer(value)) return value;
  if (value instanceof Uint8Array) return Buffer.from(value.buffer, value.byteOffset, value.byteLength);
  throw new SpoolgcError(
    'INVALID_CONNECTION',
    `The connection returned ${quoted(typeof value)} for a binary column.`,
    'Make its typeCast option or plugins leave BINARY and BLOB columns as bytes.',
  );
}

export function id(value: unknown): Id {
  return bytes(value).toString('hex');
}

export function text(value: unknown): string {
  return typeof value === 'string' ? value : bytes(value).toString();
}

/** NULL, as SUM gives over no rows, is 0. */
export function int(value: unknown): number {
  return Number(value instanceof Uint8Array ? text(value) : value);
}

export function flag(value: unknown): boolean {
  return int(value) !== 0;
}

export function oneOf<T extends string>(): Column<T> {
  return text as Column<T>;
}

export function json<T>(): Column<T> {
  return (value) => JSON.parse(text(value)) as T;
}

export function nullable<T>(column: Column<T>): Column<T | undefined> {
  return (value) => (value === null || value === undefined ? undefined : column(value));
}

export const optionalText = nullable(text);
export const optionalInt = nullable(int);
