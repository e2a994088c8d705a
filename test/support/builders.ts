import { PrismaBetterSqlite3 } from '@prisma/adapter-better-sqlite3';
import { PrismaMariaDb } from '@prisma/adapter-mariadb';
import prismaPackage from '@prisma/client/package.json' with { type: 'json' };
import { getPrismaClient } from '@prisma/client/runtime/client';
import Sqlite from 'better-sqlite3';
import createKnex from 'knex';
import { CamelCasePlugin, Kysely, MysqlDialect, sql, SqliteDialect } from 'kysely';
import { createPool } from 'mysql2';
import { DataSource } from 'typeorm';
import { onTestFinished } from 'vitest';
import { fromKnex, fromKysely, fromPrisma, fromTypeOrm } from '../../src/index.js';
import { connectionOptions } from './mysql-address.js';

// Each builder is set up to reshape results, as applications' are. `driverOptions` go to mysql2.

const isMysql = (address: string) => address.startsWith('mysql:');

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
      ...(isMysql(address)
        ? { client: 'mysql2', connection: { ...connectionOptions(address), ...driverOptions } }
        : { client: 'better-sqlite3', connection: { filename: address }, useNullAsDefault: true }),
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
      dialect: isMysql(address)
        ? new MysqlDialect({ pool: createPool({ ...connectionOptions(address), ...driverOptions }) })
        : new SqliteDialect({ database: new Sqlite(address) }),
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
      isMysql(address)
        ? { type: 'mysql', url: address, extra: driverOptions }
        : { type: 'better-sqlite3', database: address },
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
function prismaClientClass(provider: 'mysql' | 'sqlite') {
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
    const PrismaClient = prismaClientClass(isMysql(address) ? 'mysql' : 'sqlite');
    const client = new PrismaClient({
      adapter: isMysql(address)
        ? new PrismaMariaDb(
            { ...connectionOptions(address), connectionLimit: 2, allowPublicKeyRetrieval: true },
            { useTextProtocol },
          )
        : new PrismaBetterSqlite3({ url: address }),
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
