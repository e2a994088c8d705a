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
import { scriptInSchema } from './postgres/migrating.js';
import { addressOfPostgresPool, isPostgresPool } from './postgres/pool-address.js';
import { parseFileAddress } from './sqlite/address.js';
import { SQLITE, SqliteDatabase } from './sqlite/database.js';

// Picks the engine for an address.

/** A mysql2 pool, of either the promise or the callback API. */
export interface MysqlPool {
  getConnection: unknown;
}

/** A pool of pg. */
export interface PostgresPool {
  readonly totalCount: number;
  connect: unknown;
}

export type StoreAddress = string | PostgresPool | MysqlPool;

function onMysql(address: MysqlAddress): Address {
  return { ...address, engine: MYSQL, open: (options) => MysqlDatabase.open(address, options) };
}

function onPostgres(address: PostgresAddress): Address {
  return {
    ...address,
    engine: POSTGRES,
    placeScript: (script) => scriptInSchema(script, address.schema),
    open: (options) => PostgresDatabase.open(address, options),
  };
}

export function parseAddress(given: string): Address {
  const address = unwrapped(given);
  if (address === '') throw badAddress('is empty');
  if (isMysqlUrl(address)) return onMysql(withDatabase(parseMysqlUrl(address, true)));
  if (isPostgresUrl(address)) return onPostgres(parsePostgresUrl(address, true));
  const name = parseFileAddress(address);
  return { engine: SQLITE, name, open: (options) => SqliteDatabase.open(name, options) };
}

function addressOf(where: StoreAddress): Address {
  if (typeof where === 'string') return parseAddress(where);
  return isPostgresPool(where) ? onPostgres(addressOfPostgresPool(where)) : onMysql(addressOfPool(where));
}

export async function openDatabase(
  where: StoreAddress,
  { migrate, connections }: { migrate: boolean; connections?: number | undefined },
): Promise<Database> {
  const db = await addressOf(where).open({ mayCreate: migrate, connections });
  try {
    await ensureSchema(db, migrate);
    return db;
  } catch (error) {
    await db.close();
    throw error;
  }
}
