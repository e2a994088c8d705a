import type { TypeBoxTypeProvider } from '@fastify/type-provider-typebox';
import type { FastifyBaseLogger, FastifyInstance, RawServerDefault } from 'fastify';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { type TProperties, type TSchema, Type } from 'typebox';
import type { Filter } from '../../store/settings.js';
import { HTTP_LIMITS } from '../limits.js';

export type Api = FastifyInstance<
  RawServerDefault,
  IncomingMessage,
  ServerResponse,
  FastifyBaseLogger,
  TypeBoxTypeProvider
>;

/** A request's object: it has these fields and no others. */
export const fields = <P extends TProperties>(properties: P) =>
  Type.Object(properties, { additionalProperties: false });

/** The same, where each may be left out. */
export const optionalFields = <P extends TProperties>(properties: P) =>
  Type.Partial(Type.Object(properties), { additionalProperties: false });

export const text = (description: string) => Type.String({ description });
export const flag = (description: string) => Type.Boolean({ description });

export const count = (description: string) =>
  Type.Integer({ minimum: 1, maximum: HTTP_LIMITS.items, description });

export const choice = <T extends string>(choices: readonly T[]) =>
  Type.Unsafe<T>({ type: 'string', enum: choices });

export const duration = (what: string) =>
  Type.Unsafe<string | number>({
    type: ['string', 'number'],
    description: `${what}, as "30s" or in milliseconds.`,
  });

export const time = (what: string) => text(`${what}: a date in ISO 8601, or an age such as "2h".`);

export function orNull<T extends TSchema>(schema: T) {
  const { type, enum: choices, ...rest } = schema as unknown as { type: string | string[]; enum?: unknown[] };
  return Type.Unsafe<Type.Static<T> | null>({
    ...rest,
    type: [type, 'null'].flat(),
    ...(choices && { enum: [...choices, null] }),
  });
}

export const SIZE = Type.Unsafe<string | number>({
  type: ['string', 'number'],
  description: 'As "10 GB", or in bytes.',
});
export const PROPERTIES = Type.Unsafe<Record<string, unknown>>({
  type: 'object',
  additionalProperties: true,
});
export const FILTER = Type.Unsafe<Filter>({
  type: 'object',
  additionalProperties: true,
  description: 'A filter on properties.',
});

export const BY_NAME = fields({ name: Type.String() });
export const BY_TOPIC = fields({ topic: Type.String() });
export const BY_ID = fields({ id: Type.String() });

/** The document has it once, under its `$id`. */
export const ERROR = Type.Object(
  { error: Type.Object({ code: text('Stable.'), message: Type.String(), hint: text('The next step.') }) },
  { $id: 'Error' },
);

export const FAILURES = {
  '4xx': { $ref: 'Error#', description: 'The call was refused.' },
  '5xx': { $ref: 'Error#', description: 'The call failed. After a 503, the same request may work later.' },
};

/** Generators of clients need to be told what an array holds. */
const SHORTHANDS = {
  string: { type: 'string' },
  integer: { type: 'integer' },
  boolean: { type: 'boolean' },
  object: PROPERTIES,
  'string[]': { type: 'array', items: { type: 'string' } },
  'object[]': { type: 'array', items: PROPERTIES },
};

/** The response of a call, with the fields that it always or often has. It is for the document, and trims nothing. */
export function replies(description: string, shape: Record<string, keyof typeof SHORTHANDS | TSchema> = {}) {
  const properties = Object.entries(shape).map(([name, type]) => [
    name,
    typeof type === 'string' ? SHORTHANDS[type as keyof typeof SHORTHANDS] : type,
  ]);
  const schema = {
    type: 'object',
    description,
    properties: Object.fromEntries(properties) as object,
    additionalProperties: true,
  };
  return { 200: Type.Unsafe<object>(schema), ...FAILURES };
}
