import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { checkFields, invalid, isPlainObject } from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { readSecretText } from '../core/secret-file.js';

export interface Endpoint {
  readonly host: string;
  readonly port: number;
}

function isLoopback(host: string): boolean {
  return /^(localhost|127(\.\d{1,3}){3}|::1|\[::1\])$/i.test(host);
}

/** `PORT`, `HOST:PORT` or `[IPV6]:PORT`. A bare port is on loopback. */
export function parseEndpoint(listen: string, token: string | undefined): Endpoint {
  const [, bracketed, plain, port] = /^(?:(?:\[([\da-f:.]+)\]|([\w.-]+))?:)?(\d{1,5})$/i.exec(listen) ?? [];
  if (port === undefined || Number(port) > 65_535)
    throw invalid('The address to listen on', listen, 'PORT or HOST:PORT');
  const host = bracketed ?? plain ?? '127.0.0.1';
  if (!isLoopback(host) && token === undefined) {
    throw new SpoolgcError(
      'INVALID_ARGUMENT',
      `Listening on ${quoted(host)}, beyond loopback, needs a token for the dashboard and the metrics.`,
      'Set SPOOLGC_TOKEN, or pass --token-file.',
    );
  }
  return { host, port: Number(port) };
}

/** The token of a Bearer header, or the password of a Basic one, which is what a browser can send. */
function tokenIn(authorization = ''): string | undefined {
  const [, scheme = '', credentials = ''] = /^(\w+) +(.+)$/.exec(authorization) ?? [];
  // Node reads a header's bytes as Latin-1.
  if (scheme.toLowerCase() === 'bearer') return Buffer.from(credentials, 'latin1').toString();
  return scheme.toLowerCase() === 'basic'
    ? Buffer.from(credentials, 'base64')
        .toString()
        .replace(/^[^:]*:/, '')
    : undefined;
}

const digest = (text: string) => createHash('sha256').update(text).digest();

/** The status and text with which to refuse the request, if it is to be refused. */
export function refusalOf(request: IncomingMessage, token: string | undefined): [number, string] | undefined {
  if (token === undefined) {
    // Otherwise a web page could point a name of its own at this machine, and read what is served here.
    const host = (request.headers.host ?? '').replace(/:\d+$/, '');
    return isLoopback(host) ? undefined : [403, 'Without a token, the Host header must name loopback.'];
  }
  const given = tokenIn(request.headers.authorization);
  return given !== undefined && timingSafeEqual(digest(given), digest(token))
    ? undefined
    : [401, 'Send the token as a Bearer token, or as the password with any user name.'];
}

export const RIGHTS = ['publish', 'consume', 'operate'] as const;

export type Right = (typeof RIGHTS)[number];

export interface ApiToken {
  /** From 16 to 512 visible ASCII characters. */
  token: string;
  /** All three by default. */
  rights?: readonly Right[] | undefined;
}

/** No error here quotes what it was given, which may be a token. */
function badToken(message: string, hint = 'Make one with: openssl rand -hex 32'): SpoolgcError {
  return new SpoolgcError('INVALID_ARGUMENT', message, hint);
}

function checkApiToken(given: unknown, what: string): ApiToken {
  if (!isPlainObject(given)) throw badToken(`${what} is not an object.`, 'Pass { token, rights }.');
  const { token, rights = RIGHTS } = checkFields(given, 'An API token', ['token', 'rights']);
  if (typeof token !== 'string' || !/^[!-~]{16,512}$/.test(token))
    throw badToken(`${what} must be from 16 to 512 visible ASCII characters.`);
  const isRight = (right: unknown): right is Right => RIGHTS.includes(right as Right);
  if (!Array.isArray(rights) || rights.length === 0 || !rights.every(isRight))
    throw badToken(`${what} has rights that are not known.`, `List any of: ${RIGHTS.join(', ')}.`);
  return { token, rights };
}

export function checkApiTokens(given: unknown, readOnlyToken?: string): ApiToken[] {
  if (given === undefined) return [];
  if (!Array.isArray(given)) throw badToken('apiTokens is not an array.', 'Pass [{ token, rights }].');
  const tokens = given.map((one, index) => checkApiToken(one, `API token ${index + 1}`));
  if (tokens.some(({ token }) => token === readOnlyToken))
    throw badToken('An API token is the same as the read-only token, whose holders would gain its rights.');
  if (new Set(tokens.map(({ token }) => token)).size < tokens.length)
    throw badToken('An API token is given twice.', 'Give it once, with all its rights.');
  return tokens;
}

/** Each line has a token, and may go on with its rights. */
export function parseApiTokens(text: string, source: string): ApiToken[] {
  const lines = text.split(/\r?\n/);
  const tokens = lines.flatMap((line, index) => {
    const [token = '', rights] = line.trim().split(/\s+(.*)/s);
    if (token === '' || token.startsWith('#')) return [];
    const what = `The token ${lines.length > 1 ? `on line ${index + 1} of` : 'in'} ${source}`;
    // Otherwise `TOKEN,publish` would be a token with all rights.
    if (token.includes(',')) throw badToken(`${what} has a comma.`, 'Put a space before the rights.');
    return checkApiToken({ token, rights: rights?.split(/[\s,]+/) }, what);
  });
  if (tokens.length === 0) throw badToken(`There is no API token in ${source}.`);
  return tokens;
}

export function readApiTokens(path: string): ApiToken[] {
  return parseApiTokens(readSecretText(path, 'API token'), quoted(path));
}

/** Looks up the rights of an Authorization header. Basic does not count, since a browser sends it unasked. */
export function rightsLookup(tokens: readonly ApiToken[]): (authorization?: string) => Right[] {
  const known = tokens.map(({ token, rights = RIGHTS }) => ({ digest: digest(token), rights }));
  return (authorization = '') => {
    const given = digest(/^bearer +(.+)$/i.exec(authorization)?.[1] ?? '');
    const matches = known.filter((token) => timingSafeEqual(token.digest, given));
    return RIGHTS.filter((right) => matches.some(({ rights }) => rights.includes(right)));
  };
}
