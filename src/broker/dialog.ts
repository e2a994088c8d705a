import { formatId, type Id } from '../core/ids.js';
import { DAY } from '../core/time.js';
import { FOR_UPDATE } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { draftOf, type NewMessage } from '../publish/draft.js';
import { writeMessages } from '../publish/write.js';
import { farHandle, readEndpoints, updateEndpoint, type Endpoint } from './endpoints.js';
import { refusalOf } from './refusals.js';

// How a message gets from one endpoint to the other. It becomes an ordinary message in the service's queue, or
// first in a route's, with the endpoint as its ordering key.

/** The types of the message that ends a conversation. That with an error has its text as the body. */
export const END = 'spoolgc:end';
export const ERROR = 'spoolgc:error';

/** A service that only ever sends has no reader, and must not keep these for ever. */
const NOTICE_TTL = 7 * DAY;

export const serviceTopic = (service: string) => `service:${service}`;
/** Both the topic and the subscription. */
export const routeQueue = (service: string) => `route:${service}`;

export interface Said {
  readonly type: string;
  readonly body: Uint8Array | string;
  readonly contentType?: string | undefined;
  readonly properties?: Record<string, unknown> | undefined;
  /** True if its sender has been told that it is sent, so that no queue may refuse it. */
  readonly isChecked?: boolean;
}

/** What travels with a message to another store. */
export interface Envelope {
  readonly handle: Id;
  /** Counts the messages in this direction, from 1. */
  readonly number: number;
  readonly from: string;
  readonly to: string;
  readonly contract: string;
  readonly type: string;
}

export const isEnding = (type: string) => type === END || type === ERROR;

/** The properties with which the service of `endpoint` gets a message. */
function propertiesAt(
  { handle, far_service }: Pick<Endpoint, 'handle' | 'far_service'>,
  { type, properties }: Said,
): Record<string, unknown> {
  return { ...properties, conversation: formatId(handle), messageType: type, from: far_service };
}

/** The properties with which a message from `endpoint` waits in a route's queue. */
function propertiesEnRoute(
  { handle, service, far_service, contract }: Endpoint,
  number: number,
  { type, properties }: Said,
): Record<string, unknown> {
  const envelope: Envelope = {
    handle: farHandle(handle),
    number,
    from: service,
    to: far_service,
    contract,
    type,
  };
  return { envelope, properties };
}

/** Refuses now what `transmit` would refuse later, when the conversation has added its own properties. */
export function checkRoomInProperties(endpoint: Endpoint, said: Said): void {
  draftOf({
    properties: endpoint.is_remote
      ? propertiesEnRoute(endpoint, Number.MAX_SAFE_INTEGER, said)
      : propertiesAt({ handle: farHandle(endpoint.handle), far_service: endpoint.service }, said),
  });
}

export function* enqueue(
  tx: Transaction,
  topic: string,
  message: NewMessage,
  isChecked = false,
): Steps<void> {
  const draft = { ...draftOf(message), isChecked };
  yield* draft.content.buffer(Infinity);
  yield* writeMessages(tx, topic, [draft]);
}

/** Puts a message in the queue of the endpoint's own service. */
export function* handOver(tx: Transaction, endpoint: Endpoint, said: Said): Steps<void> {
  const { type, body, contentType, isChecked } = said;
  const write = () =>
    enqueue(
      tx,
      serviceTopic(endpoint.service),
      {
        body,
        contentType,
        properties: propertiesAt(endpoint, said),
        orderingKey: formatId(endpoint.handle),
        ttl: isEnding(type) ? NOTICE_TTL : undefined,
      },
      isChecked,
    );
  // A conversation must be able to end even if the queue is full or gone.
  yield* isEnding(type) ? refusalOf(tx, write) : write();
}

/** A message arrives at a locked endpoint. One that has arrived before is ignored. */
export function* arrive(tx: Transaction, endpoint: Endpoint, number: number, said: Said): Steps<void> {
  if (number <= endpoint.received) return;
  const ends = isEnding(said.type) ? sql`, far_closed = 1, due_at = 0` : sql``;
  yield* updateEndpoint(tx, endpoint.handle, sql`received = ${number} ${ends}`);
  if (!endpoint.closed) yield* handOver(tx, endpoint, said);
}

/** Sends from an endpoint that `lockEndpoint` has locked. Returns the subscription that now has work. */
export function* transmit(tx: Transaction, endpoint: Endpoint, said: Said): Steps<string> {
  const [handle, number] = [farHandle(endpoint.handle), endpoint.sent + 1];
  const ends = isEnding(said.type) ? sql`, closed = 1, due_at = 0` : sql``;
  yield* updateEndpoint(tx, endpoint.handle, sql`sent = ${number} ${ends}`);
  if (!endpoint.is_remote) {
    const far = (yield* readEndpoints(tx, [handle], FOR_UPDATE)).get(handle);
    if (far) yield* arrive(tx, far, number, said);
    return endpoint.far_service;
  }
  yield* enqueue(
    tx,
    routeQueue(endpoint.far_service),
    {
      body: said.body,
      contentType: said.contentType,
      properties: propertiesEnRoute(endpoint, number, said),
      orderingKey: handle,
    },
    said.isChecked,
  );
  return routeQueue(endpoint.far_service);
}
