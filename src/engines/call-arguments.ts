import { isLosslessNumber, parse, stringify } from 'lossless-json';
import { quoted } from '../core/errors.js';
import { PermanentFailure } from '../core/permanent-failure.js';
import type { Call, Parameter } from '../db/procedures.js';

/** A target that can tell the end of a conversation by its `message_type` gets NULL for each argument. */
export function isNoticeFor(parameters: readonly string[], { isNotice }: Call): boolean {
  return isNotice && parameters.includes('message_type');
}

/** Numbers keep all their digits, which a BIGINT or a DECIMAL needs. */
export function argumentsIn(body: Buffer): unknown[] | Record<string, unknown> {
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

export function factFor({ name }: Parameter, { facts }: Call): unknown {
  return Object.hasOwn(facts, name.toLowerCase()) ? facts[name.toLowerCase()] : undefined;
}

/** `open` are the parameters that no fact fills. A lone one takes the whole body, unless that was sent as a call. */
function argumentsFor(
  open: readonly Parameter[],
  all: readonly Parameter[],
  call: Call,
): unknown[] | Record<string, unknown> {
  if (!call.isExplicit && open.length <= 1) return open.map(() => call.body);
  const names = all.map(({ name }) => name.toLowerCase());
  return isNoticeFor(names, call) ? open.map(() => null) : argumentsIn(call.body);
}

/**
 * A value for each parameter: a fact of that name, else an argument by its place or its name.
 * It is undefined where the parameter's default is to apply.
 */
export function valuesFor(parameters: readonly Parameter[], call: Call): unknown[] {
  const open = parameters.filter(
    (parameter) => factFor(parameter, call) === undefined && !parameter.isOutput,
  );
  const given = argumentsFor(open, parameters, call);
  const named = new Map(
    Array.isArray(given) ? [] : Object.entries(given).map(([name, value]) => [name.toLowerCase(), value]),
  );

  const wanted = `The procedure takes (${open.map(({ name }) => name).join(', ')})`;
  const fewest = open.filter(({ hasDefault }) => !hasDefault).length;
  if (Array.isArray(given) && (given.length < fewest || given.length > open.length))
    throw new PermanentFailure(`${wanted}, and the message has ${given.length} arguments.`);
  const stray = [...named.keys()].find(
    (name) => !open.some((parameter) => parameter.name.toLowerCase() === name),
  );
  if (call.isExplicit && stray !== undefined)
    throw new PermanentFailure(`${wanted}, and the message has ${quoted(stray)}.`);
  return parameters.map((parameter) => {
    if (!open.includes(parameter)) return parameter.isOutput ? null : factFor(parameter, call);
    if (Array.isArray(given)) return given[open.indexOf(parameter)];
    const { name, hasDefault } = parameter;
    // Quoted names can differ in nothing but case.
    const value = Object.hasOwn(given, name) ? given[name] : named.get(name.toLowerCase());
    if (value === undefined && !hasDefault)
      throw new PermanentFailure(`${wanted}, and the message lacks ${quoted(name)}.`);
    return value;
  });
}

export function bindable(value: unknown, ofNumber: (digits: string) => unknown): unknown {
  if (isLosslessNumber(value)) return ofNumber(value.value);
  if (typeof value === 'boolean') return ofNumber(value ? '1' : '0');
  return typeof value === 'object' && value !== null && !Buffer.isBuffer(value) ? stringify(value) : value;
}
