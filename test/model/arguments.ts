import fc from 'fast-check';
import { HOUR } from './model.js';

export const topic = fc.constantFrom('orders', 'mail');

export const hours = (...counts: number[]) => fc.constantFrom(...counts.map((count) => count * HOUR));

/** Left out, except about once in `times`. */
export function onceIn<T>(times: number, arbitrary: fc.Arbitrary<T>) {
  return fc.oneof({ arbitrary: fc.constant(undefined), weight: times - 1 }, { arbitrary, weight: 1 });
}

export const threshold = fc.oneof(
  fc.record({ messages: fc.integer({ min: 2, max: 20 }) }),
  fc.record({ bytes: fc.integer({ min: 50, max: 600 }) }),
);
