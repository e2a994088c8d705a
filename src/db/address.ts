import { resolve } from 'node:path';
import type { ConnectionOptions } from 'mysql2/promise';
import { badAddress, optionsInQuery } from './address-options.js';

export interface MysqlAddress {
  readonly engine: 'mysql';
  /** Without the password. */
  readonly name: string;
  readonly options: ConnectionOptions & { database: string };
}

export type Address = MysqlAddress | { readonly engine: 'sqlite'; readonly name: string };

const MYSQL_URL = /^\s*(mysql|mariadb):\/\//i;

/** Without TLS, MySQL 8 takes a password only under its public key, which an impostor could replace. */
export const KEY_RETRIEVAL = '?allowPublicKeyRetrieval=true';

/** `query` is shown in the name, so that the name can be typed again. It holds no secret. */
export function mysqlAddress(
  options: ConnectionOptions,
  query = options.socketPath ? `?socket=${options.socketPath}` : '',
): MysqlAddress {
  const { user, host = 'localhost', port = 3306, socketPath, database = '' } = options;
  const server = socketPath ? 'localhost' : `${host.includes(':') ? `[${host}]` : host}:${port}`;
  const name = `mysql://${user ? `${user}@` : ''}${server}${database && `/${database}`}${query}`;
  return { engine: 'mysql', name, options: { ...options, database } };
}

export function withDatabase(address: MysqlAddress): MysqlAddress {
  if (address.options.database === '') throw badAddress('names no database');
  return address;
}

function parseMysqlUrl(address: string): MysqlAddress {
  const malformed = badAddress(
    'is not a valid URL',
    'Check the port, and percent-encode any of # / ? % in the password (# is %23).',
  );
  const url = URL.canParse(address) ? new URL(address) : undefined;
  // An @ beyond the host means that part of the password was taken for something else.
  if (!url || url.hash || (url.pathname + url.search).includes('@')) throw malformed;
  const decode = (part: string) => {
    try {
      return decodeURIComponent(part);
    } catch {
      throw malformed;
    }
  };
  const { password, ...options } = optionsInQuery(url.search);
  if (password !== undefined && url.password)
    throw badAddress('has both a password and a password-file', 'Keep one.');
  if (!url.hostname) throw badAddress('names no host');
  return mysqlAddress(
    {
      host: url.hostname.replace(/^\[|\]$/g, ''),
      port: url.port ? Number(url.port) : 3306,
      ...options,
      user: decode(url.username),
      password: password ?? decode(url.password),
      database: decode(url.pathname.slice(1).replace(/\/$/, '')),
    },
    url.search,
  );
}

/** A server's address, which need name no database. */
export function parseServerAddress(address: string): MysqlAddress {
  if (MYSQL_URL.test(address)) return parseMysqlUrl(address.trim());
  throw badAddress('of a replica does not start with mysql:// or mariadb://');
}

export function parseAddress(address: string): Address {
  if (address.trim() === '') throw badAddress('is empty');
  if (MYSQL_URL.test(address)) return withDatabase(parseMysqlUrl(address.trim()));
  // A mistyped URL must neither become a file nor have its password printed as a path.
  if (/:\/\/|^\s*(mysql|mariadb|sqlite|file):|:.*@/i.test(address)) {
    throw badAddress('looks like a URL, but does not start with mysql:// or mariadb://');
  }
  if (/\b(password|pwd)\s*=|\0/i.test(address)) throw badAddress('is neither a URL nor a path');
  if (address === ':memory:') throw badAddress('cannot be :memory:', 'Use the path of a temporary file.');
  return { engine: 'sqlite', name: resolve(address) };
}
