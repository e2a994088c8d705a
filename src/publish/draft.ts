import {
  checkFields,
  checkKey,
  checkName,
  invalid,
  isPlainObject,
  optional,
  pastLimit,
} from '../core/arguments.js';
import { parseTime, type Time } from '../core/dates.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { type Id, newId } from '../core/ids.js';
import { LIMITS } from '../core/limits.js';
import { checkTraceContext, type TraceContext } from '../core/telemetry.js';
import { type Duration, parseDuration } from '../core/units.js';
import { BODY, Part } from '../store/message.js';
import { HIGHEST_PRIORITY } from '../store/priorities.js';
import { checkReliability, type Reliability } from '../store/reliability.js';
import { Content, copyOf, type Data, isStream, type PartSource, shareOf } from './content.js';
import type { Recipient } from './known-holders.js';
import { type Destination, isShareable } from './share.js';

export interface NewPart {
  name: string;
  /** By default, that of a stored part that is given as `data`. */
  contentType?: string;
  /** A part of a message in the same store is shared, not copied. */
  data: Data;
}

export interface NewMessage {
  /** Text is stored as UTF-8. Left out, the body is empty. */
  body?: Data;
  /** In place of `body`: a value that is stored as JSON, by default with the content type application/json. */
  json?: unknown;
  contentType?: string;
  /** JSON data, which subscriptions can filter on. */
  properties?: Record<string, unknown>;
  /** The part of another message keeps its name and its content type. */
  parts?: readonly (NewPart | Part)[];
  /** A subscription gets the messages that share a key one at a time, in order. */
  orderingKey?: string;
  /** Not delivered before this has passed. */
  delay?: Duration;
  /** Not delivered before this time, by the database's clock. A past date means now. */
  deliverAt?: Time;
  /** Dropped if it is still undelivered this long after it was published. */
  ttl?: Duration;
  /** From 0, the default, to 9. A subscription gets what is ready in the order of this, but an ordering key keeps its order. */
  priority?: number;
  /** The trace that it continues, as W3C headers. By default the active span's, if OpenTelemetry is set up. */
  traceContext?: TraceContext;
  /** A second publish with this key, to the same topic, stores nothing and returns the first id. */
  idempotencyKey?: string;
  /** The least that is promised. By default the topic's level, or `assured`. */
  reliability?: Reliability;
}

/** A message that has been checked and given its id. */
export interface Draft {
  readonly id: Id;
  /** As JSON. */
  readonly properties: string;
  readonly content: Content;
  readonly orderingKey: string | undefined;
  readonly delay: number;
  /** In place of a delay. Use `delayOf`, which knows both. */
  readonly deliverAt?: number | undefined;
  readonly ttl: number | undefined;
  readonly priority?: number | undefined;
  traceContext?: TraceContext | undefined;
  readonly idempotencyKey: string | undefined;
  readonly reliability: Reliability | undefined;
  /** True if its caller has been told that it is accepted, so that no newer limit or type may refuse it. */
  readonly isChecked?: boolean;
  /** True if its body has passed the topic's type already, before any lock was taken. */
  readonly isValidated?: boolean;
  /** When it was published, if that was in a caller's transaction and it is only now being routed. */
  readonly arrivedAt?: number;
  /** Chooses among the holders of its topic, in place of their filters. Only for a draft that never becomes an arrival. */
  readonly recipientsAmong?: (holders: readonly Recipient[]) => readonly Recipient[];
}

const FIELDS = [
  'body',
  'json',
  'contentType',
  'properties',
  'parts',
  'orderingKey',
  'delay',
  'deliverAt',
  'ttl',
  'priority',
  'traceContext',
  'idempotencyKey',
  'reliability',
] as const;

/** How much more a walk through JSON data may take, and the error for data that takes more. */
interface JsonBudget {
  values: number;
  readonly depth: number;
  readonly exceeded: (isTooDeep: boolean) => SpoolgcError;
}

/** Deep enough for any document, and shallow enough for the stack. */
const JSON_BODY_DEPTH = 1_000;

function propertiesExceeded(isTooDeep: boolean): SpoolgcError {
  const problem = isTooDeep ? `nest deeper than ${LIMITS.propertiesDepth} levels` : 'have too many values';
  return new SpoolgcError(
    'LIMIT_EXCEEDED',
    `The properties ${problem}.`,
    'Put such data in the body or a part.',
  );
}

function jsonExceeded(isTooDeep: boolean): SpoolgcError {
  const problem = isTooDeep
    ? `contains itself, or nests deeper than ${JSON_BODY_DEPTH} levels`
    : 'has too many values';
  return new SpoolgcError('LIMIT_EXCEEDED', `json ${problem}.`, 'Encode it yourself, and pass it as body.');
}

/** Refuses what JSON would change without a word, such as NaN, a Date or a Map. */
function checkJson(value: unknown, path: string, budget: JsonBudget, depth: number): void {
  if (depth > budget.depth || --budget.values < 0) throw budget.exceeded(budget.values >= 0);
  if (Array.isArray(value)) {
    for (const [index, item] of value.entries()) checkJson(item, `${path}[${index}]`, budget, depth + 1);
  } else if (isPlainObject(value)) {
    for (const [name, item] of Object.entries(value)) {
      if (item !== undefined) checkJson(item, `${path}.${name.slice(0, 40)}`, budget, depth + 1);
    }
  } else if (
    value !== null &&
    typeof value !== 'string' &&
    typeof value !== 'boolean' &&
    !Number.isFinite(value)
  ) {
    throw invalid(
      path,
      value,
      'text, a finite number, a boolean, null, an array or a plain object',
      'Convert it first.',
    );
  }
}

function propertiesJson(properties: unknown): string {
  if (properties === undefined) return '{}';
  if (!isPlainObject(properties)) throw invalid('properties', properties, 'a plain object');
  const budget = {
    values: LIMITS.propertiesBytes,
    depth: LIMITS.propertiesDepth,
    exceeded: propertiesExceeded,
  };
  checkJson(properties, 'properties', budget, 0);
  const json = JSON.stringify(properties);
  const bytes = Buffer.byteLength(json);
  if (bytes <= LIMITS.propertiesBytes) return json;
  throw pastLimit(
    'The properties are too large',
    bytes,
    LIMITS.propertiesBytes,
    'bytes',
    'Put such data in a part.',
  );
}

function bytesOf(data: unknown, what: string): PartSource['data'] {
  if (typeof data === 'string') {
    if (!data.isWellFormed())
      throw invalid(what, data, 'text without half a surrogate pair', 'Pass bytes instead.');
    return Buffer.from(data);
  }
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  if (data instanceof ArrayBuffer) return new Uint8Array(data);
  if (isStream(data)) return data;
  throw invalid(
    what,
    data,
    'a string, bytes or a stream',
    'For JSON, pass JSON.stringify(value), or give a body as `json`.',
  );
}

function sourceOf(
  name: string,
  contentType: string | undefined,
  data: unknown,
  to: Destination | undefined,
): PartSource {
  if (!(data instanceof Part))
    return {
      name,
      contentType,
      data: bytesOf(data, name === BODY ? BODY : `The data of part ${quoted(name)}`),
    };
  return {
    name,
    contentType: contentType ?? data.contentType,
    ...(isShareable(data, to) ? shareOf : copyOf)(data),
  };
}

/** The message with its `json` as the body. */
function withJsonBody(message: NewMessage): NewMessage {
  const { json, body, contentType = 'application/json' } = message;
  if (body !== undefined) {
    const hint = 'Nothing was published. Leave one of them out.';
    throw new SpoolgcError('INVALID_ARGUMENT', 'A message cannot have both body and json.', hint);
  }
  checkJson(json, 'json', { values: 50_000_000, depth: JSON_BODY_DEPTH, exceeded: jsonExceeded }, 0);
  return { ...message, body: JSON.stringify(json), contentType };
}

function partSources(
  { body = '', contentType, parts = [] }: NewMessage,
  to: Destination | undefined,
): PartSource[] {
  const isList: boolean = Array.isArray(parts);
  if (!isList) throw invalid('parts', parts, 'an array');
  if (parts.length > LIMITS.partsPerMessage) {
    throw pastLimit(
      'The message has too many parts',
      parts.length,
      LIMITS.partsPerMessage,
      'parts',
      'Archive them as one.',
    );
  }
  const sources = [sourceOf(BODY, optional(contentType, 'contentType', checkName), body, to)];
  for (const given of parts) {
    const part: NewPart = given instanceof Part ? { name: given.name, data: given } : given;
    const name = checkName(
      checkFields(part, 'A part', ['name', 'contentType', 'data']).name,
      "A part's name",
    );
    if (sources.some((other) => other.name === name)) {
      throw invalid("A part's name", name, `different from the other parts' and from ${quoted(BODY)}`);
    }
    sources.push(
      sourceOf(name, optional(part.contentType, "A part's contentType", checkName), part.data, to),
    );
  }
  return sources;
}

function parseDueTime(value: unknown, what: string): number {
  const now = Date.now();
  const time = parseTime(value, what, now);
  // An age such as 2h counts back from now, so the message would be delivered at once.
  if (parseTime(value, what, now + 1) !== time + 1) return time;
  throw invalid(what, value, 'a date', 'To deliver it after a length of time, use delay.');
}

function checkPriority(value: unknown, what: string): number {
  if (typeof value === 'number' && Number.isInteger(value) && value >= 0 && value <= HIGHEST_PRIORITY)
    return value;
  throw invalid(what, value, `a whole number from 0 to ${HIGHEST_PRIORITY}, the most urgent`);
}

/** As typed in a command or a header. */
export function parsePriority(text: string): number {
  return checkPriority(/^\s*\d+\s*$/.test(text) ? Number(text) : text, 'priority');
}

/** How long after its publish a message is due. */
export function delayOf({ delay, deliverAt }: Draft, publishedAt: number): number {
  return deliverAt === undefined ? delay : Math.max(0, deliverAt - publishedAt);
}

/** Without a destination, no part is shared. */
export function draftOf(message: NewMessage, to?: Destination): Draft {
  checkFields(message, 'A message', FIELDS);
  if (message.delay !== undefined && message.deliverAt !== undefined) {
    throw new SpoolgcError(
      'INVALID_ARGUMENT',
      'A message cannot have both delay and deliverAt.',
      'Nothing was published. Leave one of them out.',
    );
  }
  return {
    id: newId(),
    properties: propertiesJson(message.properties),
    orderingKey: optional(message.orderingKey, 'orderingKey', checkKey),
    delay: parseDuration(message.delay ?? 0, 'delay', 0),
    deliverAt: optional(message.deliverAt, 'deliverAt', parseDueTime),
    ttl: optional(message.ttl, 'ttl', parseDuration),
    priority: optional(message.priority, 'priority', checkPriority) || undefined,
    traceContext: optional(message.traceContext, 'traceContext', checkTraceContext),
    idempotencyKey: optional(message.idempotencyKey, 'idempotencyKey', checkKey),
    reliability: optional(message.reliability, 'reliability', checkReliability),
    content: new Content(
      partSources(
        'json' in message && (message.json !== undefined || message.body === undefined)
          ? withJsonBody(message)
          : message,
        to,
      ),
    ),
  };
}
