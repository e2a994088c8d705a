import { Type } from 'typebox';
import type { SubscriptionInfo } from '../../admin/subscriptions.js';
import { quoted, SpoolgcError } from '../../core/errors.js';
import type { Store } from '../../open-store.js';
import { RELIABILITY_LEVELS } from '../../store/reliability.js';
import {
  optionalFields,
  type Api,
  BY_NAME,
  BY_TOPIC,
  choice,
  duration,
  fields,
  FILTER,
  flag,
  orNull,
  replies,
  SIZE,
  text,
} from './schemas.js';

export async function subscriptionNamed(store: Store, name: string): Promise<SubscriptionInfo> {
  const found = (await store.subscriptions()).find((subscription) => subscription.name === name);
  if (found) return found;
  throw new SpoolgcError(
    'UNKNOWN_SUBSCRIPTION',
    `There is no subscription named ${quoted(name)}.`,
    'See /v1/subscriptions.',
  );
}

const SUBSCRIPTION = fields({
  topic: Type.Unsafe<string | string[]>({
    type: ['string', 'array'],
    items: Type.String(),
    description: 'A topic, a pattern with *, or a list of either.',
  }),
  filter: Type.Optional(FILTER),
  from: Type.Optional(choice(['now', 'retained'])),
  lease: Type.Optional(duration('How long a delivery is kept from other consumers')),
  retry: Type.Optional(
    optionalFields({
      attempts: Type.Integer({ minimum: 1 }),
      delay: duration('The first wait'),
      maxDelay: duration('The longest wait'),
    }),
  ),
  highThreshold: Type.Optional(optionalFields({ messages: Type.Integer({ minimum: 1 }), bytes: SIZE })),
  limits: Type.Optional(
    optionalFields({
      concurrency: Type.Integer({ minimum: 1 }),
      rate: fields({ deliveries: Type.Integer({ minimum: 1 }), per: duration('The period') }),
    }),
  ),
  update: Type.Optional(flag('Replace the settings of a subscription that exists.')),
});

const TOPIC = optionalFields({
  allowNoSubscribers: orNull(flag('Accept a publish that nobody is subscribed to.')),
  ttl: orNull(duration('The time to live of messages that bring none')),
  retention: orNull(optionalFields({ age: duration('How long messages are kept for replay'), bytes: SIZE })),
  idempotencyWindow: orNull(duration('How long an idempotency key is remembered')),
  tracking: orNull(
    fields({
      for: duration("How long a message's story is kept"),
      properties: Type.Optional(Type.Array(Type.String())),
    }),
  ),
  messageType: orNull(text('The message type that validates each body.')),
  reliability: orNull(choice(RELIABILITY_LEVELS)),
});

/** Subscriptions and topics. */
export function addSettings(api: Api): void {
  api.get(
    '/subscriptions',
    {
      schema: {
        operationId: 'subscriptions',
        summary: 'List the subscriptions',
        response: replies('Each with its settings and its backlog.', { subscriptions: 'object[]' }),
      },
    },
    async ({ store }) => ({ subscriptions: await store.subscriptions() }),
  );

  api.get(
    '/subscriptions/:name',
    {
      schema: {
        operationId: 'subscription',
        summary: 'Read a subscription',
        params: BY_NAME,
        response: replies('Its settings and its backlog.', {
          name: 'string',
          paused: 'boolean',
          messages: 'integer',
          bytes: 'integer',
        }),
      },
    },
    ({ store, params }) => subscriptionNamed(store, params.name),
  );

  api.put(
    '/subscriptions/:name',
    {
      schema: {
        operationId: 'subscribe',
        summary: 'Create or update a subscription',
        params: BY_NAME,
        body: SUBSCRIPTION,
        response: replies('It exists as asked.', {
          name: 'string',
          outcome: choice(['created', 'updated', 'unchanged']),
          replayed: 'integer',
        }),
      },
    },
    ({ store, params, body }) => store.subscribe(params.name, body),
  );

  for (const [verb, summary] of [
    ['pause', "Stop a subscription's deliveries"],
    ['resume', 'Let a paused subscription deliver again'],
  ] as const) {
    api.post(
      `/subscriptions/:name/${verb}`,
      {
        schema: {
          operationId: verb,
          summary,
          params: BY_NAME,
          body: optionalFields({}),
          response: replies('Done.', { changed: 'boolean' }),
        },
      },
      async ({ store, params }) => ({ changed: await store[verb](params.name) }),
    );
  }

  api.get(
    '/topics',
    {
      schema: {
        operationId: 'topics',
        summary: 'List the topics',
        response: replies('Each with its policies.', { topics: 'object[]' }),
      },
    },
    async ({ store }) => ({ topics: await store.topics() }),
  );

  api.put(
    '/topics/:topic',
    {
      schema: {
        operationId: 'topic',
        summary: 'Declare a topic, or change the policies that are named. Null removes one',
        params: BY_TOPIC,
        body: TOPIC,
        response: replies('Its policies now.', { name: 'string', subscriptions: 'string[]' }),
      },
    },
    ({ store, params, body }) => store.topic(params.topic, body),
  );
}
