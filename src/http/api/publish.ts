import multipart from '@fastify/multipart';
import type { FastifyRequest } from 'fastify';
import { isUtf8 } from 'node:buffer';
import { type Static, Type } from 'typebox';
import { quoted } from '../../core/errors.js';
import { parseExactObject } from '../../core/json.js';
import { traceContextIn } from '../../core/telemetry.js';
import { type NewMessage, parsePriority } from '../../publish/draft.js';
import { HIGHEST_PRIORITY } from '../../store/priorities.js';
import { RELIABILITY_LEVELS } from '../../store/reliability.js';
import { HTTP_LIMITS } from '../limits.js';
import type { Traffic } from '../traffic.js';
import { badRequest } from './errors.js';
import { tooLarge, withForm } from './form.js';
import {
  optionalFields,
  type Api,
  BY_TOPIC,
  choice,
  duration,
  fields,
  flag,
  PROPERTIES,
  replies,
  text,
} from './schemas.js';

/** What a query or headers say about a message. */
const SETTINGS = {
  properties: text('A JSON object, which subscriptions can filter on.'),
  orderingKey: text('Messages that share it are delivered one at a time, in order.'),
  idempotencyKey: text('A second publish with it stores nothing, and returns the first id.'),
  delay: text('Not delivered before this has passed, as "30s".'),
  deliverAt: text('Not delivered before this date, in ISO 8601.'),
  ttl: text('Dropped if it is undelivered after this long, as "7d".'),
  priority: text('From 0, the default, to 9. A higher one passes the backlog.'),
  reliability: choice(RELIABILITY_LEVELS),
};

type Setting = keyof typeof SETTINGS;

const HEADERS = new Map<string, Setting>([
  ['spoolgc-properties', 'properties'],
  ['spoolgc-ordering-key', 'orderingKey'],
  ['idempotency-key', 'idempotencyKey'],
  ['spoolgc-delay', 'delay'],
  ['spoolgc-deliver-at', 'deliverAt'],
  ['spoolgc-ttl', 'ttl'],
  ['spoolgc-priority', 'priority'],
  ['spoolgc-reliability', 'reliability'],
]);

const RESULT = {
  id: Type.String(),
  stored: flag('False if nobody wanted it, or it is a duplicate.'),
  duplicate: flag('True if the idempotency key had been used. The id is then that of the first message.'),
  subscriptions: Type.Array(Type.String()),
  discarded: Type.Optional(
    Type.Array(Type.String(), { description: 'The subscriptions that miss a best-effort message.' }),
  ),
};

const ENTRY = optionalFields({
  ...SETTINGS,
  body: text('Stored as UTF-8.'),
  bodyBase64: text('In place of body.'),
  contentType: Type.String(),
  properties: PROPERTIES,
  delay: duration('Not delivered before this has passed'),
  ttl: duration('Dropped if it is undelivered after this long'),
  priority: Type.Integer({ minimum: 0, maximum: HIGHEST_PRIORITY }),
  traceContext: Type.Record(Type.String(), Type.String(), {
    description: "In place of the request's traceparent and tracestate.",
  }),
  parts: Type.Array(
    fields({
      name: Type.String(),
      contentType: Type.Optional(Type.String()),
      text: Type.Optional(Type.String()),
      base64: Type.Optional(text('In place of text.')),
    }),
  ),
});

/** Node reads a header's bytes as Latin-1. */
function fromHeader(name: string, value: string, hint: string): string {
  const bytes = Buffer.from(value, 'latin1');
  if (isUtf8(bytes)) return bytes.toString();
  throw badRequest(`The header ${name} is not UTF-8.`, hint);
}

function settingHeaders({ headers }: FastifyRequest): string[] {
  return Object.keys(headers).filter((name) => name.startsWith('spoolgc-') || HEADERS.has(name));
}

function settingsOf(request: FastifyRequest): NewMessage {
  const given = { ...(request.query as Partial<Record<Setting, string>>) };
  for (const name of settingHeaders(request)) {
    const setting = HEADERS.get(name);
    if (!setting)
      throw badRequest(
        `Unknown header ${quoted(name)}.`,
        `The headers are: ${[...HEADERS.keys()].join(', ')}.`,
      );
    const [value = '', ...more] = request.raw.headersDistinct[name] ?? [];
    if (more.length > 0 || setting in given) throw badRequest(`${setting} is given twice.`, 'Give it once.');
    given[setting] = fromHeader(name, value, 'Put the value in the query, percent-encoded.');
  }
  const { properties, priority } = given;
  return {
    ...given,
    priority: priority === undefined ? undefined : parsePriority(priority),
    traceContext: traceContextIn(request.headers),
    properties: properties === undefined ? undefined : parseExactObject(properties, 'properties'),
  } as NewMessage;
}

async function bodyOf(
  { raw, headers, store }: FastifyRequest,
  smallBytes: number,
): Promise<NewMessage['body']> {
  // The store closes a stream that it refuses, and the client would never hear why.
  const chunks = raw.iterator({ destroyOnReturn: false }) as AsyncIterableIterator<Buffer>;
  if (headers['transfer-encoding']) return chunks;
  const size = Number(headers['content-length'] ?? 0);
  if (size > smallBytes) {
    const { maxMessageSize } = await store.settings();
    if (size > maxMessageSize) throw tooLarge(size, maxMessageSize);
    return chunks;
  }
  // Bytes that are at hand can share a commit with other publishes.
  const all = [];
  for await (const chunk of chunks) all.push(chunk);
  return Buffer.concat(all);
}

function dataOf(text: string | undefined, base64: string | undefined, what: string): string | Buffer {
  if (base64 === undefined) return text ?? '';
  if (text !== undefined)
    throw badRequest(`${what} is given both as text and as base64.`, 'Give one of them.');
  const bytes = Buffer.from(base64, 'base64');
  // Node skips what it cannot decode.
  if (bytes.toString('base64') === base64) return bytes;
  throw badRequest(
    `${what} is not base64.`,
    'Use the standard alphabet, with padding and without line breaks.',
  );
}

function newMessageOf({ body, bodyBase64, parts, ...rest }: Static<typeof ENTRY>, index: number): NewMessage {
  return {
    ...rest,
    body: dataOf(body, bodyBase64, `The body of messages.${index}`),
    parts: parts?.map(({ text, base64, ...part }) => ({
      ...part,
      data: dataOf(text, base64, `Part ${quoted(part.name)} of messages.${index}`),
    })),
  };
}

async function addSinglePublish(api: Api, { limits }: Traffic): Promise<void> {
  api.removeAllContentTypeParsers();
  api.addContentTypeParser('*', (_request, _body, done) => done(null));
  await api.register(multipart);
  const content = {
    '*/*': { schema: { description: "The message's body. Its Content-Type is kept." } },
    'multipart/form-data': {
      schema: {
        type: 'object',
        description: 'Each field is a part, and "body" is the body.',
        additionalProperties: true,
      },
    },
  };
  api.post(
    '/topics/:topic/messages',
    {
      schema: {
        operationId: 'publish',
        summary: 'Publish a message',
        params: BY_TOPIC,
        querystring: optionalFields(SETTINGS),
        headers: Type.Object(
          Object.fromEntries([...HEADERS].map(([name, setting]) => [name, Type.Optional(SETTINGS[setting])])),
        ),
        response: replies('It is published.', RESULT),
      },
      // The body is for the document only, since it is streamed.
      config: { swaggerTransform: ({ schema, url }) => ({ schema: { ...schema, body: { content } }, url }) },
    },
    async (request) => {
      const settings = settingsOf(request);
      const publish = (content: NewMessage) =>
        request.store.publish(request.params.topic, { ...settings, ...content });
      if (request.isMultipart()) return withForm(request, publish);
      const type = request.headers['content-type'];
      const contentType =
        type === undefined ? undefined : fromHeader('content-type', type, 'Write the type in ASCII.');
      return publish({ contentType, body: await bodyOf(request, limits.smallBytes) });
    },
  );
}

export async function addPublishing(api: Api, traffic: Traffic): Promise<void> {
  await api.register((scope) => addSinglePublish(scope.withTypeProvider(), traffic));

  api.post(
    '/topics/:topic/batch',
    {
      schema: {
        operationId: 'publishMany',
        summary: 'Publish several messages, all or none',
        params: BY_TOPIC,
        body: fields({ messages: Type.Array(ENTRY, { maxItems: HTTP_LIMITS.items }) }),
        response: replies('A result for each message, in order.', {
          results: Type.Array(Type.Object(RESULT)),
        }),
      },
    },
    async (request) => {
      const [header] = settingHeaders(request);
      if (header)
        throw badRequest(
          `The header ${quoted(header)} has no effect on a batch.`,
          'Give each message its own fields.',
        );
      const traceContext = traceContextIn(request.headers);
      const messages = request.body.messages.map((entry, index) => ({
        traceContext,
        ...newMessageOf(entry, index),
      }));
      return { results: await request.store.publishMany(request.params.topic, messages) };
    },
  );
}
