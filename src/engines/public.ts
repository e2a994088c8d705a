// What the package exports that names a driver or a query builder.

export { fromDrizzle } from './adapters/drizzle.js';
export { fromKnex } from './adapters/knex.js';
export { fromKysely } from './adapters/kysely.js';
export { fromPrisma } from './adapters/prisma.js';
export { fromSequelize } from './adapters/sequelize.js';
export { fromTypeOrm } from './adapters/typeorm.js';
export type { MysqlPool, PostgresPool } from './open.js';
