import { readSecretFile } from '../core/secret-file.js';
import { badAddress, decode, malformedUrl } from './address-query.js';

// What the URLs of MySQL and PostgreSQL servers have in common.

/** What follows the scheme. `URL` would refuse a user without a host, and drop a database named "." */
const PARTS = /^(?:([^:/?#]*)(?::([^/?#]*))?@)?([^/?#@]*)(?:\/([^?#]*?)\/?)?(?:\?([^#]*))?$/;
/** What a template leaves where its variable is not set. */
const UNFILLED = /^(undefined|null)$|\$[{(]|^\$[A-Z_]+$|\{\{/;

/** A part that was left out is empty. */
export interface ServerUrl {
  readonly user: string;
  readonly password: string;
  /** As it was written, less the brackets of an IPv6 address. */
  readonly host: string;
  readonly port: string;
  readonly database: string;
  /** Still encoded. */
  readonly query: string;
}

export function splitServerUrl(afterScheme: string, needsDatabase: boolean): ServerUrl {
  const [whole, user, password = '', server = '', database = '', query = ''] = PARTS.exec(afterScheme) ?? [];
  if (whole === undefined || /[\t\r\n]/.test(whole)) throw malformedUrl();
  // An @ beyond the host may mean that part of the password was taken for something else.
  if (database.includes('@') && (user === undefined || !needsDatabase || /[/:]/.test(database)))
    throw malformedUrl();
  if (server.includes(',')) throw severalHosts();
  if (!URL.canParse(`any://${server}`)) throw malformedUrl();
  if (UNFILLED.test(database)) {
    throw badAddress(
      'has an unset variable in place of the name of its database',
      'Set the variable. If the database really has that name, percent-encode it.',
    );
  }
  const { hostname, port } = new URL(`any://${server}`);
  return {
    user: decode(user ?? ''),
    password: decode(password),
    host: hostname.replace(/^\[|\]$/g, ''),
    port,
    database: decode(database),
    query,
  };
}

export function severalHosts(): Error {
  return badAddress('names several hosts', 'Name one, or a proxy in front of them.');
}

/** The user and the password, which may stand before the @ or among the options. */
export function loginOf(
  url: ServerUrl,
  inQuery: Record<'user' | 'password' | 'passwordFile', string | undefined>,
): { user: string; password: string | undefined; holdsPassword: boolean } {
  if (url.user && inQuery.user) throw badAddress('names its user twice', 'Keep one.');
  if ([url.password, inQuery.password, inQuery.passwordFile].filter(Boolean).length > 1)
    throw badAddress('has more than one password or password-file', 'Keep one.');
  const written = url.password || inQuery.password;
  return {
    user: inQuery.user ?? url.user,
    password: inQuery.passwordFile ? readSecretFile(inQuery.passwordFile, 'password') : written,
    holdsPassword: Boolean(written),
  };
}

/** Letters of any script stay readable. */
export function encode(part: string): string {
  const escaped = (character: string) =>
    Buffer.from(character).toString('hex').replace(/../g, '%$&').toUpperCase();
  return part.replace(/[^\p{L}\p{M}\p{N}_.-]|^(?=undefined$|null$)./gu, escaped);
}

export function encodePath(path: string): string {
  return path.split('/').map(encode).join('/');
}

/** What stands between a URL's scheme and its options. */
export function placeText(
  user: string | undefined,
  host: string,
  port: number | undefined,
  database: string,
): string {
  const server = (host.includes(':') ? `[${host}]` : host) + (port === undefined ? '' : `:${port}`);
  return `${user ? `${encode(user)}@` : ''}${server}${database && `/${encode(database)}`}`;
}
