import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { messageOf, SpoolgcError } from '../core/errors.js';
import { refusalOf, type Endpoint } from './access.js';
import { plain, type HttpRoute, type Reply } from './routes.js';

const HEADERS = {
  'Cache-Control': 'no-store',
  'Content-Security-Policy':
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  'Referrer-Policy': 'no-referrer',
  'X-Content-Type-Options': 'nosniff',
};

export interface HttpServer {
  readonly url: string;
  close(): void;
}

async function replyTo(
  request: IncomingMessage,
  routes: ReadonlyMap<string, HttpRoute>,
  token: string | undefined,
): Promise<Reply> {
  const [path = '', query] = (request.url ?? '').split('?');
  const route = routes.get(path);
  const refusal = route?.isProbe ? undefined : refusalOf(request, token);
  if (refusal) return plain(...refusal);
  if (!route) return plain(404, 'Not found.');
  if (request.method !== 'GET' && request.method !== 'HEAD')
    return plain(405, 'Everything here is read-only.');
  return route.answer(new URLSearchParams(query));
}

export async function serve(
  endpoint: Endpoint,
  token: string | undefined,
  routes: ReadonlyMap<string, HttpRoute>,
): Promise<HttpServer> {
  const server = createServer((request, response) => {
    void replyTo(request, routes, token)
      .catch(() => plain(500, 'The request failed.'))
      .then(({ status, type, body }) => {
        if (status === 401) response.setHeader('WWW-Authenticate', 'Basic realm="spoolgc", charset="UTF-8"');
        if (status === 405) response.setHeader('Allow', 'GET, HEAD');
        response.writeHead(status, { ...HEADERS, 'Content-Type': type }).end(body);
      });
  });
  await once(server.listen(endpoint.port, endpoint.host), 'listening').catch((cause: unknown) => {
    const message = `Cannot listen on ${endpoint.host}:${endpoint.port}: ${messageOf(cause)}.`;
    throw new SpoolgcError('CANNOT_LISTEN', message, 'Choose another address.', { cause });
  });
  const { address, port } = server.address() as AddressInfo;
  return {
    url: `http://${address.includes(':') ? `[${address}]` : address}:${port}/`,
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}
