import {
  checkChoice,
  checkCount,
  checkFields,
  checkFlag,
  checkName,
  optional,
  withoutEffect,
} from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { parseDuration, spellDuration, type Duration } from '../core/units.js';
import { atOnce } from '../db/at-once.js';
import type { WriteOptions } from '../db/connection.js';
import { sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { Context } from '../store/context.js';
import { checkFilter } from '../store/filter.js';
import {
  checkHolderName,
  ensureHolder,
  holdersNamed,
  KEEPS_MESSAGES,
  readHolders,
  retentionName,
  updateHolder,
  type Holder,
} from '../store/holders.js';
import type { Filter, SubscriptionSettings } from '../store/settings.js';
import { checkThreshold, type ThresholdOptions } from '../store/thresholds.js';
import { isTicketed } from '../store/ticket.js';
import { replay, replayLater, replayWithin } from './catch-up-retained.js';

export interface RetryOptions {
  /** Attempts in all, after which a delivery is suspended. */
  attempts?: number;
  /** The wait before the first retry. It doubles with each. */
  delay?: Duration;
  maxDelay?: Duration;
}

export interface SubscribeOptions extends WriteOptions {
  topic: string;
  filter?: Filter;
  /** Where a new subscription starts: with the next publish, or with what the topic retains. */
  from?: 'now' | 'retained';
  /** How long a received message is kept from other consumers. */
  lease?: Duration;
  retry?: RetryOptions;
  /** A publish that would take the subscription's backlog past this is refused. */
  highThreshold?: ThresholdOptions;
  /** Replace the topic and the settings of a subscription that exists. Its backlog stays. */
  update?: boolean;
}

export interface SubscribeResult {
  name: string;
  topic: string;
  outcome: 'created' | 'updated' | 'unchanged';
  /** Retained messages that this call gave it. */
  replayed: number;
}

function checkRetry(value: unknown, what: string): SubscriptionSettings['retry'] {
  const retry = checkFields(value as RetryOptions, what, ['attempts', 'delay', 'maxDelay']);
  if (Object.values(retry).every((setting) => setting === undefined)) return undefined;
  const wait = (setting: unknown, name: string) => parseDuration(setting, name, 0);
  const checked = {
    attempts: optional(retry.attempts, 'retry.attempts', (count, name) =>
      checkCount(count, name, 1_000_000_000),
    ),
    delay: optional(retry.delay, 'retry.delay', wait),
    maxDelay: optional(retry.maxDelay, 'retry.maxDelay', wait),
  };
  const { delay = 0, maxDelay = Infinity } = checked;
  if (delay > maxDelay) {
    const [first, longest] = [spellDuration(delay), spellDuration(maxDelay)];
    const hint = 'Raise maxDelay (--max-retry-delay), or lower the delay.';
    throw withoutEffect(`A retry delay of ${first}`, `where the longest wait is ${longest}`, hint);
  }
  return checked;
}

function settingsOf(options: SubscribeOptions): SubscriptionSettings {
  return {
    filter: optional(options.filter, 'filter', checkFilter),
    lease: optional(options.lease, 'lease', parseDuration),
    retry: optional(options.retry, 'retry', checkRetry),
    highThreshold: optional(options.highThreshold, 'highThreshold', checkThreshold),
  };
}

function differences(existing: Holder, topic: string, settings: SubscriptionSettings): string[] {
  const names = Object.keys(settings) as (keyof SubscriptionSettings)[];
  return [
    ...(existing.topic === topic ? [] : [`topic (${quoted(existing.topic)})`]),
    ...names.filter((name) => JSON.stringify(existing.settings[name]) !== JSON.stringify(settings[name])),
  ];
}

function* refuseIfHoldInUse(tx: Transaction, hold: Holder | undefined): Steps<void> {
  if (!hold) return;
  const readIfInUse = (from: Transaction) => readHolders(from, sql`h.id = ${hold.id} AND ${KEEPS_MESSAGES}`);
  // An old snapshot misses newer holds.
  if ((yield* readIfInUse(tx)).length === 0 && (yield* tx.fresh(readIfInUse)).length === 0) return;
  throw new SpoolgcError(
    'NAME_TAKEN',
    `${quoted(hold.name)} is a hold that keeps messages.`,
    'Choose another name.',
  );
}

function* refuseIfNotRetained(tx: Transaction, topic: string): Steps<void> {
  if ((yield* holdersNamed(tx, retentionName(topic))).length > 0) return;
  throw withoutEffect(
    'Starting from what is retained',
    `on topic ${quoted(topic)}, which has no retention`,
    'Give the topic a retention first, or leave out from (--from).',
  );
}

export interface Subscription {
  topic: string;
  settings: SubscriptionSettings;
}

export async function findSubscription(store: Context, name: string): Promise<Subscription | undefined> {
  const named = await store.db.read((tx) => holdersNamed(tx, name));
  const found = named.find(({ kind }) => kind === 'subscription');
  return found && { topic: found.topic ?? '', settings: found.settings };
}

export const subscribe = atOnce(function* (
  store: Context,
  subscription: string,
  options: SubscribeOptions,
): Steps<SubscribeResult> {
  const name = checkHolderName(subscription, "The subscription's name");
  checkFields(options, 'The options', [
    'topic',
    'filter',
    'from',
    'lease',
    'retry',
    'highThreshold',
    'update',
    'connection',
  ]);
  const topic = checkName(options.topic, "The topic's name");
  const settings = settingsOf(options);
  const replaying = checkChoice(options.from ?? 'now', 'from', ['now', 'retained']) === 'retained';
  const update = checkFlag(options.update, 'update');

  const { holder, ...result } = yield* awaited(
    store.reroute(options, function* (tx) {
      const named = yield* holdersNamed(tx, name);
      const existing = named.find(({ kind }) => kind === 'subscription');
      if (!existing) yield* refuseIfHoldInUse(tx, named[0]);
      if (!existing && replaying) yield* refuseIfNotRetained(tx, topic);
      const holder =
        existing ?? (yield* ensureHolder(tx, { kind: 'subscription', name, topic, settings, replaying }));
      const changed = differences(holder, topic, settings);
      if (changed.length > 0 && !update) {
        throw new SpoolgcError(
          'SUBSCRIPTION_CONFLICT',
          `Subscription ${quoted(name)} exists with a different ${changed.join(' and ')}.`,
          'To change it, pass update: true (--update).',
        );
      }
      if (changed.length > 0)
        yield* updateHolder(tx, holder.id, sql`topic = ${topic}, settings = ${JSON.stringify(settings)}`);
      const outcome: SubscribeResult['outcome'] =
        changed.length > 0 ? 'updated' : existing ? 'unchanged' : 'created';
      let replayed = 0;
      if (options.connection !== undefined && holder.replaying)
        replayed = yield* isTicketed(tx) ? replayLater(tx, holder) : replayWithin(tx, holder.id);
      return { holder, outcome, replayed };
    }),
  );
  if (options.connection === undefined && holder.replaying)
    result.replayed = yield* awaited(replay(store.db, holder.id));
  store.wakeups.wake([name]);
  return { name, topic, ...result };
});
