import { checkChoice } from '../core/arguments.js';

/** From the fastest to the safest. docs/levels.md says what each promises. */
export const RELIABILITY_LEVELS = [
  'best-effort',
  'express',
  'reliable-nonpersistent',
  'reliable-persistent',
  'assured',
] as const;

export type Reliability = (typeof RELIABILITY_LEVELS)[number];

export function checkReliability(value: unknown, what: string): Reliability {
  return checkChoice(value, what, RELIABILITY_LEVELS);
}
