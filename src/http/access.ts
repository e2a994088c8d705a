import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { invalid } from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';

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
      `Listening on ${quoted(host)}, beyond loopback, needs a token.`,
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

/** The status and text with which to refuse the request, if it is to be refused. */
export function refusalOf(request: IncomingMessage, token: string | undefined): [number, string] | undefined {
  if (token === undefined) {
    // Otherwise a web page could point a name of its own at this machine, and read what is served here.
    const host = (request.headers.host ?? '').replace(/:\d+$/, '');
    return isLoopback(host) ? undefined : [403, 'Without a token, the Host header must name loopback.'];
  }
  const digest = (text: string) => createHash('sha256').update(text).digest();
  const given = tokenIn(request.headers.authorization);
  return given !== undefined && timingSafeEqual(digest(given), digest(token))
    ? undefined
    : [401, 'Send the token as a Bearer token, or as the password with any user name.'];
}
