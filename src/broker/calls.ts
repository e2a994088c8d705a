import type { Database as SqliteHandle } from 'better-sqlite3';
import { isInteger, isLosslessNumber, parse, stringify } from 'lossless-json';
import { escapeId } from 'mysql2';
import type { Connection as MysqlConnection } from 'mysql2/promise';
import { quoted } from '../core/errors.js';
import { cannotPrepare } from '../db/mysql-link.js';
import type { Delivery } from '../delivery/delivery.js';
import { PermanentFailure } from '../delivery/settle.js';
import type { Definitions, Parameter } from '../store/catalogue.js';
import { isEnding } from './dialog.js';
import { wrapperOf } from './routines.js';

// Turns a message into a call. What comes from the message is only ever bound as a value.

export const CALL_TOPIC = 'call:';

/** What a procedure or statement can ask for by name, whatever the body is. */
function factsOf(delivery: Delivery, body: Buffer): Record<string, unknown> {
  const { id, topic, properties } = delivery;
  return {
    message_id: id,
    message_topic: topic,
    message_body: body,
    message_properties: JSON.stringify(properties),
    message_type: properties.messageType ?? null,
    conversation: topic.startsWith('service:') ? properties.conversation : undefined,
  };
}

/** The end of a conversation has no arguments. A target that can tell it by its `message_type` gets NULL for each. */
function isNoticeFor(parameters: readonly string[], { topic, properties }: Delivery): boolean {
  return (
    topic.startsWith('service:') &&
    isEnding(String(properties.messageType)) &&
    parameters.includes('message_type')
  );
}

/** Numbers keep all their digits, which a BIGINT or a DECIMAL needs. */
function argumentsIn(body: Buffer): unknown[] | Record<string, unknown> {
  let parsed: unknown;
  try {
    parsed = body.length === 0 ? [] : parse(new TextDecoder('utf-8', { fatal: true }).decode(body));
  } catch {
    throw new PermanentFailure('The arguments are not JSON.');
  }
  if (typeof parsed === 'object' && parsed !== null && !isLosslessNumber(parsed))
    return parsed as Record<string, unknown>;
  throw new PermanentFailure('The arguments are neither a JSON object nor a JSON array.');
}

function bindable(value: unknown, ofNumber: (digits: string) => unknown): unknown {
  if (isLosslessNumber(value)) return ofNumber(value.value);
  if (typeof value === 'boolean') return ofNumber(value ? '1' : '0');
  return typeof value === 'object' && value !== null && !Buffer.isBuffer(value) ? stringify(value) : value;
}

/** A value for each parameter: a fact of that name, else an argument by its place or its name. */
function valuesFor(parameters: readonly Parameter[], delivery: Delivery, body: Buffer): unknown[] {
  const facts = new Map(Object.entries(factsOf(delivery, body)));
  const factFor = ({ name }: Parameter) => facts.get(name.toLowerCase());
  const open = parameters.filter((parameter) => factFor(parameter) === undefined && !parameter.isOutput);
  const isCall = delivery.topic.startsWith(CALL_TOPIC);
  const isNotice = isNoticeFor(
    parameters.map(({ name }) => name.toLowerCase()),
    delivery,
  );
  const given =
    !isCall && open.length <= 1 ? open.map(() => body) : isNotice ? open.map(() => null) : argumentsIn(body);
  const named = new Map(
    Array.isArray(given) ? [] : Object.entries(given).map(([name, value]) => [name.toLowerCase(), value]),
  );

  const wanted = `The procedure takes (${open.map(({ name }) => name).join(', ')})`;
  if (Array.isArray(given) && given.length !== open.length)
    throw new PermanentFailure(`${wanted}, and the message has ${given.length} arguments.`);
  const stray = [...named.keys()].find(
    (name) => !open.some((parameter) => parameter.name.toLowerCase() === name),
  );
  if (isCall && stray !== undefined)
    throw new PermanentFailure(`${wanted}, and the message has ${quoted(stray)}.`);
  return parameters.map((parameter) => {
    if (!open.includes(parameter)) return parameter.isOutput ? null : factFor(parameter);
    const value = Array.isArray(given)
      ? given[open.indexOf(parameter)]
      : named.get(parameter.name.toLowerCase());
    if (value === undefined)
      throw new PermanentFailure(`${wanted}, and the message lacks ${quoted(parameter.name)}.`);
    return value;
  });
}

/** ER_SP_DOES_NOT_EXIST, which is also the error for a savepoint. */
const NO_SUCH_SAVEPOINT = 1305;
const DEADLOCK = 1213;

/** Runs `start` and then `places` with the values bound, or escaped if the server prepares no more statements. */
async function runBound(
  connection: MysqlConnection,
  start: string,
  places: string,
  values: (string | Buffer | null)[],
) {
  try {
    await connection.execute(start + places, values);
  } catch (error) {
    if (!cannotPrepare(error)) throw error;
    // The error may have come from inside the procedure.
    await connection.query('ROLLBACK TO SAVEPOINT spoolgc_call');
    await connection.query(start + connection.format(places, values));
  }
}

export async function callProcedure(
  connection: MysqlConnection,
  name: string,
  activation: Definitions['activation'],
  delivery: Delivery,
): Promise<void> {
  const { procedure = '', parameters = [], runAs } = activation;
  const values = valuesFor(parameters, delivery, await delivery.bytes()).map((value) =>
    bindable(value, (digits) => digits),
  );
  const routine = runAs === undefined ? escapeId(procedure) : wrapperOf(name, activation);
  await connection.query('SAVEPOINT spoolgc_call');
  const places: string[] = [];
  const bound: (string | Buffer | null)[] = [];
  for (const [index, { isOutput, isBothWays, type }] of parameters.entries()) {
    const place = /^bit/i.test(type) ? 'CAST(? AS UNSIGNED)' : '?';
    const variable = `@spoolgc_p${index}`;
    const value = values[index] as string | Buffer | null;
    if (isBothWays) await runBound(connection, `SET ${variable} = `, place, [value]);
    else if (!isOutput) bound.push(value);
    places.push(isOutput || isBothWays ? variable : place);
  }

  const failure = await runBound(connection, `CALL ${routine}`, `(${places.join(', ')})`, bound).then(
    () => undefined,
    (error: unknown) => error as Error & { errno?: number },
  );
  if (failure?.errno === DEADLOCK) throw failure;
  await connection.query('RELEASE SAVEPOINT spoolgc_call').catch((error: unknown) => {
    if ((error as { errno?: number }).errno !== NO_SUCH_SAVEPOINT) throw failure ?? error;
    // Trying again would repeat whatever it has committed.
    const message =
      'The procedure ended the transaction itself, by COMMIT, ROLLBACK or DDL. What it committed has taken effect, and it is not retried.';
    throw new PermanentFailure(failure ? `${message} It failed with: ${failure.message}` : message, {
      cause: failure,
    });
  });
  if (failure) throw failure;
}

const SQLITE_INTEGER_BITS = 64;

function sqliteNumber(digits: string): bigint | number | string {
  if (!isInteger(digits)) return Number(digits);
  return BigInt.asIntN(SQLITE_INTEGER_BITS, BigInt(digits)) === BigInt(digits) ? BigInt(digits) : digits;
}

export async function runStatement(
  handle: SqliteHandle,
  statement: string,
  delivery: Delivery,
): Promise<void> {
  const body = await delivery.bytes();
  const facts = Object.entries(factsOf(delivery, body)).filter(([, value]) => value !== undefined);
  /** Also returns the names of the arguments that the statement does not take. */
  const bind = (given: unknown[] | Record<string, unknown>) => {
    const byName = Array.isArray(given) ? [] : Object.entries(given);
    const positional = Array.isArray(given) ? given.map((value) => bindable(value, sqliteNumber)) : [];
    // The driver lists no parameters, but it reads exactly those that the statement has.
    const unused = new Set(byName.map(([name]) => name));
    const named = {};
    for (const [name, value] of byName) {
      const get = () => (unused.delete(name), bindable(value, sqliteNumber));
      Object.defineProperty(named, name, { get, configurable: true });
    }
    for (const [name, value] of facts)
      Object.defineProperty(named, name, { value: bindable(value, sqliteNumber) });
    try {
      return { bound: handle.prepare(statement).bind(positional, named), unused };
    } catch (error) {
      // The driver's complaint that a parameter has no value.
      throw error instanceof RangeError
        ? new PermanentFailure(`The arguments do not fit the statement: ${error.message}.`)
        : error;
    }
  };
  const run = (given: unknown[] | Record<string, unknown>) => bind(given).bound.run();
  if (delivery.topic.startsWith(CALL_TOPIC)) {
    const { bound, unused } = bind(argumentsIn(body));
    const [stray] = unused;
    if (stray !== undefined)
      throw new PermanentFailure(`The statement takes no argument ${quoted(stray)}, which the message has.`);
    bound.run();
    return;
  }
  const names = statement.match(/(?<=[:@$])\w+/g) ?? [];
  if (isNoticeFor(names, delivery)) {
    run(Object.fromEntries(names.map((name) => [name, null])));
    return;
  }
  // A statement that asks only for facts takes any body.
  try {
    run([]);
  } catch (error) {
    if (!(error instanceof PermanentFailure)) throw error;
    run(argumentsIn(body));
  }
}
