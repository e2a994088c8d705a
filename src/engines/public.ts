// What the package exports that names a driver or a query builder.

export { fromKnex, fromKysely, fromPrisma, fromTypeOrm } from './adapters.js';
export type { MysqlPool, PostgresPool } from './open.js';
