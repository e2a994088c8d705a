import type { Address, Database } from '../db/database.js';
import { ensureSchema } from '../db/migrations.js';
import { badAddress, unwrapped } from './address-query.js';
import {
  addressOfPool,
  isMysqlUrl,
  parseMysqlUrl,
  withDatabase,
  type MysqlAddress,
} from './mysql/address.js';
import { MYSQL, MysqlDatabase } from './mysql/database.js';
import { isPostgresUrl, parsePostgresUrl, type PostgresAddress } from './postgres/address.js';
import { POSTGRES, PostgresDatabase } from './postgres/database.js';
import { parseFileAddress } from './sqlite/address.js';
import { SQLITE, SqliteDatabase } from './sqlite/database.js';

// The only list of the engines.

/** A mysql2 pool, of either the promise or the callback API. */
export interface MysqlPool {
  getConnection: unknown;
}

export type StoreAddress = string | MysqlPool;

function onMysql(address: MysqlAddress): Address {
  return { ...address, engine: MYSQL, open: (options) => MysqlDatabase.open(address, options) };
}

function onPostgres(address: PostgresAddress): Address {
  return { ...address, engine: POSTGRES, open: (options) => PostgresDatabase.open(address, options) };
}

export function parseAddress(given: string): Address {
  const address = unwrapped(given);
  if (address === '') throw badAddress('is empty');
  if (isMysqlUrl(address)) return onMysql(withDatabase(parseMysqlUrl(address, true)));
  if (isPostgresUrl(address)) return onPostgres(parsePostgresUrl(address));
  const name = parseFileAddress(address);
  return { engine: SQLITE, name, open: (options) => SqliteDatabase.open(name, options) };
}

export async function openDatabase(
  where: StoreAddress,
  { migrate, connections }: { migrate: boolean; connections?: number | undefined },
): Promise<Database> {
  const address = typeof where === 'string' ? parseAddress(where) : onMysql(addressOfPool(where));
  const db = await address.open({ mayCreate: migrate, connections });
  try {
    await ensureSchema(db, migrate);
    return db;
  } catch (error) {
    await db.close();
    throw error;
  }
}
