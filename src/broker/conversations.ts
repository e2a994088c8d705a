import { checkFields, checkName, invalid, limitOf, pastLimit } from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { formatId, parseHandle, type Id } from '../core/ids.js';
import { clipError, LIMITS } from '../core/limits.js';
import { DAY, isoTime } from '../core/time.js';
import { parseDuration, type Duration } from '../core/units.js';
import { atOnce } from '../db/at-once.js';
import * as column from '../db/columns.js';
import type { WriteOptions } from '../db/connection.js';
import { onPrimaryKey } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { errorText } from '../delivery/error-text.js';
import { draftOf } from '../publish/draft.js';
import { checkBody, verdictOn, type Verdict } from '../publish/message-types.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import { holdersNamed, SET_ASIDE } from '../store/holders.js';
import { readMessageType } from '../store/message-types.js';
import { lockFreeReferences } from '../store/reference-locks.js';
import { isLeased, messageIds, releaseReferences } from '../store/references.js';
import { isTicketed } from '../store/ticket.js';
import { definitionOf, findDefinition } from './catalogue.js';
import { END, enqueue, ERROR, isEnding, transmit, type Said } from './dialog.js';
import {
  ENDPOINT,
  farHandle,
  insertEndpoints,
  isInitiator,
  lockEndpoint,
  NEVER,
  newInitiatorHandle,
  type Endpoint,
} from './endpoints.js';
import { endpointOnceCommitted, sayLater } from './say-later.js';

export interface BeginOptions extends WriteOptions {
  from: string;
  /** A service of this store, or one that has a route. */
  to: string;
  contract: string;
  /** After this long it ends with an error on both sides. 30 days by default. */
  lifetime?: Duration;
}

export interface ConversationMessage {
  type: string;
  body?: string | Uint8Array;
  contentType?: string;
  properties?: Record<string, unknown>;
}

export interface EndOptions extends WriteOptions {
  /** Its text reaches the other side. */
  error?: unknown;
}

export interface Conversation {
  conversation: string;
  side: 'initiator' | 'target';
  service: string;
  farService: string;
  contract: string;
  state: 'open' | 'ended here' | 'ended there' | 'ended';
  sent: number;
  received: number;
  beganAt: string;
}

function violation(problem: string): SpoolgcError {
  return new SpoolgcError('CONTRACT_VIOLATION', problem, 'See the contracts with `spoolgc broker status`.');
}

export function* checkAccepts(tx: Transaction, service: string, contract: string): Steps<void> {
  if ((yield* definitionOf(tx, 'service', service)).contracts.includes(contract)) return;
  throw violation(`Service ${quoted(service)} does not accept the contract ${quoted(contract)}.`);
}

/** Returns the initiator's handle. */
export const begin = atOnce(function* (store: Context, options: BeginOptions): Steps<string> {
  checkFields(options, 'The options', ['from', 'to', 'contract', 'lifetime', 'connection']);
  const [from, to, contract] = [
    checkName(options.from, 'from'),
    checkName(options.to, 'to'),
    checkName(options.contract, 'contract'),
  ];
  const lifetime = parseDuration(options.lifetime ?? 30 * DAY, 'lifetime');
  const handle = newInitiatorHandle();
  yield* awaited(
    store.write(options, function* (tx) {
      yield* definitionOf(tx, 'service', from);
      yield* definitionOf(tx, 'contract', contract);
      const is_remote = (yield* findDefinition(tx, 'route', to)) !== undefined;
      if (!is_remote) yield* checkAccepts(tx, to, contract);
      const now = yield* readClock(tx);
      const common = { contract, is_remote, created_at: now };
      const initiator = { ...common, handle, service: from, far_service: to, expires_at: now + lifetime };
      const target = {
        ...common,
        handle: farHandle(handle),
        service: to,
        far_service: from,
        expires_at: NEVER,
      };
      yield* insertEndpoints(tx, is_remote ? [initiator] : [initiator, target]);
    }),
  );
  return formatId(handle);
});

function findEndpoint(tx: Transaction, handle: Id): Steps<Endpoint | undefined> {
  return isTicketed(tx) ? endpointOnceCommitted(tx, handle) : lockEndpoint(tx, handle);
}

/** Returns the subscription that now has work, or undefined if the conversation is over for the other side. */
export function* sendWithin(
  tx: Transaction,
  handle: Id,
  said: Said,
  verdict?: Verdict,
): Steps<string | undefined> {
  const endpoint = yield* findEndpoint(tx, handle);
  const hasTimedOut = endpoint !== undefined && endpoint.expires_at <= (yield* readClock(tx));
  if (!endpoint || (endpoint.closed && !hasTimedOut)) {
    throw new SpoolgcError(
      'CONVERSATION_ENDED',
      `Conversation ${formatId(handle)} has ended, or never began.`,
      'Begin a new one.',
    );
  }
  const side = isInitiator(handle) ? 'initiator' : 'target';
  const { messages } = yield* definitionOf(tx, 'contract', endpoint.contract);
  const sender = Object.hasOwn(messages, said.type) ? messages[said.type] : undefined;
  if (sender !== side && sender !== 'any') {
    throw violation(
      `The contract ${quoted(endpoint.contract)} does not let the ${side} send ${quoted(said.type)}.`,
    );
  }
  const { content } = draftOf({
    body: said.body,
    contentType: said.contentType,
    properties: said.properties,
  });
  if (content.size > LIMITS.validatedBytes) {
    throw pastLimit(
      'The message is too large for a conversation',
      content.size,
      LIMITS.validatedBytes,
      'bytes',
      'Publish it, and send its id.',
    );
  }
  if (verdict?.refusal) throw verdict.refusal;
  if (!verdict) checkBody(content, said.type, yield* readMessageType(tx, said.type));
  // No error, or a handler that answers a sender who did not wait would fail until it is suspended.
  if (endpoint.far_closed || hasTimedOut) return undefined;
  return yield* isTicketed(tx) ? sayLater(tx, endpoint, said) : transmit(tx, endpoint, said);
}

/** For what a caller's transaction has said, once it has committed. Returns the subscription that now has work. */
export function* sayLate(tx: Transaction, handle: Id, said: Said): Steps<string | undefined> {
  const { type, body, contentType, properties } = said;
  if (isEnding(type))
    return yield* endWithin(tx, handle, type === END ? undefined : Buffer.from(body).toString());
  const endpoint = yield* lockEndpoint(tx, handle);
  // The other side's end would have dropped it, had it come first.
  if (endpoint?.far_closed) return undefined;
  if (endpoint && !endpoint.closed) return yield* transmit(tx, endpoint, { ...said, isChecked: true });
  const described = { ...properties, conversation: formatId(handle), messageType: type };
  yield* enqueue(tx, SET_ASIDE, { body, contentType, properties: described }, true);
  return undefined;
}

export const send = atOnce(function* (
  store: Context,
  conversation: string,
  message: ConversationMessage,
  options: WriteOptions,
): Steps<{ sent: boolean }> {
  const handle = parseHandle(conversation);
  const {
    type,
    body = '',
    ...rest
  } = checkFields(message, 'A message', ['type', 'body', 'contentType', 'properties']);
  if (typeof body !== 'string' && !(body instanceof Uint8Array))
    throw invalid('body', body, 'a string or bytes');
  const said = { ...rest, type: checkName(type, 'type'), body };
  checkFields(options, 'The options', ['connection']);
  // Validation can be slow, so it comes before our own transaction. A caller's is open already.
  const definition = options.connection
    ? undefined
    : yield* awaited(store.db.read((tx) => findDefinition(tx, 'type', said.type)));
  const verdict = definition && verdictOn(draftOf({ body }).content, said.type, definition);
  const queue = yield* awaited(
    store.write(options, (tx) => sendWithin(tx, handle, said, verdict), { needsRouting: true }),
  );
  if (queue !== undefined) store.wakeups.wake([queue]);
  return { sent: queue !== undefined };
});

/** The messages of this conversation in its service's queue, up to `limit`. */
export function* readUnread(
  tx: Transaction,
  endpoint: Endpoint,
  limit: number,
): Steps<{ holderId: number; ids: Id[] }> {
  const holderId =
    (yield* holdersNamed(tx, endpoint.service)).find(({ kind }) => kind === 'subscription')?.id ?? 0;
  const rows = yield* tx.rows(
    { message_id: column.id },
    sql`SELECT message_id FROM ${onPrimaryKey('spoolgc_order_lines')}
          WHERE holder_id = ${holderId} AND ordering_key = ${formatId(endpoint.handle)} LIMIT ${limit}`,
  );
  return { holderId, ids: messageIds(rows) };
}

/** Returns the subscription that now has work, or undefined if this side had ended already. */
export function* endWithin(
  tx: Transaction,
  handle: Id,
  error: string | undefined,
): Steps<string | undefined> {
  const endpoint = yield* findEndpoint(tx, handle);
  if (!endpoint || endpoint.closed) return undefined;
  const ending = { type: error === undefined ? END : ERROR, body: clipError(error ?? '') };
  if (isTicketed(tx)) return yield* sayLater(tx, endpoint, ending);
  // This side has said that it is done, and may have no reader at all. The message in hand is its reader's to settle.
  const { holderId, ids } = yield* readUnread(tx, endpoint, LIMITS.deliveriesPerReceive);
  const now = yield* readClock(tx);
  yield* releaseReferences(
    tx,
    (yield* lockFreeReferences(tx, holderId, ids)).filter((reference) => !isLeased(reference, now)),
    'dropped',
  );
  return yield* transmit(tx, endpoint, ending);
}

/** Whether this call ended it. */
export const end = atOnce(function* (
  store: Context,
  conversation: string,
  options: EndOptions,
): Steps<boolean> {
  const handle = parseHandle(conversation);
  const { error } = checkFields(options, 'The options', ['error', 'connection']);
  const queue = yield* awaited(
    store.write(options, (tx) => endWithin(tx, handle, error === undefined ? undefined : errorText(error)), {
      needsRouting: true,
    }),
  );
  if (queue !== undefined) store.wakeups.wake([queue]);
  return queue !== undefined;
});

/** The endpoints in this store, oldest first. */
export async function listConversations(
  store: Context,
  options: { limit?: number },
): Promise<Conversation[]> {
  const limit = limitOf(options);
  await store.bookkeeping.tryCatchUp();
  const rows = await store.db.read((tx) =>
    tx.rows(ENDPOINT, sql`SELECT * FROM spoolgc_conversations ORDER BY handle LIMIT ${limit}`),
  );
  return rows.map(
    ({ handle, service, far_service, contract, closed, far_closed, sent, received, created_at }) => ({
      conversation: formatId(handle),
      side: isInitiator(handle) ? 'initiator' : 'target',
      service,
      farService: far_service,
      contract,
      state: closed ? (far_closed ? 'ended' : 'ended here') : far_closed ? 'ended there' : 'open',
      sent,
      received,
      beganAt: isoTime(created_at),
    }),
  );
}
