import { isIPv6 } from 'node:net';
import { userInfo } from 'node:os';
import type { Client, ClientConfig } from 'pg';
import { SECOND } from '../../core/time.js';
import {
  badAddress,
  badValue,
  countIn,
  decode,
  isTrue,
  unwrapped,
  type QueryOption,
} from '../address-query.js';
import { encodePath, loginOf, placeText, severalHosts, splitServerUrl } from '../server-url.js';
import { AddressOptions, CONNECTIONS, SEARCH_PATH } from './address-options.js';
import { securityIn } from './address-tls.js';

const TARGETS = ['read-write', 'read-only', 'primary', 'standby'] as const;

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
  /** Whether a server that offers no TLS is used without it. */
  readonly isTlsOptional?: boolean;
  readonly needsChannelBinding?: boolean;
  /** True if the address says that it leads to a pooler. Most are found out without that. */
  readonly isPooled?: boolean | undefined;
  /** The only kind of server that will do. */
  readonly target?: (typeof TARGETS)[number] | undefined;
  /** What an application's pool does to each new connection. */
  readonly onConnect?: ((client: Client) => Promise<void>) | undefined;
}

/** libpq's, and those of JDBC, SQLAlchemy and the PostGIS adapters. */
const SCHEME = /^(jdbc:)?(postgres(ql)?|postgis)(\+(psycopg(2|2cffi|_async)?|asyncpg|pg8000))?:\/\//i;
const HOST_OR_FOLDER = /^(\/|[\p{L}\p{M}\p{N}_.-]+$)/u;
/** The server would cut a longer name short. */
const NAME_BYTES = 63;

export function isPostgresUrl(address: string): boolean {
  return SCHEME.test(address);
}

/** `options` are shown so that the name can be typed again. They hold no secret. */
export function nameOf(
  { user, host, port, database }: { user: string; host: string; port: number; database: string },
  options: readonly string[],
): string {
  const isSocket = host.startsWith('/');
  const query = [...(isSocket ? [`host=${encodePath(host)}`] : []), ...options].join('&');
  return `postgres://${placeText(user, isSocket ? 'localhost' : host, port, database)}${query && `?${query}`}`;
}

/** `options` with a search path added, as the server reads them. */
export function withSearchPath(options: string | undefined, searchPath: string): string {
  return `${options ?? ''} -c search_path=${searchPath.replace(/[\\\s]/g, '\\$&')}`.trimStart();
}

function checkedName(name: string, what: string): string {
  if (Buffer.byteLength(name) <= NAME_BYTES) return name;
  throw badAddress(`names a ${what} that no server allows`, `Use at most ${NAME_BYTES} bytes.`);
}

function schemaIn(option: QueryOption): string {
  if (option.value.startsWith('pg_'))
    throw badValue(option, 'Names that start with pg_ belong to the server.');
  return checkedName(option.value, 'schema');
}

function portIn(option: QueryOption): number {
  if (!/^[1-9]\d*$/.test(option.value) || Number(option.value) > 65_535)
    throw badValue(option, 'Use one port, from 1 to 65535.');
  return Number(option.value);
}

/** Zero is for ever to libpq. The store never waits that long, and takes its own limit. */
function timeoutIn(option: QueryOption): number | undefined {
  return option.value === '0' ? undefined : countIn(option) * SECOND;
}

function targetIn(option: QueryOption): PostgresAddress['target'] {
  const target = TARGETS.find((word) => word === option.value);
  if (target || ['any', 'prefer-standby'].includes(option.value)) return target;
  throw badValue(option, `Use any, ${TARGETS.join(', ')} or prefer-standby.`);
}

/** Unless `needsDatabase`, the address may be a server's, and then its `database` is empty. */
export function parsePostgresUrl(given: string, needsDatabase = false): PostgresAddress {
  const address = unwrapped(given);
  if (!isPostgresUrl(address)) throw badAddress('does not start with postgres:// or postgresql://');
  const url = splitServerUrl(address.replace(SCHEME, ''), needsDatabase);
  const options = new AddressOptions(url.query);
  const read = <T>(option: QueryOption | undefined, as: (option: QueryOption) => T) => option && as(option);

  // Never from the environment: a store must not be made in whichever database a shell happens to name.
  const database = checkedName(options.written('dbname')?.value ?? url.database, 'database');
  if (needsDatabase && database === '') throw badAddress('names no database');
  // As in libpq, an option outranks the same part of the URL, which outranks the environment.
  const host = options.written('host')?.value ?? (decode(url.host) || options.find('host')?.value);
  if (!host)
    throw badAddress('names no host', "Name one, or the socket's folder, as in ?host=/var/run/postgresql.");
  if (host.includes(',')) throw severalHosts();
  if (!HOST_OR_FOLDER.test(host) && !isIPv6(host))
    throw badAddress(
      'has a host that is not a name, an IP address or a folder',
      'Check it, and give any port by itself.',
    );
  const port =
    read(url.port ? options.written('port') : options.find('port'), portIn) ?? Number(url.port || 5432);
  const login = loginOf(url, {
    user: options.written('user')?.value,
    password: options.written('password')?.value,
    passwordFile: options.written('passwordfile')?.value,
  });
  const place = {
    user: login.user || (options.find('user')?.value ?? userInfo().username),
    host,
    port,
    database,
  };

  const { isTlsOptional, needsChannelBinding, ...security } = securityIn(options, host.startsWith('/'));
  // Frameworks write the spaces of this one as a form does.
  const settings = read(options.find('options'), ({ text, value }) =>
    text === '' ? value : decode(text.replace(/^.*?=/, '').replace(/(^|\+)(-c)\+|\+(?=--)/g, ' $2 ')).trim(),
  );
  const searchPath = options.written(...SEARCH_PATH)?.value;
  return {
    name: nameOf(place, options.shown),
    config: {
      ...place,
      ...security,
      password: login.password || options.find('password')?.value,
      options: searchPath ? withSearchPath(settings, searchPath) : settings,
      application_name: options.find('applicationname')?.value,
      connectionTimeoutMillis: read(options.find('connecttimeout'), timeoutIn),
    },
    schema: read(options.written('schema'), schemaIn),
    holdsPassword: login.holdsPassword,
    connections: read(options.written(...CONNECTIONS), countIn),
    isTlsOptional,
    needsChannelBinding,
    isPooled: read(options.written('pgbouncer'), isTrue),
    target: read(options.find('targetsessionattrs'), targetIn),
  };
}
