import { checkFields, isPlainObject } from '../core/arguments.js';
import { SpoolgcError } from '../core/errors.js';
import type { Value } from './sql.js';

/** How a query builder's open transaction runs plain SQL. The places of `values` are `?` on SQLite and `$1` on PostgreSQL. MySQL gets none. */
export interface ConnectionAdapter {
  /** The builder's own transaction object. Calls that share one run in turn. */
  readonly transaction: object;
  select(text: string, values: Value[]): Promise<Record<string, unknown>[]>;
  /** Resolves to the number of rows changed. */
  change(text: string, values: Value[]): Promise<number>;
  /** @internal The driver's own connection, if the builder hands it over. */
  readonly driver?: (() => Promise<unknown>) | undefined;
  /** @internal The same, of a builder whose transactions are synchronous. */
  readonly driverAtOnce?: () => object;
  /** @internal The engine that the builder is set up for, if it tells. */
  readonly engine?: string | undefined;
  /** @internal True if it runs no statement once its transaction has ended. */
  readonly refusesOnceEnded?: boolean;
}

// Described by their shape, so that a program needs the types of no driver.
export type Connection =
  | { beginTransaction: unknown; unprepare: unknown }
  | { escapeIdentifier: unknown; query: unknown }
  | { inTransaction: boolean; prepare: unknown }
  | ConnectionAdapter;

export interface WriteOptions {
  /** The caller's open transaction. The call becomes part of it, and commits or rolls back with it. */
  connection?: Connection;
}

/** `{ connection }` may be one of a call's options, or follow them. */
export function joined<T>(options: T, write: WriteOptions | undefined): T {
  if (write === undefined) return options;
  checkFields(write, 'The last argument', ['connection']);
  // Left for the call to refuse. Spread, it could pass for no options at all.
  if (!isPlainObject(options)) return options;
  if ('connection' in options && 'connection' in write && options.connection !== write.connection) {
    const problem = 'Two connections were given, in the options and after them. Nothing was written.';
    throw new SpoolgcError('INVALID_CONNECTION', problem, 'Pass one.');
  }
  return { ...options, ...write };
}
