import type { EventEmitter } from 'node:events';
import { constants } from 'node:os';
import { isPlainObject, isSynchronousConnection } from './arguments.js';
import { quoted, SpoolgcError } from './errors.js';
import { counted } from './units.js';

type Method = (...args: never[]) => unknown;

/** The most arguments that a function takes, and whether its result is other than a promise. */
type Signature<F extends Method> =
  ReturnType<F> extends Promise<unknown>
    ? Required<Parameters<F>>['length']
    : { sync: Required<Parameters<F>>['length'] };

/** The compiler refuses a table that lacks a method, or miscounts its parameters. */
type Signatures<T> = {
  [Name in Exclude<keyof T, keyof EventEmitter> as T[Name] extends Method ? Name : never]: Signature<
    Extract<T[Name], Method>
  >;
};

/** A bound method that serves as a callback gets these without anyone having written them. */
function withoutCallbackExtras(args: unknown[]): unknown[] {
  const [first, second, third] = args;
  const isOfArrayMethod = Array.isArray(third) && typeof second === 'number' && third[second] === first;
  if (isOfArrayMethod) return [first];
  const isOfSignal = typeof first === 'string' && Object.hasOwn(constants.signals, first);
  return isOfSignal || first instanceof Event ? [] : args;
}

function withoutSurplus(name: string, most: number, args: unknown[]): unknown[] {
  const meant = withoutCallbackExtras(args);
  const position = meant.findIndex((value, index) => index >= most && value !== undefined);
  if (position < 0) return meant;
  const surplus = meant[position];
  throw new SpoolgcError(
    'INVALID_ARGUMENT',
    `${name} takes ${most === 0 ? 'no arguments' : `at most ${counted(most, 'argument')}`}, and was given ${quoted(surplus)} as argument ${position + 1}. Nothing was done.`,
    isPlainObject(surplus) && 'connection' in surplus
      ? "If the call can join a transaction, put `connection` in its options. The broker's declarations cannot."
      : 'Leave it out.',
  );
}

/** Also where it is misplaced or misspelt, since that failure must undo the transaction too. */
function mentionsSynchronousConnection(args: unknown[]): boolean {
  return args
    .flatMap((given) => (isPlainObject(given) ? Object.values(given) : [given]))
    .some(isSynchronousConnection);
}

function guard(name: string, method: Method, signature: number | { sync: number }): Method {
  const isSync = typeof signature !== 'number';
  const most = isSync ? signature.sync : signature;
  function guardedMethod(this: unknown, ...args: unknown[]): unknown {
    try {
      return Reflect.apply(method, this, args.length > most ? withoutSurplus(name, most, args) : args);
    } catch (error) {
      // better-sqlite3's `db.transaction(() => ...)` rolls back on a throw, and commits on a rejected promise.
      if (isSync || mentionsSynchronousConnection(args)) throw error;
      return Promise.reject(error as Error);
    }
  }
  return Object.defineProperty(guardedMethod, 'name', { value: name });
}

/**
 * Makes a function refuse surplus arguments. What it throws becomes a rejected promise, unless it is
 * synchronous or was given a better-sqlite3 database.
 */
export function guarded<F extends Method>(name: string, method: F, signature: Signature<F>): F {
  return guard(name, method, signature) as F;
}

/** Does as `guarded`, to each method of a class. */
export function guardMethods<T>(owner: { prototype: T }, signatures: NoInfer<Signatures<T>>): void {
  const methods = owner.prototype as Record<string, Method>;
  for (const [name, signature] of Object.entries<number | { sync: number }>(signatures))
    methods[name] = guard(name, methods[name] as Method, signature);
}
