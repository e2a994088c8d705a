import {
  checkChoice,
  checkCount,
  checkFields,
  checkFlag,
  optional,
  withoutEffect,
} from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { type Duration, parseDuration, spellDuration } from '../core/units.js';
import { atOnce } from '../db/at-once.js';
import type { WriteOptions } from '../db/connection.js';
import { onPrimaryKey } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { Context } from '../store/context.js';
import { checkFilter, withLiteralNames } from '../store/filter.js';
import { retentionsFor } from '../store/holder-lists.js';
import {
  checkHolderName,
  ensureHolder,
  type Holder,
  holdersNamed,
  KEEPS_MESSAGES,
  readHolders,
  refuseIfArchive,
  updateHolder,
} from '../store/holders.js';
import type { Filter, SubscriptionSettings } from '../store/settings.js';
import { asStored, toStored } from '../store/stored-settings.js';
import { checkThreshold, type ThresholdOptions } from '../store/thresholds.js';
import { isTicketed } from '../store/ticket.js';
import { checkTopics, literalTopic, storedTopics, topicOptionOf, topicsOf } from '../store/topic-patterns.js';
import { replay, replayLater, replayWithin } from './catch-up-retained.js';
import { checkLimits, type LimitOptions } from './limits/limits.js';

export interface RetryOptions {
  /** Attempts in all, after which a delivery is suspended. */
  attempts?: number;
  /** The wait before the first retry. It doubles with each. */
  delay?: Duration;
  maxDelay?: Duration;
}

export interface SubscribeOptions extends WriteOptions {
  /** A topic, a pattern in which `*` stands for any run of characters, or a list of either. `\*` is a plain star. */
  topic: string | readonly string[];
  filter?: Filter;
  /** Where a new subscription starts: with the next publish, or with what the topic retains. */
  from?: 'now' | 'retained';
  /** How long a received message is kept from other consumers. */
  lease?: Duration;
  retry?: RetryOptions;
  /** A publish that would take the subscription's backlog past this is refused. */
  highThreshold?: ThresholdOptions;
  /** For a consumer that must not overload someone else's service. */
  limits?: LimitOptions;
  /** Replace the topic and the settings of a subscription that exists. Its backlog stays. */
  update?: boolean;
}

export interface SubscribeResult {
  name: string;
  /** A list only if there are several. */
  topic: string | string[];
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
    limits: optional(options.limits, 'limits', checkLimits),
  };
}

/** For a sentence: `topic "a"`, or `topics "a", "b.*"`. */
export function topicsInWords(topic: string | readonly string[]): string {
  const topics = [topic].flat();
  return `${topics.length > 1 ? 'topics' : 'topic'} ${topics.map((one) => quoted(one)).join(', ')}`;
}

export function differences(existing: Holder, topics: string[], settings: SubscriptionSettings): string[] {
  const names = Object.keys(settings) as (keyof SubscriptionSettings)[];
  const current = topicsOf(existing);
  const hasTopics = current.length === topics.length && topics.every((topic) => current.includes(topic));
  return [
    ...(hasTopics ? [] : [`topic (${current.map((topic) => quoted(topic)).join(', ') || 'none'})`]),
    ...names.filter((name) => JSON.stringify(existing.settings[name]) !== JSON.stringify(settings[name])),
  ];
}

/** Whether this is the very call with which release 0.1.0 made it, when stars and dots were ordinary characters. */
function* isRepeatedLiterally(
  tx: Transaction,
  holder: Holder,
  topics: string[],
  settings: SubscriptionSettings,
): Steps<boolean> {
  const literally = { ...settings, filter: settings.filter && withLiteralNames(settings.filter) };
  if (differences(holder, topics.map(literalTopic), literally).length > 0) return false;
  const statement = sql`SELECT h.settings FROM ${onPrimaryKey('spoolgc_holders', 'h')} WHERE h.id = ${holder.id}`;
  const stored = yield* tx.fresh((own) => own.row({ settings: asStored }, statement));
  return stored !== undefined && !stored.settings.syntax;
}

export function* refuseIfHoldInUse(tx: Transaction, hold: Holder | undefined): Steps<void> {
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

export function* refuseIfNotRetained(tx: Transaction, topics: string[]): Steps<void> {
  if ((yield* retentionsFor(tx, { settings: { topics } })).length > 0) return;
  throw withoutEffect(
    'Starting from what is retained',
    `on ${topicsInWords(topics)}, which ${topics.length > 1 ? 'have' : 'has'} no retention`,
    'Give the topic a retention first, or leave out from (--from).',
  );
}

/** As `subscribe` takes it. */
export interface Subscription {
  topic: string | string[];
  settings: SubscriptionSettings;
}

export async function findSubscription(store: Context, name: string): Promise<Subscription | undefined> {
  const named = await store.db.read((tx) => holdersNamed(tx, name));
  const found = named.find(({ kind }) => kind === 'subscription');
  if (!found) return undefined;
  const settings = { ...found.settings };
  delete settings.topics;
  return { topic: topicOptionOf(found), settings };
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
    'limits',
    'update',
    'connection',
  ]);
  const topics = checkTopics(options.topic);
  const settings = settingsOf(options);
  const { key, ...listed } = storedTopics(topics);
  const stored = toStored(key, { ...listed, ...settings });
  const replaying = checkChoice(options.from ?? 'now', 'from', ['now', 'retained']) === 'retained';
  const update = checkFlag(options.update, 'update');

  const { holder, ...result } = yield* awaited(
    store.reroute(options, function* (tx) {
      const named = yield* holdersNamed(tx, name);
      const existing = named.find(({ kind }) => kind === 'subscription');
      if (!existing) refuseIfArchive(named);
      if (!existing) yield* refuseIfHoldInUse(tx, named[0]);
      if (!existing && replaying) yield* refuseIfNotRetained(tx, topics);
      const holder =
        existing ??
        (yield* ensureHolder(tx, { kind: 'subscription', name, topic: key, settings: stored, replaying }));
      let changed = differences(holder, topics, settings);
      if (changed.length > 0 && !update && (yield* isRepeatedLiterally(tx, holder, topics, settings)))
        changed = [];
      if (changed.length > 0 && !update) {
        throw new SpoolgcError(
          'SUBSCRIPTION_CONFLICT',
          `Subscription ${quoted(name)} exists with a different ${changed.join(' and ')}.`,
          'To change it, pass update: true (--update).',
        );
      }
      if (changed.length > 0)
        yield* updateHolder(tx, holder.id, sql`topic = ${key}, settings = ${JSON.stringify(stored)}`);
      const outcome: SubscribeResult['outcome'] =
        changed.length > 0 ? 'updated' : existing ? 'unchanged' : 'created';
      let replayed = 0;
      if (options.connection !== undefined && holder.replaying)
        replayed = yield* isTicketed(tx) ? replayLater(tx, holder) : replayWithin(tx, holder.id);
      const topic = topicOptionOf(changed.length > 0 ? { settings: { topics } } : holder);
      return { holder, topic, outcome, replayed };
    }),
  );
  if (options.connection === undefined && holder.replaying)
    result.replayed = yield* awaited(replay(store.db, holder.id));
  store.wakeups.wake([name]);
  return { name, ...result };
});
