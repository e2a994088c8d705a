import type { ConnectionOptions } from 'mysql2/promise';
import { invalid } from '../../core/arguments.js';
import { badAddress, unwrapped } from '../address-query.js';
import { encodePath, loginOf, placeText, splitServerUrl } from '../server-url.js';
import { settingsInQuery } from './address-options.js';

export interface MysqlAddress {
  /** Without the password. With that put back, it is an address of the same database. */
  readonly name: string;
  readonly options: ConnectionOptions & { database: string };
  /** Whether the text that was parsed must be kept secret. */
  readonly holdsPassword?: boolean;
  /** The limit that the address sets, if any. */
  readonly connections?: number | undefined;
}

/** Ours, and those of JDBC, Rails and SQLAlchemy. */
const SCHEME =
  /^(jdbc:)?(mysql2?|mariadb|trilogy)(\+(pymysql|mysqldb|(mysql|mariadb)connector|aiomysql|asyncmy))?:\/\//i;

const LONGEST_NAME = 64;

/** `query` is shown in the name, so that the name can be typed again. It holds no secret. */
export function mysqlAddress(
  options: ConnectionOptions,
  query = options.socketPath ? `?socket=${encodePath(options.socketPath)}` : '',
): MysqlAddress {
  const { user, host = 'localhost', port = 3306, socketPath, database = '' } = options;
  const place = socketPath
    ? placeText(user, 'localhost', undefined, database)
    : placeText(user, host, port, database);
  return { name: `mysql://${place}${query}`, options: { ...options, database } };
}

export function withDatabase(address: MysqlAddress): MysqlAddress {
  const { database } = address.options;
  if (database === '') throw badAddress('names no database');
  if (database.length > LONGEST_NAME || / $|[\u{10000}-\u{10ffff}]/u.test(database)) {
    throw badAddress(
      'names a database that no server allows',
      `Use at most ${LONGEST_NAME} characters, with no emoji and no space at the end.`,
    );
  }
  return address;
}

export function isMysqlUrl(address: string): boolean {
  return SCHEME.test(address);
}

export function parseMysqlUrl(address: string, needsDatabase: boolean): MysqlAddress {
  const url = splitServerUrl(address.replace(SCHEME, ''), needsDatabase);
  const given = settingsInQuery(url.query, /^(jdbc:)?mariadb/i.test(address));
  if (!url.host && !given.driver.socketPath) throw badAddress('names no host');
  const { holdsPassword, ...login } = loginOf(url, given);
  const options = {
    host: url.host || 'localhost',
    port: url.port ? Number(url.port) : 3306,
    ...given.driver,
    ...login,
    database: url.database,
  };
  return { ...mysqlAddress(options, given.shown), holdsPassword, connections: given.connections };
}

/** A server's address, which need name no database. */
export function parseServerAddress(given: string): MysqlAddress {
  const address = unwrapped(given);
  if (SCHEME.test(address)) return parseMysqlUrl(address, false);
  throw badAddress('of a replica does not start with mysql:// or mariadb://');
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
export function addressOfPool(pool: unknown): MysqlAddress {
  type Configured =
    { pool?: Configured; config?: { connectionConfig?: Record<string, unknown> } } | undefined;
  const config = ((pool as Configured)?.pool ?? (pool as Configured))?.config?.connectionConfig;
  if (!config) throw invalid("The store's address", pool, 'a URL, a path, or a pool of pg or mysql2');
  const settings: Record<string, unknown> = { ...BEFORE_THEY_WERE_OPTIONS, ...config };
  const given = REACH_OPTIONS.filter((name) => settings[name]).map((name) => [name, settings[name]]);
  return withDatabase(mysqlAddress(Object.fromEntries(given) as ConnectionOptions));
}
