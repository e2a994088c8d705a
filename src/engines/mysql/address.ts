import type { ConnectionOptions } from 'mysql2/promise';
import { invalid } from '../../core/arguments.js';
import { readSecretFile } from '../../core/secret-file.js';
import { badAddress, decode, malformedUrl, unwrapped } from '../address-query.js';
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
/** What follows the scheme. `URL` would refuse a user without a host, and drop a database named "." */
const PARTS = /^(?:([^:/?#]*)(?::([^/?#]*))?@)?([^/?#@]*)(?:\/([^?#]*?)\/?)?(?:\?([^#]*))?$/;
/** What a template leaves where its variable is not set. */
const UNFILLED = /^(undefined|null)$|\$[{(]|^\$[A-Z_]+$|\{\{/;

const LONGEST_NAME = 64;

/** Letters of any script stay readable. */
function encode(part: string): string {
  const escaped = (character: string) =>
    Buffer.from(character).toString('hex').replace(/../g, '%$&').toUpperCase();
  return part.replace(/[^\p{L}\p{M}\p{N}_.-]|^(?=undefined$|null$)./gu, escaped);
}

/** `query` is shown in the name, so that the name can be typed again. It holds no secret. */
export function mysqlAddress(
  options: ConnectionOptions,
  query = options.socketPath ? `?socket=${options.socketPath.split('/').map(encode).join('/')}` : '',
): MysqlAddress {
  const { user, host = 'localhost', port = 3306, socketPath, database = '' } = options;
  const server = socketPath ? 'localhost' : `${host.includes(':') ? `[${host}]` : host}:${port}`;
  const name = `mysql://${user ? `${encode(user)}@` : ''}${server}${database && `/${encode(database)}`}${query}`;
  return { name, options: { ...options, database } };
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
  const [whole, user, password = '', server = '', database = '', query = ''] =
    PARTS.exec(address.replace(SCHEME, '')) ?? [];
  if (whole === undefined || /[\t\r\n]/.test(whole) || !URL.canParse(`mysql://${server}`))
    throw malformedUrl();
  // An @ beyond the host may mean that part of the password was taken for something else.
  if (database.includes('@') && (user === undefined || !needsDatabase || /[/:]/.test(database)))
    throw malformedUrl();
  if (UNFILLED.test(database)) {
    throw badAddress(
      'has an unset variable in place of the name of its database',
      'Set the variable. If the database really has that name, percent-encode it.',
    );
  }
  const given = settingsInQuery(query, /^(jdbc:)?mariadb/i.test(address));
  const { hostname, port } = new URL(`mysql://${server}`);
  if (!hostname && !given.driver.socketPath) throw badAddress('names no host');
  if (server.includes(',')) throw badAddress('names several hosts', 'Name one, or a proxy in front of them.');
  if (user && given.user) throw badAddress('names its user twice', 'Keep one.');
  if ([password, given.password, given.passwordFile].filter(Boolean).length > 1)
    throw badAddress('has more than one password or password-file', 'Keep one.');
  const written = password ? decode(password) : given.password;
  const options = {
    host: hostname.replace(/^\[|\]$/g, '') || 'localhost',
    port: port ? Number(port) : 3306,
    ...given.driver,
    user: given.user ?? decode(user ?? ''),
    password: given.passwordFile ? readSecretFile(given.passwordFile, 'password') : written,
    database: decode(database),
  };
  return {
    ...mysqlAddress(options, given.shown),
    holdsPassword: Boolean(written),
    connections: given.connections,
  };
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
  if (!config) throw invalid("The store's address", pool, 'a URL, a path or a mysql2 pool');
  const settings: Record<string, unknown> = { ...BEFORE_THEY_WERE_OPTIONS, ...config };
  const given = REACH_OPTIONS.filter((name) => settings[name]).map((name) => [name, settings[name]]);
  return withDatabase(mysqlAddress(Object.fromEntries(given) as ConnectionOptions));
}
