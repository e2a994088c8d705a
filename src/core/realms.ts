// Jest runs a program in a context of its own, where Node's errors and promises fail `instanceof`.
import { types } from 'node:util';

export function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

export function isPromise<T>(value: T | Promise<T>): value is Promise<T> {
  return typeof (value as { then?: unknown } | null | undefined)?.then === 'function';
}

/** Lets `instanceof` know the instances of another copy of the package, such as one inside a bundle. */
export function shareAcrossCopies(owner: abstract new (...args: never[]) => object, name: string): void {
  const mark = Symbol.for(`spoolgc.${name}`);
  Object.defineProperty(owner.prototype, mark, { value: true });
  Object.defineProperty(owner, Symbol.hasInstance, {
    value(this: unknown, value: unknown) {
      // A subclass inherits this method, and must not claim its siblings.
      if (this !== owner) return Function.prototype[Symbol.hasInstance].call(this, value);
      return typeof value === 'object' && value !== null && mark in value;
    },
  });
}
