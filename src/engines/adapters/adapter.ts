import { SpoolgcError } from '../../core/errors.js';
import { guarded } from '../../core/public-methods.js';
import type { ConnectionAdapter } from '../../db/connection.js';
import type { Outcome } from '../../db/database.js';
import type { Value } from '../../db/sql.js';

// The builders are described by their shape, so that a program needs only the one that it uses.

export type Run = (text: string, values: Value[], returnsRows: boolean) => Promise<Outcome>;

/** By what the builders call them. */
const ENGINES: Record<string, string> = {
  PostgresAdapter: 'postgres',
  MysqlAdapter: 'mysql',
  SqliteAdapter: 'sqlite',
  postgresql: 'postgres',
  postgres: 'postgres',
  mariadb: 'mysql',
  mysql: 'mysql',
  sqlite: 'sqlite',
};

export function adapter(transaction: unknown, run: Run, dialect = ''): ConnectionAdapter {
  return {
    engine: ENGINES[dialect],
    transaction: Object(transaction) as object,
    refusesOnceEnded: true,
    select: async (text, values) => [...(await run(text, values, true)).rows],
    change: async (text, values) => (await run(text, values, false)).affected,
  };
}

export function adapterOf<Given>(name: string, adapt: (given: Given) => ConnectionAdapter) {
  return guarded(name, adapt, { sync: 1 });
}

export function has(given: unknown, member: string): boolean {
  return (Object(given) as Record<string, unknown>)[member] !== undefined;
}

export function notOpen(builder: string, example: string): SpoolgcError {
  return new SpoolgcError(
    'INVALID_CONNECTION',
    `The connection is not an open ${builder} transaction. Nothing was written.`,
    `Pass the argument of the callback in \`${example}\`, and await the call inside that callback.`,
  );
}

export function unsupportedDriver(supported: string): SpoolgcError {
  return new SpoolgcError(
    'INVALID_CONNECTION',
    "The query builder's driver is not supported. Nothing was written.",
    `Configure the builder with ${supported}.`,
  );
}

/** Fails each call that it is passed to, before any statement. */
export function refusing(transaction: unknown, refusal: () => SpoolgcError): ConnectionAdapter {
  return adapter(transaction, () => Promise.reject(refusal()));
}
