import { isUtf8 } from 'node:buffer';
import { isLosslessNumber, stringify } from 'lossless-json';
import type { Client } from 'pg';
import { quoted } from '../../core/errors.js';
import { PermanentFailure } from '../../core/permanent-failure.js';
import type { Call, Parameter } from '../../db/procedures.js';
import { argumentsIn, factFor, valuesFor } from '../call-arguments.js';
import { quoteName } from './executor.js';

// Each argument is bound in the form that its parameter's type reads, so no cast can round it or cut it short.

type Bound = string | Buffer | null;

/** How PostgreSQL writes a bytea into JSON. */
const HEX_BYTES = /^\\x[\da-f]*$/i;

const asText = (value: unknown) => (typeof value === 'string' ? value : (stringify(value) as string));

/** The server makes an array or a row of the JSON. That is a query of its own, since CALL takes no subquery. */
async function structureOf(client: Client, { type }: Parameter, value: unknown): Promise<Bound> {
  const { rows } = await client.query<{ text: string | null }>(
    `SELECT value::pg_catalog.text AS text FROM pg_catalog.json_to_record($1) AS given (value ${type})`,
    [stringify({ value })],
  );
  return rows[0]?.text ?? null;
}

function ofBody(client: Client, parameter: Parameter, { body, isNotice }: Call): Bound | Promise<Bound> {
  const { form, name } = parameter;
  if (form === 'bytes') return body;
  if (body.length === 0 && form !== 'text') return null;
  if (form === 'structure') return isNotice ? null : structureOf(client, parameter, argumentsIn(body));
  if (!isUtf8(body))
    throw new PermanentFailure(`The body is not UTF-8 text, so ${quoted(name)} would have to be a bytea.`);
  if (form !== 'json') return body.toString();
  // A notice's body is the plain text of an error.
  return isNotice ? JSON.stringify(body.toString()) : new TextDecoder().decode(body);
}

function bind(client: Client, parameter: Parameter, value: unknown, call: Call): Bound | Promise<Bound> {
  const { form } = parameter;
  if (value === null) return null;
  if (value === call.body) return ofBody(client, parameter, call);
  if (form === 'json' && factFor(parameter, call) === undefined) return stringify(value) as string;
  if (form === 'number' && typeof value === 'boolean') return value ? '1' : '0';
  if (form === 'structure' && typeof value === 'object' && !isLosslessNumber(value))
    return structureOf(client, parameter, value);
  const text = asText(value);
  if (form !== 'bytes') return text;
  return HEX_BYTES.test(text) && text.length % 2 === 0
    ? Buffer.from(text.slice(2), 'hex')
    : Buffer.from(text);
}

/** What stands between a call's parentheses, and its values. After one that is left out, they go by name. */
export async function argumentList(
  client: Client,
  parameters: readonly Parameter[],
  call: Call,
): Promise<{ text: string; values: Bound[] }> {
  const given = valuesFor(parameters, call);
  const [places, values]: [string[], Bound[]] = [[], []];
  for (const [index, parameter] of parameters.entries()) {
    if (given[index] === undefined) continue;
    const { name, type, isOutput, isVariadic } = parameter;
    const label = places.length < index ? `${quoteName(name)} => ` : '';
    const place = isOutput
      ? 'NULL'
      : `$${values.push(await bind(client, parameter, given[index], call))}::${type}`;
    places.push(`${isVariadic ? 'VARIADIC ' : ''}${label}${place}`);
  }
  return { text: places.join(', '), values };
}
