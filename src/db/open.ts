import type { ConnectionOptions } from 'mysql2/promise';
import { invalid } from '../core/arguments.js';
import { mysqlAddress, parseAddress, withDatabase, type Address } from './address.js';
import type { Database } from './database.js';
import { databaseFailure } from './failures.js';
import { ensureSchema } from './migrations.js';
import { MysqlDatabase } from './mysql.js';
import { SqliteDatabase } from './sqlite.js';

/** A mysql2 pool, of either the promise or the callback API. */
export interface MysqlPool {
  getConnection: unknown;
}

/** The options that say where a server is and how to log in. */
const REACH_OPTIONS = [
  ...['host', 'port', 'socketPath', 'localAddress', 'stream', 'ssl', 'database'],
  ...['user', 'password', 'password2', 'password3', 'passwordSha1', 'authPlugins', 'enableCleartextPlugin'],
  ...['serverPublicKey', 'allowPublicKeyRetrieval', 'authSwitchHandler', 'insecureAuth'],
];

/** A mysql2 that is too old to have these options always does what they allow. */
const BEFORE_THEY_WERE_OPTIONS = { allowPublicKeyRetrieval: true, enableCleartextPlugin: true };

/**
 * A pool only lends its address. Borrowing its connections would hang once the application had them all,
 * and would tie the store to its session settings.
 */
function addressOfPool(pool: unknown): Address {
  type Configured =
    { pool?: Configured; config?: { connectionConfig?: Record<string, unknown> } } | undefined;
  const config = ((pool as Configured)?.pool ?? (pool as Configured))?.config?.connectionConfig;
  if (!config) throw invalid("The store's address", pool, 'a URL, a path or a mysql2 pool');
  const settings: Record<string, unknown> = { ...BEFORE_THEY_WERE_OPTIONS, ...config };
  const given = REACH_OPTIONS.filter((name) => settings[name]).map((name) => [name, settings[name]]);
  return withDatabase(mysqlAddress(Object.fromEntries(given) as ConnectionOptions));
}

export async function openDatabase(
  where: string | MysqlPool,
  options: { migrate: boolean; connections?: number },
): Promise<Database> {
  const address = typeof where === 'string' ? parseAddress(where) : addressOfPool(where);
  const db =
    address.engine === 'mysql'
      ? new MysqlDatabase(address, options.connections ?? address.connections)
      : await SqliteDatabase.open(address.name, options.migrate);
  try {
    if (options.migrate && db instanceof MysqlDatabase) await db.createIfMissing();
    await ensureSchema(db, options.migrate);
    return db;
  } catch (error) {
    await db.close();
    throw databaseFailure(error, db.name);
  }
}
