// Compiled by adapters-orms.test.ts, and never run.
import type { BetterSQLite3Database } from 'drizzle-orm/better-sqlite3';
import type { MySql2Database } from 'drizzle-orm/mysql2';
import type { NodePgDatabase } from 'drizzle-orm/node-postgres';
import type { PostgresJsDatabase } from 'drizzle-orm/postgres-js';
import type { Sequelize } from 'sequelize';
import { fromDrizzle, fromSequelize } from '../../dist/src/engines/public.js';

declare const [onPg, onPostgresJs, onMysql]: [NodePgDatabase, PostgresJsDatabase, MySql2Database];
declare const [onSqlite, sequelize]: [BetterSQLite3Database, Sequelize];

await onPg.transaction((tx) => tx.transaction(async (inner) => [fromDrizzle(tx), fromDrizzle(inner)]));
await onPostgresJs.transaction(async (tx) => fromDrizzle(tx));
await onMysql.transaction(async (tx) => fromDrizzle(tx));
onSqlite.transaction((tx) => fromDrizzle(tx));
await sequelize.transaction(async (transaction) => fromSequelize(transaction));
fromSequelize(await sequelize.transaction());

// @ts-expect-error -- not a transaction
fromDrizzle(onPg);
// @ts-expect-error -- not a transaction
fromSequelize(sequelize);
