import { randomBytes } from 'node:crypto';
import { mkdir, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { invalid } from '../core/arguments.js';
import { raw } from '../db/sql.js';
import { badAddress, unwrapped } from './address-query.js';
import { isMysqlUrl, parseMysqlUrl } from './mysql/address.js';
import { parseAddress } from './open.js';
import { isPostgresUrl, parsePostgresUrl } from './postgres/address.js';

/** A place for a store that has a name of its own, and is removed whole: a folder, a schema or a database. */
export interface Throwaway {
  /** Of the server. Without one, `name` is the path of a folder. */
  readonly server?: string | undefined;
  readonly name: string;
}

interface Place {
  readonly address: string;
  /** Fails if it exists, so that what is removed later was made here. */
  create(): Promise<unknown>;
  remove(): Promise<unknown>;
}

const NAME = /^spoolgc_test_[0-9a-f]{24}$/;

export function newThrowaway(server: string | undefined): Throwaway {
  const name = `spoolgc_test_${randomBytes(12).toString('hex')}`;
  return server === undefined ? { name: join(tmpdir(), name) } : { server: unwrapped(server), name };
}

function inDatabase(server: string, database: string): string {
  return server.replace(/^(.*?:\/\/[^/?]*)[^?]*/, `$1/${database}`);
}

async function run(address: string, statement: string): Promise<void> {
  const db = await parseAddress(address).open({ mayCreate: false });
  try {
    await db.autocommit((tx) => tx.defer(raw(statement)));
  } finally {
    await db.close();
  }
}

function folderAt(path: string): Place {
  return {
    address: join(path, 'store.db'),
    create: () => mkdir(path, { mode: 0o700 }),
    remove: () => rm(path, { recursive: true, force: true, maxRetries: 3 }),
  };
}

function databaseOn(server: string, name: string): Place {
  const home = parseMysqlUrl(server, false).options.database
    ? server
    : inDatabase(server, 'information_schema');
  return {
    address: inDatabase(server, name),
    create: () => run(home, `CREATE DATABASE ${name}`),
    remove: () => run(home, `DROP DATABASE IF EXISTS ${name}`),
  };
}

function schemaOn(server: string, name: string): Place {
  const { config, schema } = parsePostgresUrl(server);
  if (schema !== undefined) throw badAddress('names a schema', 'Leave it out. A test store makes its own.');
  const home = config.database ? server : inDatabase(server, 'postgres');
  return {
    address: `${home}${home.includes('?') ? '&' : '?'}schema=${name}`,
    create: () => run(home, `CREATE SCHEMA ${name}`),
    remove: () => run(home, `DROP SCHEMA IF EXISTS ${name} CASCADE`),
  };
}

export function placeOf({ server, name }: Throwaway): Place {
  if (!NAME.test(server === undefined ? basename(name) : name))
    throw invalid('The name', name, "a test store's");
  if (server === undefined) return folderAt(name);
  if (isMysqlUrl(server)) return databaseOn(server, name);
  if (isPostgresUrl(server)) return schemaOn(server, name);
  throw badAddress(
    'of the server does not start with postgres:// or mysql://',
    'For a SQLite file, leave `server` out.',
  );
}
