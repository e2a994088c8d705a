import { setImmediate } from 'node:timers/promises';
import type { Connection as MysqlConnection } from 'mysql2';
import { messageOf, SpoolgcError } from '../core/errors.js';
import { guarded } from '../core/public-methods.js';
import type { ConnectionAdapter } from '../db/connection.js';
import type { Outcome } from '../db/database.js';
import { refused } from '../db/joining.js';
import type { Value } from '../db/sql.js';
import { sendBorrowed } from './mysql/executor.js';

// The builders are described by their shape, so that a program needs only the one that it uses.

interface KnexTransaction {
  readonly client: { acquireConnection(): unknown };
  isCompleted(): boolean;
}

interface KyselyTransaction {
  readonly isTransaction: boolean;
  withoutPlugins(): {
    executeQuery(query: object): Promise<{ rows: unknown[]; numAffectedRows?: bigint | undefined }>;
  };
}

interface TypeOrmQueryRunner {
  readonly isTransactionActive: boolean;
  readonly isReleased: boolean;
  connect(): Promise<unknown>;
}

interface TypeOrmEntityManager {
  readonly queryRunner?: TypeOrmQueryRunner | undefined;
}

interface PrismaTransaction {
  $queryRawUnsafe(text: string, ...values: unknown[]): PromiseLike<unknown>;
  $executeRawUnsafe(text: string, ...values: unknown[]): PromiseLike<number>;
}

type Run = (text: string, values: Value[], returnsRows: boolean) => Promise<Outcome>;

/** By what Kysely and Prisma call them. */
const ENGINES: Record<string, string> = {
  PostgresAdapter: 'postgres',
  MysqlAdapter: 'mysql',
  SqliteAdapter: 'sqlite',
  postgresql: 'postgres',
  mysql: 'mysql',
  sqlite: 'sqlite',
};

function adapter(transaction: unknown, run: Run, dialect = ''): ConnectionAdapter {
  return {
    engine: ENGINES[dialect],
    transaction: Object(transaction) as object,
    refusesOnceEnded: true,
    select: async (text, values) => [...(await run(text, values, true)).rows],
    change: async (text, values) => (await run(text, values, false)).affected,
  };
}

function adapterOf<Given>(name: string, adapt: (given: Given) => ConnectionAdapter) {
  return guarded(name, adapt, { sync: 1 });
}

function has(given: unknown, member: string): boolean {
  return (Object(given) as Record<string, unknown>)[member] !== undefined;
}

function notOpen(builder: string, example: string): SpoolgcError {
  return new SpoolgcError(
    'INVALID_CONNECTION',
    `The connection is not an open ${builder} transaction. Nothing was written.`,
    `Pass the argument of the callback in \`${example}\`, and await the call inside that callback.`,
  );
}

/** Goes past the builder, whose hooks reshape results and whose errors and logs quote message bodies. */
function onDriver(transaction: unknown, reach: () => Promise<unknown>): ConnectionAdapter {
  async function driver(): Promise<unknown> {
    const connection = await reach();
    const isMysql = has(connection, 'unprepare') && has(connection, 'promise');
    if (isMysql || has(connection, 'inTransaction') || has(connection, 'escapeIdentifier')) return connection;
    throw new SpoolgcError(
      'INVALID_CONNECTION',
      "The query builder's driver is not supported. Nothing was written.",
      'Configure the builder with pg, mysql2 or better-sqlite3.',
    );
  }
  async function run(text: string): Promise<Outcome> {
    const connection = await driver();
    if (has(connection, 'promise')) return sendBorrowed((connection as MysqlConnection).promise(), { text });
    const engine = has(connection, 'inTransaction') ? 'sqlite' : 'postgres';
    throw refused(`is to ${engine}, but the store is on mysql`, "Use one to the store's own database.");
  }
  return { ...adapter(transaction, run), driver };
}

/** A Knex transaction, as a call's `connection`. */
export const fromKnex = adapterOf('fromKnex', (trx: KnexTransaction): ConnectionAdapter => {
  return onDriver(trx, async () => {
    // Once the transaction has ended, its connection may be serving another.
    if (!has(trx, 'isCompleted') || trx.isCompleted()) throw notOpen('Knex', 'knex.transaction(...)');
    return await trx.client.acquireConnection();
  });
});

/** The entity manager or the query runner of a TypeORM transaction, as a call's `connection`. */
export const fromTypeOrm = adapterOf(
  'fromTypeOrm',
  (source: TypeOrmEntityManager | TypeOrmQueryRunner): ConnectionAdapter => {
    const runner = has(source, 'queryRunner')
      ? (source as TypeOrmEntityManager).queryRunner
      : (source as TypeOrmQueryRunner | undefined);
    return onDriver(runner, async () => {
      if (!runner?.isTransactionActive || runner.isReleased) {
        throw notOpen('TypeORM', 'dataSource.transaction(...)');
      }
      return runner.connect();
    });
  },
);

/** A Kysely transaction, as a call's `connection`. */
export const fromKysely = adapterOf('fromKysely', (trx: KyselyTransaction): ConnectionAdapter => {
  const refusal = () => notOpen('Kysely', 'db.transaction().execute(...)');
  const { getExecutor } = Object(trx) as { getExecutor?: () => { adapter?: object } };
  const run: Run = async (text, values) => {
    if (!has(trx, 'withoutPlugins') || !trx.isTransaction) throw refusal();
    try {
      // What Kysely's own CompiledQuery.raw builds.
      const { rows, numAffectedRows } = await trx.withoutPlugins().executeQuery({
        sql: text,
        parameters: values,
        query: { kind: 'RawNode', sqlFragments: [text], parameters: [] },
        queryId: { queryId: 'spoolgc' },
      });
      return { rows: rows as Outcome['rows'], affected: Number(numAffectedRows ?? 0) };
    } catch (error) {
      // Kysely gives these no code.
      throw /^Transaction is already /.test(messageOf(error)) ? refusal() : error;
    }
  };
  return adapter(trx, run, getExecutor?.call(trx).adapter?.constructor.name);
});

interface PrismaError {
  code?: string;
  meta?: { driverAdapterError?: { cause?: { originalCode?: string; originalMessage?: string } } };
}

const PRISMA_TRANSACTION_ENDED = 'P2028';

/** The driver's error inside one of Prisma's, whose own message may quote the call. */
function driverErrorOf({ code, meta }: PrismaError): Error {
  const { originalCode = code, originalMessage } = meta?.driverAdapterError?.cause ?? {};
  return Object.assign(new Error(originalMessage ?? `Prisma failed with ${code ?? 'no code'}`), {
    code: originalCode,
    errno: Number(originalCode) || undefined,
  });
}

/** The client of an interactive Prisma transaction, as a call's `connection`. */
export const fromPrisma = adapterOf('fromPrisma', (tx: PrismaTransaction): ConnectionAdapter => {
  const refusal = () => notOpen('Prisma', 'prisma.$transaction(...)');
  const run: Run = async (text, values, returnsRows) => {
    // A transaction's client is the whole client less a few methods, such as this one.
    if (!has(tx, '$queryRawUnsafe') || has(tx, '$connect')) throw refusal();
    // Prisma batches the statements of one tick. If one fails, those behind it resolve without having run.
    await setImmediate();
    try {
      return returnsRows
        ? { rows: (await tx.$queryRawUnsafe(text, ...values)) as Outcome['rows'], affected: 0 }
        : { rows: [], affected: await tx.$executeRawUnsafe(text, ...values) };
    } catch (thrown) {
      const error = Object(thrown) as PrismaError;
      throw error.code === PRISMA_TRANSACTION_ENDED ? refusal() : driverErrorOf(error);
    }
  };
  return adapter(tx, run, (Object(tx) as { _activeProvider?: string })._activeProvider);
});
