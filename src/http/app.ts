import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { fastify, type FastifyReply, type FastifyRequest } from 'fastify';
import { messageOf, SpoolgcError } from '../core/errors.js';
import { LIMITS } from '../core/limits.js';
import { SECOND } from '../core/time.js';
import { refusalOf, type Endpoint } from './access.js';
import { ApiError, sendError } from './api/errors.js';
import { HTTP_LIMITS } from './limits.js';
import { plain, type Reply } from './routes.js';
import type { HttpServer, ServeOptions } from './server.js';
import { Sites } from './sites.js';
import { Traffic } from './traffic.js';

const HEADERS = new Map([
  ['Cache-Control', 'no-store'],
  [
    'Content-Security-Policy',
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  ],
  ['Referrer-Policy', 'no-referrer'],
  ['X-Content-Type-Options', 'nosniff'],
]);

/** The dashboard, the metrics and the probes: all that is read-only. */
async function page(
  request: FastifyRequest,
  reply: FastifyReply,
  sites: Sites,
  token?: string,
): Promise<Reply> {
  const [path = '', query] = request.url.split(/\?(.*)/s);
  const route = sites.of(request.raw).routes.get(path);
  const refusal = route?.isProbe ? undefined : refusalOf(request.raw, token);
  if (refusal?.[0] === 401) reply.header('WWW-Authenticate', 'Basic realm="spoolgc", charset="UTF-8"');
  if (refusal) return plain(...refusal);
  if (!route) {
    const location = sites.redirectFor(path);
    if (location === undefined) return plain(404, 'Not found.');
    reply.header('Location', location);
    return plain(308, 'The address ends in a slash.');
  }
  if (request.method === 'GET' || request.method === 'HEAD') return route.answer(new URLSearchParams(query));
  reply.header('Allow', 'GET, HEAD');
  return plain(405, 'Everything here is read-only.');
}

export async function startServer(endpoint: Endpoint, options: ServeOptions): Promise<HttpServer> {
  const limits = { ...HTTP_LIMITS, ...options.limits };
  const sites = new Sites(options);
  const traffic = new Traffic(limits);
  const app = fastify({
    http: {
      maxHeaderSize: limits.headerBytes,
      headersTimeout: limits.headersTime,
      connectionsCheckingInterval: Math.min(SECOND, limits.headersTime),
    },
    connectionTimeout: limits.silence,
    requestTimeout: limits.requestTime,
    keepAliveTimeout: limits.keepAlive,
    bodyLimit: limits.jsonBytes,
    exposeHeadRoutes: false,
    // Past any name, so that the store is the one to say what is wrong with it.
    routerOptions: { maxParamLength: 16 * LIMITS.nameBytes },
    rewriteUrl: (request) => sites.enter(request),
    frameworkErrors(error, request, reply) {
      reply.raw.setHeaders(HEADERS);
      void sendError(error, request, reply, options.logger);
    },
  });
  const { server } = app;
  server.maxConnections = limits.connections;

  const hasApi = [options, ...sites.all].some(({ apiTokens }) => apiTokens?.length);
  app.setErrorHandler((error, request, reply) => sendError(error, request, reply, options.logger));
  app.addHook('onRequest', async (request, reply) => {
    traffic.watch(request.raw, reply.raw);
    reply.raw.setHeaders(HEADERS);
    if (request.url.startsWith('/v1/')) {
      if (hasApi) return;
      throw new ApiError('API_OFF', 'The HTTP API is off.', 'Start the daemon with --api-token-file.');
    }
    const { status, type, body } = await page(request, reply, sites, options.token).catch(() =>
      plain(500, 'The request failed.'),
    );
    return reply.code(status).type(type).send(Buffer.from(body));
  });
  if (hasApi) {
    const { addApi } = await import('./api/index.js');
    await addApi(app, sites, traffic, options.apiTokens ?? []);
  }
  await app.ready();

  // Fastify's own `listen` would open a second server for `localhost`, outside these limits.
  await once(server.listen(endpoint.port, endpoint.host, limits.connections), 'listening').catch(
    (cause: unknown) => {
      const message = `Cannot listen on ${endpoint.host}:${endpoint.port}: ${messageOf(cause)}.`;
      throw new SpoolgcError('CANNOT_LISTEN', message, 'Choose another address.', { cause });
    },
  );
  // Unheard, running out of file descriptors would end the process.
  server.on('error', (error) =>
    options.logger?.error({ error: error.message }, 'cannot accept a connection'),
  );
  const { address, port } = server.address() as AddressInfo;
  let closed: Promise<void> | undefined;
  return {
    url: `http://${address.includes(':') ? `[${address}]` : address}:${port}/`,
    close() {
      if (!closed) server.close();
      return (closed ??= traffic.stop(() => server.closeAllConnections()));
    },
  };
}
