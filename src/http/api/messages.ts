import { once } from 'node:events';
import { pipeline } from 'node:stream/promises';
import { Type } from 'typebox';
import { SpoolgcError } from '../../core/errors.js';
import type { Store } from '../../open-store.js';
import type { Message } from '../../store/message.js';
import type { Traffic } from '../traffic.js';
import { type Api, BY_ID, FAILURES, fields, PROPERTIES, replies, text } from './schemas.js';

export const PART = { name: Type.String(), contentType: Type.Optional(Type.String()), size: Type.Integer() };

export const MESSAGE = {
  id: Type.String(),
  topic: Type.String(),
  properties: PROPERTIES,
  orderingKey: Type.Optional(Type.String()),
  priority: Type.Optional(Type.Integer()),
  traceContext: Type.Optional(
    Type.Record(Type.String(), Type.String(), {
      description: 'The headers of its trace, such as traceparent.',
    }),
  ),
  size: Type.Integer({ description: 'Bytes of all parts.' }),
  publishedAt: Type.String({ format: 'date-time' }),
  parts: Type.Array(Type.Object(PART), { description: 'The first is the body.' }),
};

export function describeMessage(message: Message) {
  const { id, topic, properties, orderingKey, priority, traceContext, size, publishedAt, parts } = message;
  return {
    id,
    topic,
    properties,
    orderingKey,
    priority,
    traceContext,
    size,
    publishedAt: publishedAt.toISOString(),
    parts: parts.map(({ name, contentType, size }) => ({ name, contentType, size })),
  };
}

async function stored(store: Store, id: string): Promise<Message> {
  const message = await store.get(id);
  if (message) return message;
  throw new SpoolgcError(
    'MESSAGE_GONE',
    `Message ${id} is not stored.`,
    'It was purged, or never published.',
  );
}

/** One type, with plain parameters. A browser reads the last of a list, and a publisher can store any text. */
const MEDIA_TYPE = /^[\w.+-]+\/[\w.+-]+( *; *[\w.+-]+=([\w.+-]+|"[\w .+:/=-]*"))*$/;

export function addMessages(api: Api, traffic: Traffic): void {
  api.get(
    '/messages/:id',
    {
      schema: {
        operationId: 'getMessage',
        summary: "Read a message's properties and list its parts",
        params: BY_ID,
        response: replies('The message.', MESSAGE),
      },
    },
    async ({ store, params }) => describeMessage(await stored(store, params.id)),
  );

  api.get(
    '/messages/:id/parts/:name',
    {
      schema: {
        operationId: 'getPart',
        summary: 'Read the bytes of a part',
        params: fields({ id: Type.String(), name: text('The body is the part "body".') }),
        response: {
          200: {
            description: 'Fewer bytes than Content-Length mean that the read failed.',
            content: { '*/*': { schema: {} } },
          },
          ...FAILURES,
        },
      },
    },
    async ({ store, params }, reply) => {
      const part = (await stored(store, params.id)).part(params.name);
      if (part.size > traffic.limits.smallBytes) traffic.admit('transfers', reply.raw);
      const bytes = part.stream();
      // Until the headers are sent, a failure can still have its own status.
      await once(bytes, 'readable');
      reply.hijack().raw.writeHead(200, {
        'Content-Type': MEDIA_TYPE.exec(part.contentType ?? '')?.[0] ?? 'application/octet-stream',
        'Content-Length': part.size,
        'Content-Disposition': 'attachment',
        'Content-Security-Policy': "sandbox; default-src 'none'; frame-ancestors 'none'",
        'Cross-Origin-Resource-Policy': 'same-origin',
      });
      // A failure breaks the connection, which is all that can tell the client by now.
      await pipeline(bytes, reply.raw).catch(() => undefined);
    },
  );
}
