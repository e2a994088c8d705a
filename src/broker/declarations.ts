import { checkChoice, checkFields, checkName, invalid, isPlainObject, pastLimit } from '../core/arguments.js';
import { messageOf, quoted, SpoolgcError } from '../core/errors.js';
import { LIMITS } from '../core/limits.js';
import { SECOND } from '../core/time.js';
import { sql } from '../db/sql.js';
import { subscribe } from '../delivery/subscribe.js';
import { parseAddress } from '../engines/open.js';
import { compileSchema } from '../publish/schema/compile.js';
import type { Context } from '../store/context.js';
import { checkHolderName, holdersNamed } from '../store/holders.js';
import { readMessageType, VALIDATIONS, type MessageType } from '../store/message-types.js';
import { coversTopic, literalTopic } from '../store/topic-patterns.js';
import { readTopicSettings } from '../store/topics.js';
import { deactivate } from './activation.js';
import {
  define,
  definitionOf,
  readCatalogue,
  SENDERS,
  undefine,
  type Definitions,
  type Entry,
  type Kind,
} from './catalogue.js';
import { routeQueue, serviceTopic } from './dialog.js';
import { FORWARDING_RETRY } from './forwarding.js';

// Each of these replaces an earlier declaration of that name, so repeating one is harmless.

export const REMOVABLE = ['type', 'contract', 'service', 'route', 'activation'] as const;

export async function declareType(
  store: Context,
  typeName: string,
  options: Partial<MessageType>,
): Promise<void> {
  const name = checkHolderName(typeName, "The message type's name");
  const { schema } = checkFields(options, 'The options', ['validation', 'schema']);
  const validation = checkChoice(
    options.validation ?? (schema === undefined ? 'none' : 'json-schema'),
    'validation',
    VALIDATIONS,
  );
  if ((validation === 'json-schema') !== (schema !== undefined))
    throw invalid('validation', validation, 'json-schema exactly if there is a schema');
  if (schema !== undefined) {
    const bytes = Buffer.byteLength(JSON.stringify(schema));
    if (bytes > LIMITS.schemaBytes)
      throw pastLimit(
        'The schema is too large',
        bytes,
        LIMITS.schemaBytes,
        'bytes',
        'Leave out what it does not use.',
      );
    try {
      compileSchema(schema);
    } catch (error) {
      throw new SpoolgcError(
        'INVALID_ARGUMENT',
        `The schema is not usable: ${messageOf(error)}.`,
        'Give one self-contained JSON Schema, of draft 04 or later.',
      );
    }
  }
  await store.reroute({}, (tx) => define(tx, 'type', name, { validation, schema }));
}

export async function declareContract(
  { db }: Context,
  contract: string,
  messages: Definitions['contract']['messages'],
): Promise<void> {
  const name = checkName(contract, "The contract's name");
  if (!isPlainObject(messages))
    throw invalid('The contract', messages, 'an object of senders by message type');
  const senders = Object.entries(messages).map(([type, sender]) =>
    checkChoice(sender, `The sender of ${quoted(type)}`, SENDERS),
  );
  if (senders.every((sender) => sender === 'target'))
    throw invalid('The contract', name, 'one that lets the initiator send something');
  await db.transaction(function* (tx) {
    for (const type of Object.keys(messages)) yield* readMessageType(tx, type);
    yield* define(tx, 'contract', name, { messages });
  });
}

/** Its queue is the subscription of the same name. */
export async function declareService(
  store: Context,
  service: string,
  options: { contracts?: string[] },
): Promise<void> {
  const name = checkHolderName(service, "The service's name");
  const { contracts = [] } = checkFields(options, 'The options', ['contracts']);
  if (!Array.isArray(contracts)) throw invalid('contracts', contracts, 'an array of names');
  const hasQueue = await store.db.read(function* (tx) {
    for (const contract of contracts) yield* definitionOf(tx, 'contract', checkName(contract, 'A contract'));
    return (yield* holdersNamed(tx, name)).some((holder) => coversTopic(holder, serviceTopic(name)));
  });
  if (!hasQueue) await subscribe(store, name, { topic: literalTopic(serviceTopic(name)) });
  await store.db.transaction((tx) => define(tx, 'service', name, { contracts }));
}

export async function declareRoute(store: Context, service: string, given: string): Promise<void> {
  const name = checkName(service, "The service's name");
  if (typeof given !== 'string') throw invalid("The route's address", given, 'a URL or a path');
  const parsed = parseAddress(given);
  if (parsed.holdsPassword) {
    throw new SpoolgcError(
      'INVALID_ADDRESS',
      "A route's address is stored, so it must not hold a password.",
      'Add ?password-file=PATH, a file that the daemon can read.',
    );
  }
  await subscribe(store, routeQueue(name), {
    topic: literalTopic(routeQueue(name)),
    retry: FORWARDING_RETRY,
    lease: 5 * SECOND,
    update: true,
  });
  await store.db.transaction((tx) => define(tx, 'route', name, { address: parsed.name }));
}

function uses({ kind, definition }: Entry, usedKind: Kind, name: string): boolean {
  if (kind === 'contract') return usedKind === 'type' && Object.hasOwn(definition.messages, name);
  return kind === 'service' && usedKind === 'contract' && definition.contracts.includes(name);
}

/** A queue stays, with its messages, until it is unsubscribed. Whether there was such a declaration. */
export async function removeDeclaration(
  store: Context,
  kind: (typeof REMOVABLE)[number],
  name: string,
): Promise<boolean> {
  checkName(name, 'The name');
  if (checkChoice(kind, 'The kind', REMOVABLE) === 'activation') return deactivate(store, name);
  return store.db.transaction(function* (tx) {
    const entry = (yield* readCatalogue(tx)).find((other) => uses(other, kind, name));
    const topic = [...(yield* readTopicSettings(tx))].find(
      ([, { messageType }]) => kind === 'type' && messageType === name,
    );
    const ofEndpoint = {
      contract: sql`contract`,
      service: sql`service`,
      route: sql`far_service`,
      type: sql`NULL`,
      activation: sql`NULL`,
    }[kind];
    const isInConversation = yield* tx.row(
      {},
      sql`SELECT 1 FROM spoolgc_conversations WHERE ${ofEndpoint} = ${name} LIMIT 1`,
    );
    const user = entry
      ? `${entry.kind} ${quoted(entry.name)}`
      : topic
        ? `topic ${quoted(topic[0])}`
        : isInConversation && 'conversation that has not ended';
    if (user)
      throw new SpoolgcError(
        'NAME_TAKEN',
        `The ${kind} ${quoted(name)} is in use by the ${user}.`,
        'Remove or end that first.',
      );
    return yield* undefine(tx, kind, name);
  });
}
