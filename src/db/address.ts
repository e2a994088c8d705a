import type { ConnectionOptions } from 'mysql2/promise';
import { readSecretFile } from '../core/secret-file.js';
import { parseFileAddress } from './address-file.js';
import { settingsInQuery } from './address-options.js';
import { badAddress, decode, malformedUrl } from './address-query.js';

export interface MysqlAddress {
  readonly engine: 'mysql';
  /** Without the password. With that put back, it is an address of the same database. */
  readonly name: string;
  readonly options: ConnectionOptions & { database: string };
  /** Whether the text that was parsed must be kept secret. */
  readonly holdsPassword?: boolean;
  /** The limit that the address sets, if any. */
  readonly connections?: number | undefined;
}

export type Address = MysqlAddress | { readonly engine: 'sqlite'; readonly name: string };

/** Ours, and those of JDBC, Rails and SQLAlchemy. */
const SCHEME =
  /^(jdbc:)?(mysql2?|mariadb|trilogy)(\+(pymysql|mysqldb|(mysql|mariadb)connector|aiomysql|asyncmy))?:\/\//i;
/** What follows the scheme. `URL` would refuse a user without a host, and drop a database named "." */
const PARTS = /^(?:([^:/?#]*)(?::([^/?#]*))?@)?([^/?#@]*)(?:\/([^?#]*?)\/?)?(?:\?([^#]*))?$/;
/** What a template leaves where its variable is not set. */
const UNFILLED = /^(undefined|null)$|\$[{(]|^\$[A-Z_]+$|\{\{/;

const LONGEST_NAME = 64;

/** Without TLS, MySQL 8 takes a password only under its public key, which an impostor could replace. */
export const KEY_RETRIEVAL = '?allowPublicKeyRetrieval=true';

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
  return { engine: 'mysql', name, options: { ...options, database } };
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

function parseMysqlUrl(address: string, needsDatabase: boolean): MysqlAddress {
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

/** A value from an env file or a secret often keeps its quotes or its line end. */
function unwrapped(address: string): string {
  return address
    .trim()
    .replace(/^(["'])(.*)\1$/s, '$2')
    .trim();
}

/** A server's address, which need name no database. */
export function parseServerAddress(given: string): MysqlAddress {
  const address = unwrapped(given);
  if (SCHEME.test(address)) return parseMysqlUrl(address, false);
  throw badAddress('of a replica does not start with mysql:// or mariadb://');
}

export function parseAddress(given: string): Address {
  const address = unwrapped(given);
  if (address === '') throw badAddress('is empty');
  if (SCHEME.test(address)) return withDatabase(parseMysqlUrl(address, true));
  return { engine: 'sqlite', name: parseFileAddress(address) };
}
