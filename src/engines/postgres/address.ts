import type { ClientConfig } from 'pg';
import { badAddress, decode, malformedUrl, readQuery } from '../address-query.js';

export interface PostgresAddress {
  /** Without the password. With that put back, it is an address of the same store. */
  readonly name: string;
  readonly config: ClientConfig & { database: string };
  /** Left out, it is found on the search path. */
  readonly schema?: string | undefined;
  /** Whether the text that was parsed must be kept secret. */
  readonly holdsPassword?: boolean;
  /** The limit that the address sets, if any. */
  readonly connections?: number | undefined;
}

export function isPostgresUrl(address: string): boolean {
  return /^postgres(ql)?:\/\//i.test(address);
}

export function parsePostgresUrl(address: string): PostgresAddress {
  if (!URL.canParse(address)) throw malformedUrl();
  const url = new URL(address);
  const options = readQuery(url.search.slice(1), ['schema'], 'Remove it.');
  const config = {
    host: url.hostname.replace(/^\[|\]$/g, ''),
    port: Number(url.port || 5432),
    user: decode(url.username),
    password: decode(url.password),
    database: decode(url.pathname.slice(1)),
  };
  if (config.database === '') throw badAddress('names no database');
  const name = `postgres://${url.username}@${url.hostname}:${config.port}${url.pathname}${url.search}`;
  return { name, config, schema: options[0]?.value, holdsPassword: config.password !== '' };
}
