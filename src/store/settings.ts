// Settings as they are stored, in JSON: durations in milliseconds, sizes in bytes.

import type { Reliability } from './reliability.js';

export type Scalar = string | number | boolean | null;

/** All that are given must pass. */
export type Tests = {
  equals?: Scalar;
  oneOf?: Scalar[];
  exists?: boolean;
  gt?: number | string;
  gte?: number | string;
  lt?: number | string;
  lte?: number | string;
  prefix?: string;
  not?: Condition;
};

/** What a property must be. A bare value means `equals`. */
export type Condition = Scalar | Tests;

/**
 * Conditions by property name or by path, such as `customer.country`, all of which a message must meet.
 * `anyOf` takes a list of filters, of which it must pass one, and `not` a filter that it must fail.
 */
export interface Filter {
  [path: string]: Condition | Filter | Filter[];
}

export interface Threshold {
  messages?: number;
  bytes?: number;
}

export interface SubscriptionSettings {
  /** Only if it has a pattern or several topics. Read it through topic-patterns.ts. */
  topics?: string[];
  filter?: Filter;
  lease?: number;
  retry?: { attempts?: number; delay?: number; maxDelay?: number };
  highThreshold?: Threshold;
  limits?: Limits;
}

export interface Limits {
  concurrency?: number | undefined;
  rate?: { deliveries: number; per: number } | undefined;
}

export interface Tracking {
  for: number;
  properties?: string[] | undefined;
}

export interface TopicSettings {
  allowNoSubscribers?: boolean;
  ttl?: number;
  retention?: { age?: number; bytes?: number };
  idempotencyWindow?: number;
  tracking?: Tracking;
  messageType?: string;
  reliability?: Reliability;
}

export interface StoreSettings {
  sizeMark?: number;
  highThreshold?: Threshold;
  maxMessageSize?: number;
}

/** A change of settings: what is undefined stays as it is, and what is null goes back to its default. */
export type Changes<T> = { [Name in keyof T]?: T[Name] | null };

export function changeOf<Given extends object, T>(
  given: Given,
  name: keyof Given & string,
  check: (value: unknown, what: string) => T,
): T | null | undefined {
  const value: unknown = given[name];
  return value === undefined || value === null ? value : check(value, name);
}

export function withChanges<T extends object>(settings: T, changes: Changes<T>): T {
  const made = Object.entries(changes).filter(([, value]) => value !== undefined);
  const all = Object.entries({ ...settings, ...Object.fromEntries(made) });
  return Object.fromEntries(all.filter(([, value]) => value !== null)) as T;
}
