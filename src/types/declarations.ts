// What an application may declare about its store, and the types that follow from it. Nothing here runs.

import type { Connection } from '../db/connection.js';
import type { Delivery } from '../delivery/delivery.js';
import type { SubscribeOptions } from '../delivery/subscribe.js';
import type { NewMessage } from '../publish/draft.js';
import type { DriverConnection } from './driver-connection.js';

export interface TopicDeclaration {
  /** The payload. Left out, the topic takes any body. */
  json?: unknown;
  properties?: object;
}

/** The type argument of `openStore`, here as `D` itself. Each member may be left out, and is then not checked. */
export interface Declarations<D = unknown> {
  topics?: { [Name in keyof Member<D, 'topics', unknown>]: TopicDeclaration };
  /** The topic of each subscription: a name, a pattern, or a union of them. */
  subscriptions?: {
    [Name in keyof Member<D, 'subscriptions', unknown>]: TopicName<D> | `${string}*${string}`;
  };
  /** The driver's type of the connection that a transactional handler gets. */
  connection?: Connection;
}

/** Of a store that declares nothing. Being `any`, it lets a plain `Store` stand for any other. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any
export type Undeclared = any;

type Known<D> = 0 extends 1 & D ? object : D;

type Member<D, Key extends string, Otherwise> = Known<D> extends Record<Key, infer Value> ? Value : Otherwise;

type Topics<D> = Member<D, 'topics', Record<string, unknown>>;
type Subscriptions<D> = Member<D, 'subscriptions', Record<string, string>>;

export type TopicName<D> = keyof Topics<D> & string;
export type SubscriptionName<D> = keyof Subscriptions<D> & string;

export type ConnectionOf<D> =
  Known<D> extends { connection: infer C extends Connection } ? C : DriverConnection;

type BodyFields<T> = T extends { json: infer Json }
  ? { json: Json; body?: never }
  : Pick<NewMessage, 'body'> & { json?: unknown };

type PropertiesField<T> = T extends { properties: infer Properties }
  ? Partial<Properties> extends Properties
    ? { properties?: Properties }
    : { properties: Properties }
  : Pick<NewMessage, 'properties'>;

/** A message that may be published to a topic. */
export type NewMessageOf<D, Topic extends TopicName<D>> =
  Known<D> extends { topics: infer All }
    ? // Of a topic that may be one of several, it must suit them all.
      (Topic extends keyof All ? (message: MessageFor<All[Topic]>) => void : never) extends (
        message: infer M,
      ) => void
      ? M
      : never
    : NewMessage;

type MessageFor<T> = Omit<NewMessage, 'body' | 'json' | 'properties'> & BodyFields<T> & PropertiesField<T>;

/** The names that a pattern covers. */
type Covered<Pattern> = Pattern extends `${infer Head}*${infer Rest}`
  ? Head extends `${infer Plain}\\`
    ? `${Plain}*${Covered<Rest>}`
    : `${Head}${string}${Covered<Rest>}`
  : Pattern & string;

type Declared<Name, T> = { readonly topic: Name } & (T extends { json: infer Json }
  ? { json(): Promise<Json> }
  : unknown) &
  (T extends { properties: infer Properties } ? { readonly properties: Properties } : unknown);

/** A delivery of a message of that topic. Of several topics it is a union, which a test of `topic` narrows. */
export type TopicDelivery<D, Topic> =
  Known<D> extends { topics: infer All }
    ? Topic extends keyof All
      ? Declared<Topic, All[Topic]> & Delivery
      : never
    : Delivery;

type TopicsOf<D, Name extends SubscriptionName<D>> = Extract<TopicName<D>, Covered<Subscriptions<D>[Name]>>;

/** What a subscription delivers. */
export type DeliveryOf<D, Name extends SubscriptionName<D>> = [TopicsOf<D, Name>] extends [never]
  ? Delivery
  : TopicDelivery<D, TopicsOf<D, Name>>;

type Subscribable<D, Name extends SubscriptionName<D>> =
  Known<D> extends { subscriptions: unknown } ? Subscriptions<D>[Name] : TopicName<D> | `${string}*${string}`;

/** The options of `subscribe`, whose `topic` must be as it was declared. */
export type SubscribeOptionsOf<D, Name extends SubscriptionName<D>> = SubscribeOptions & {
  topic: Subscribable<D, Name> | readonly Subscribable<D, Name>[];
};
