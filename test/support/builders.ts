import { PrismaBetterSqlite3 } from '@prisma/adapter-better-sqlite3';
import { PrismaMariaDb } from '@prisma/adapter-mariadb';
import { PrismaPg } from '@prisma/adapter-pg';
import prismaPackage from '@prisma/client/package.json' with { type: 'json' };
import { getPrismaClient } from '@prisma/client/runtime/client';
import Sqlite from 'better-sqlite3';
import createKnex from 'knex';
import { CamelCasePlugin, Kysely, MysqlDialect, PostgresDialect, sql, SqliteDialect } from 'kysely';
import { createPool } from 'mysql2';
import pg from 'pg';
import { DataSource } from 'typeorm';
import { onTestFinished } from 'vitest';
import { fromKnex, fromKysely, fromPrisma, fromTypeOrm } from '../../src/index.js';
import { connectionOptions } from './mysql-address.js';

// Each builder is set up to reshape results, as applications' are. `driverOptions` go to mysql2 or pg.

/** Calls the one for the address's engine. */
function byEngine(address: string, makers: Record<'postgres' | 'mysql' | 'sqlite', () => unknown>) {
  return makers[/^(postgres|mysql)/.exec(address)?.[0] ?? 'sqlite']();
}

function renameColumns(result) {
  if (Array.isArray(result)) return result.map(renameColumns);
  if (result?.constructor !== Object) return result;
  return Object.fromEntries(Object.entries(result).map(([name, value]) => [name.toUpperCase(), value]));
}

export const knex = {
  name: 'Knex',
  adapt: fromKnex,
  async open(address: string, driverOptions = {}) {
    const instance = createKnex({
      ...byEngine(address, {
        postgres: () => ({ client: 'pg', connection: { connectionString: address, ...driverOptions } }),
        mysql: () => ({ client: 'mysql2', connection: { ...connectionOptions(address), ...driverOptions } }),
        sqlite: () => ({
          client: 'better-sqlite3',
          connection: { filename: address },
          useNullAsDefault: true,
        }),
      }),
      postProcessResponse: renameColumns,
    });
    onTestFinished(() => instance.destroy());
    return {
      notTransactions: [instance],
      transaction: (action) => instance.transaction(action),
      run: (trx, text) => trx.raw(text),
    };
  },
};

export const kysely = {
  name: 'Kysely',
  adapt: fromKysely,
  async open(address: string, driverOptions = {}) {
    const db = new Kysely({
      dialect: byEngine(address, {
        postgres: () =>
          new PostgresDialect({
            pool: new pg.Pool({ connectionString: address, ...driverOptions }).on('error', () => {}),
          }),
        mysql: () =>
          new MysqlDialect({ pool: createPool({ ...connectionOptions(address), ...driverOptions }) }),
        sqlite: () => new SqliteDialect({ database: new Sqlite(address) }),
      }),
      plugins: [new CamelCasePlugin()],
    });
    onTestFinished(() => db.destroy());
    return {
      notTransactions: [db],
      transaction: (action) => db.transaction().execute(action),
      run: (trx, text) => sql.raw(text).execute(trx),
    };
  },
};

export const typeOrm = {
  name: 'TypeORM',
  adapt: fromTypeOrm,
  async open(address: string, driverOptions = {}) {
    const source = await new DataSource(
      byEngine(address, {
        postgres: () => ({ type: 'postgres', url: address, extra: driverOptions }),
        mysql: () => ({ type: 'mysql', url: address, extra: driverOptions }),
        sqlite: () => ({ type: 'better-sqlite3', database: address }),
      }),
    ).initialize();
    onTestFinished(() => source.destroy());
    return {
      source,
      notTransactions: [source, source.manager, source.createQueryRunner()],
      transaction: (action) => source.transaction(action),
      run: (manager, text) => manager.query(text),
    };
  },
};

/**
 * The class that `prisma generate` writes for a schema without models. The `prisma` package is left out
 * because installing it downloads an engine from outside the npm registry.
 */
function prismaClientClass(provider: string) {
  const compiler = `@prisma/client/runtime/query_compiler_fast_bg.${provider}`;
  return getPrismaClient({
    previewFeatures: [],
    clientVersion: prismaPackage.version,
    engineVersion: '',
    activeProvider: provider,
    inlineSchema: `datasource db {\n  provider = "${provider}"\n}\n`,
    runtimeDataModel: { models: {}, enums: {}, types: {} },
    parameterizationSchema: { strings: [], graph: 'AAAA' },
    compilerWasm: {
      importName: './query_compiler_fast_bg.js',
      getRuntime: () => import(`${compiler}.mjs`),
      async getQueryCompilerWasmModule() {
        const { wasm } = await import(`${compiler}.wasm-base64.mjs`);
        return new WebAssembly.Module(Buffer.from(wasm, 'base64'));
      },
    },
  });
}

export const prisma = {
  name: 'Prisma',
  adapt: fromPrisma,
  async open(address: string, { useTextProtocol = true } = {}) {
    const adapter = byEngine(address, {
      postgres: () => new PrismaPg({ connectionString: address }),
      mysql: () =>
        new PrismaMariaDb(
          { ...connectionOptions(address), connectionLimit: 2, allowPublicKeyRetrieval: true },
          { useTextProtocol },
        ),
      sqlite: () => new PrismaBetterSqlite3({ url: address }),
    });
    const PrismaClient = prismaClientClass(adapter.provider.replace('postgres', 'postgresql'));
    const client = new PrismaClient({
      adapter,
      transactionOptions: { maxWait: 60_000, timeout: 60_000 },
    });
    onTestFinished(() => client.$disconnect());
    return {
      notTransactions: [client, client.$extends({})],
      transaction: (action) => client.$transaction(action),
      run: (tx, text) => tx.$executeRawUnsafe(text),
    };
  },
};

export const builders = [knex, kysely, typeOrm, prisma];
