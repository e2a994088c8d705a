import swagger from '@fastify/swagger';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { Type } from 'typebox';
import { quoted } from '../../core/errors.js';
import { VERSION } from '../../core/package.js';
import type { Store } from '../../open-store.js';
import { type ApiToken, type Right, RIGHTS, rightsLookup } from '../access.js';
import type { Sites } from '../sites.js';
import type { Traffic } from '../traffic.js';
import { addActions } from './actions.js';
import { addConsuming } from './consume.js';
import { ApiError, badRequest } from './errors.js';
import { addInspection } from './inspect.js';
import { addMessages } from './messages.js';
import { addPublishing } from './publish.js';
import { type Api, choice, ERROR, fields, replies } from './schemas.js';
import { addSettings } from './settings.js';
import { beStrict } from './validation.js';

declare module 'fastify' {
  interface FastifyRequest {
    /** The store that the path names. */
    readonly store: Store;
    rights: readonly Right[];
  }
  interface FastifyContextConfig {
    /** A token needs one of them. */
    rights?: readonly Right[];
  }
}

const GROUPS: [rights: Right[], add: (api: Api, traffic: Traffic) => void | Promise<void>][] = [
  [['publish'], addPublishing],
  [['consume'], addConsuming],
  [['consume', 'operate'], addMessages],
  [['operate'], addInspection],
  [['operate'], addSettings],
  [['operate'], addActions],
];

/** Refuses what would be read wrongly, and not refused, further on. */
function checkEncoding({ url, headers }: FastifyRequest): void {
  try {
    decodeURIComponent(url);
  } catch {
    throw badRequest('The query is not percent-encoded UTF-8.');
  }
  if ((headers['content-encoding'] ?? 'identity') !== 'identity')
    throw new ApiError(
      'UNSUPPORTED_TYPE',
      'Content-Encoding is not supported.',
      'Send the bytes as they are to be stored.',
    );
}

function addGuard(app: FastifyInstance, sites: Sites, traffic: Traffic, shared: readonly ApiToken[]): void {
  const lookupOf = (tokens: readonly ApiToken[]) => (tokens.length > 0 ? rightsLookup(tokens) : undefined);
  const lookups = new Map(sites.all.map((site) => [site, lookupOf([...shared, ...(site.apiTokens ?? [])])]));
  const elsewhere = lookupOf(shared);

  // This runs before any of the body is read.
  app.addHook('onRequest', async (request, reply) => {
    const { headers, method, url } = request;
    const rightsOf = lookups.get(sites.of(request.raw)) ?? elsewhere;
    if (!rightsOf) {
      // Other stores of this daemon have tokens, so the path is as likely to be wrong as the config file.
      const hint =
        'Begin the path with /stores/NAME, and name a store that has an API token in the config file.';
      throw new ApiError('API_OFF', 'The HTTP API is off at this path.', hint);
    }
    request.rights = rightsOf(headers.authorization);
    if (request.rights.length === 0) {
      const hint = 'Send an API token as "Authorization: Bearer TOKEN". The read-only token is not one.';
      throw new ApiError('UNAUTHORIZED', 'The API token is missing or wrong.', hint);
    }
    if (request.is404)
      throw new ApiError(
        'NOT_FOUND',
        `There is no call ${method} ${quoted(url.split('?')[0])}.`,
        'See /v1/openapi.json.',
      );
    const needed = request.routeOptions.config.rights ?? [];
    if (!needed.some((right) => request.rights.includes(right))) {
      const message = `This call needs the right to ${needed.join(' or ')}.`;
      throw new ApiError('FORBIDDEN', message, `This token may only ${request.rights.join(' and ')}.`);
    }
    if (traffic.isStopping)
      throw new ApiError('BUSY', 'The daemon is stopping.', 'Nothing was done. Try again.');
    checkEncoding(request);
    const size = headers['transfer-encoding'] ? Infinity : Number(headers['content-length']);
    if (Math.min(size, request.routeOptions.bodyLimit) > traffic.limits.smallBytes)
      traffic.admit('transfers', reply.raw);
  });
  app.addHook('onSend', (_request, reply, payload, done) => {
    if (traffic.isStopping) reply.header('Connection', 'close');
    done(null, payload);
  });
}

interface Operation {
  requestBody?: { required: boolean; content: Record<string, { schema: { required?: string[] } }> };
}

/** The plugin calls every body required, but a call that needs no fields needs no body. */
function withOptionalBodies<T extends { paths?: object }>(document: T): T {
  const paths = Object.values(document.paths ?? {}) as Record<string, Operation>[];
  for (const { requestBody: body } of paths.flatMap((methods) => Object.values(methods)))
    if (body) body.required = Boolean(body.content['application/json']?.schema.required?.length);
  return document;
}

/** Everything under /v1. */
export async function addApi(
  app: FastifyInstance,
  sites: Sites,
  traffic: Traffic,
  tokens: readonly ApiToken[],
): Promise<void> {
  beStrict(app);
  addGuard(app, sites, traffic, tokens);
  app.decorateRequest('rights');
  app.decorateRequest('store', {
    getter() {
      const store = sites.of(this.raw).store?.();
      if (store) return store;
      throw new ApiError('NOT_FOUND', 'This daemon serves many stores.', 'Begin the path with /stores/NAME.');
    },
  });
  app.addSchema(ERROR);
  await app.register(swagger, {
    refResolver: { buildLocalReference: ({ $id }) => $id as string },
    openapi: {
      openapi: '3.1.0',
      info: { title: 'spoolgc', version: VERSION, license: { name: 'MIT', identifier: 'MIT' } },
      tags: RIGHTS.map((name) => ({ name, description: `The calls that the right to ${name} allows.` })),
      components: { securitySchemes: { token: { type: 'http', scheme: 'bearer' } } },
      security: [{ token: [] }],
    },
  });

  function addGroup(rights: readonly Right[], add: (api: Api, traffic: Traffic) => void | Promise<void>) {
    return app.register(
      async (api) => {
        api.addHook('onRoute', (route) => {
          const { handler } = route;
          route.config = { ...route.config, rights };
          route.schema = { querystring: fields({}), tags: [...rights], ...route.schema };
          route.handler = (request, reply) =>
            traffic.track(Promise.resolve(handler.call(api, request, reply)));
        });
        await add(api.withTypeProvider(), traffic);
      },
      { prefix: '/v1' },
    );
  }
  for (const [rights, add] of GROUPS) await addGroup(rights, add);
  await addGroup(RIGHTS, (api) => {
    const response = replies('What the token may do.', { rights: Type.Array(choice(RIGHTS)) });
    api.get(
      '/token',
      { schema: { operationId: 'token', summary: 'Check a token', response } },
      ({ rights }) => ({ rights }),
    );
    // The server is relative to the document, so that it holds under /stores/NAME and behind a proxy.
    api.get('/openapi.json', { schema: { hide: true } }, () => ({
      ...withOptionalBodies(app.swagger()),
      servers: [{ url: '..' }],
    }));
  });
}
