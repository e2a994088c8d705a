import { resolve } from 'node:path';
import type { ConnectionOptions } from 'mysql2/promise';
import { SpoolgcError } from '../core/errors.js';

export interface MysqlAddress {
  readonly engine: 'mysql';
  /** Without the password. */
  readonly name: string;
  readonly options: ConnectionOptions & { database: string };
}

export type Address = MysqlAddress | { readonly engine: 'sqlite'; readonly name: string };

/** Without TLS, MySQL 8 takes a password only under its public key, which an impostor could replace. */
export const KEY_RETRIEVAL = '?allowPublicKeyRetrieval=true';

/** Never quotes the address, which may hold a password. */
function badAddress(problem: string, hint?: string): SpoolgcError {
  return new SpoolgcError(
    'INVALID_ADDRESS',
    `The store's address ${problem}.`,
    hint ?? 'Use mysql://user:password@host:port/database, or the path of a SQLite file.',
  );
}

export function mysqlAddress(options: ConnectionOptions): MysqlAddress {
  const { user, host = 'localhost', port = 3306, socketPath, database } = options;
  if (!database) throw badAddress('names no database');
  const server = socketPath ? 'localhost' : `${host.includes(':') ? `[${host}]` : host}:${port}`;
  const name = `mysql://${user ? `${user}@` : ''}${server}/${database}${socketPath ? `?socket=${socketPath}` : ''}`;
  return { engine: 'mysql', name, options: { ...options, database } };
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
  if (url.search && url.search !== KEY_RETRIEVAL) {
    throw badAddress('has an unknown option after "?"', `The only option is ${KEY_RETRIEVAL}.`);
  }
  if (!url.hostname) throw badAddress('names no host');
  return mysqlAddress({
    host: url.hostname.replace(/^\[|\]$/g, ''),
    port: url.port ? Number(url.port) : 3306,
    allowPublicKeyRetrieval: url.search === KEY_RETRIEVAL,
    user: decode(url.username),
    password: decode(url.password),
    database: decode(url.pathname.slice(1).replace(/\/$/, '')),
  });
}

export function parseAddress(address: string): Address {
  if (address.trim() === '') throw badAddress('is empty');
  if (/^\s*(mysql|mariadb):\/\//i.test(address)) return parseMysqlUrl(address.trim());
  // A mistyped URL must neither become a file nor have its password printed as a path.
  if (/:\/\/|^\s*(mysql|mariadb|sqlite|file):|:.*@/i.test(address)) {
    throw badAddress('looks like a URL, but does not start with mysql:// or mariadb://');
  }
  if (/\b(password|pwd)\s*=|\0/i.test(address)) throw badAddress('is neither a URL nor a path');
  if (address === ':memory:') throw badAddress('cannot be :memory:', 'Use the path of a temporary file.');
  return { engine: 'sqlite', name: resolve(address) };
}
