import { sql } from 'drizzle-orm';
import { drizzle as onMysql2 } from 'drizzle-orm/mysql2';
import { drizzle as onNodePostgres } from 'drizzle-orm/node-postgres';
import { drizzle as onPostgresJs } from 'drizzle-orm/postgres-js';
import { createPool } from 'mysql2';
import pg from 'pg';
import postgresJs from 'postgres';
import { Sequelize } from 'sequelize';
import { onTestFinished } from 'vitest';
import { fromDrizzle, fromSequelize } from '../../src/index.js';
import { builders } from './builders.js';
import { connectionOptions } from './mysql-address.js';

// Like those of builders.ts, but not for SQLite, where Drizzle is synchronous and Sequelize is refused.
// Each has a pool of one, so that a transaction gets the connection of the one before it.

const garble = () => 'garbled';
const TYPES = [16, 17, 20, 23, 25];

function drizzleOn(driver: string, connect) {
  return {
    name: `Drizzle on ${driver}`,
    adapt: fromDrizzle,
    async open(address: string) {
      const logged = [];
      const db = connect(address, { logger: { logQuery: (text) => logged.push(text) } });
      onTestFinished(() => db.$client.end());
      return {
        logged,
        notTransactions: [db],
        transaction: (action) => db.transaction(action),
        nested: (tx, action) => tx.transaction(action),
        run: (tx, text) => tx.execute(sql.raw(text)),
      };
    },
  };
}

function sequelizeOn(dialect: string, dialectOptions = {}) {
  return {
    name: `Sequelize on ${dialect}`,
    adapt: fromSequelize,
    async open(address: string) {
      const logged = [];
      const sequelize = new Sequelize(address.replace(/^\w+/, dialect), {
        logging: (text) => logged.push(text),
        pool: { max: 1 },
        dialectOptions,
      });
      onTestFinished(() => sequelize.close());
      return {
        sequelize,
        logged,
        notTransactions: [sequelize],
        transaction: (action) => sequelize.transaction(action),
        nested: (transaction, action) => sequelize.transaction({ transaction }, action),
        run: (transaction, text) => sequelize.query(text, { transaction }),
      };
    },
  };
}

export const drizzleOnPostgresJs = drizzleOn('postgres.js', (address, config) => {
  const types = { garbled: { to: 600, from: TYPES, parse: garble, serialize: String } };
  return onPostgresJs(postgresJs(address, { max: 1, transform: postgresJs.camel, types }), config);
});

export const serverBuilders = {
  sqlite: [],
  postgres: [
    drizzleOn('node-postgres', (connectionString, config) => {
      const pool = new pg.Pool({ connectionString, max: 1, types: { getTypeParser: () => garble } });
      pool.on('error', () => {});
      return onNodePostgres(pool, config);
    }),
    drizzleOnPostgresJs,
    sequelizeOn('postgres'),
  ],
  mysql: [
    drizzleOn('mysql2', (address, config) => {
      const options = {
        ...connectionOptions(address),
        connectionLimit: 1,
        typeCast: (field) => field.string(),
      };
      return onMysql2(createPool(options).promise(), config);
    }),
    sequelizeOn('mysql'),
    sequelizeOn('mariadb', { allowPublicKeyRetrieval: true, logParam: true }),
  ],
};

export const buildersOn = ({ name }) => [...builders, ...serverBuilders[name]];
