import { isPlainObject } from '../core/arguments.js';
import type { Value } from './sql.js';

/** How a query builder's open transaction runs plain SQL. On MySQL, `values` is always empty. */
export interface ConnectionAdapter {
  /** The builder's own transaction object. Calls that share one run in turn. */
  readonly transaction: object;
  select(text: string, values: Value[]): Promise<Record<string, unknown>[]>;
  /** Resolves to the number of rows changed. */
  change(text: string, values: Value[]): Promise<number>;
}

// Described by their shape, so that a program needs the types of neither driver.
export type Connection =
  | { beginTransaction: unknown; unprepare: unknown }
  | { inTransaction: boolean; prepare: unknown }
  | ConnectionAdapter;

export interface WriteOptions {
  /** The caller's open transaction. The call becomes part of it, and commits or rolls back with it. */
  connection?: Connection;
}

/** `{ connection }` may be one of a call's options, or follow them. */
export function joined<T>(options: T, write: WriteOptions | undefined): T {
  if (!write) return options;
  // Left for the call to refuse. Spread, a bare transaction could vanish, and the call commit by itself.
  if (!isPlainObject(write)) return write as T;
  return options === null || isPlainObject(options) ? { ...options, ...write } : options;
}
