import type { Connection as MysqlConnection } from 'mysql2';
import type { ConnectionAdapter } from '../../db/connection.js';
import type { Outcome } from '../../db/database.js';
import { refused } from '../../db/joining.js';
import { sendBorrowed } from '../mysql/executor.js';
import { adapter, has, unsupportedDriver } from './adapter.js';

/** Goes past the builder, whose hooks reshape results and whose errors and logs quote message bodies. */
export function onDriver(transaction: unknown, reach: () => unknown): ConnectionAdapter {
  async function driver(): Promise<unknown> {
    const connection = await reach();
    const isMysql = has(connection, 'unprepare') && has(connection, 'promise');
    if (isMysql || has(connection, 'inTransaction') || has(connection, 'escapeIdentifier')) return connection;
    throw unsupportedDriver('pg, mysql2 or better-sqlite3');
  }
  async function run(text: string): Promise<Outcome> {
    const connection = await driver();
    if (has(connection, 'promise')) return sendBorrowed((connection as MysqlConnection).promise(), { text });
    const engine = has(connection, 'inTransaction') ? 'sqlite' : 'postgres';
    throw refused(`is to ${engine}, but the store is on mysql`, "Use one to the store's own database.");
  }
  return { ...adapter(transaction, run), driver };
}
