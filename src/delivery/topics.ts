import { checkFields, checkFlag, checkName, invalid, optional } from '../core/arguments.js';
import { groupBy } from '../core/collections.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { LIMITS } from '../core/limits.js';
import { parseDuration, parseSize, type Duration, type Size } from '../core/units.js';
import { atOnce } from '../db/at-once.js';
import type { WriteOptions } from '../db/connection.js';
import { FOR_UPDATE, onConflictUpdate } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Context } from '../store/context.js';
import { readTopicHolders } from '../store/holder-lists.js';
import {
  ensureHolder,
  holdersNamed,
  holdersOfTopic,
  markRemoved,
  retentionName,
  subscriptionNames,
  type Holder,
} from '../store/holders.js';
import { readMessageType } from '../store/message-types.js';
import { checkReliability, type Reliability } from '../store/reliability.js';
import { changeOf, withChanges, type TopicSettings, type Tracking } from '../store/settings.js';
import { transactionEnded } from '../store/ticket.js';
import { coversTopic, keysOfTopic, namedTopicsOf, storedTopics, topicsOf } from '../store/topic-patterns.js';
import { readSettingsOfTopic, readTopicSettings } from '../store/topics.js';

/** What is left out stays as it is, and null switches a policy off. */
export interface TopicChanges extends WriteOptions {
  /** Accept a publish that nobody is subscribed to, and store nothing. */
  allowNoSubscribers?: boolean | null;
  /** The time to live of messages that bring none of their own. */
  ttl?: Duration | null;
  /** Keep messages for replay, consumed or not, until either limit is passed. */
  retention?: { age?: Duration; bytes?: Size } | null;
  /** How long an idempotency key is remembered. 24 hours by default. */
  idempotencyWindow?: Duration | null;
  /** Keep each message's story `for` this long after its last event, with these properties to find it by. */
  tracking?: { for: Duration; properties?: string[] } | null;
  /** The message type that validates each body. */
  messageType?: string | null;
  /** The level of messages that bring none of their own. `assured` by default. */
  reliability?: Reliability | null;
}

export interface Topic extends TopicSettings {
  name: string;
  subscriptions: string[];
}

function checkRetention(value: unknown, what: string): TopicSettings['retention'] {
  const { age, bytes } = checkFields(value as { age?: unknown; bytes?: unknown }, what, ['age', 'bytes']);
  if (age === undefined && bytes === undefined) throw invalid(what, value, 'limited by age, bytes or both');
  return {
    age: optional(age, 'retention.age', parseDuration),
    bytes: optional(bytes, 'retention.bytes', parseSize),
  };
}

function checkTracking(value: unknown, what: string): Tracking {
  const given = checkFields(value as { for?: unknown; properties?: unknown }, what, ['for', 'properties']);
  const { properties = [] } = given;
  if (!Array.isArray(properties) || properties.length > LIMITS.trackedProperties)
    throw invalid('tracking.properties', properties, `a list of at most ${LIMITS.trackedProperties} names`);
  return {
    for: parseDuration(given.for, 'tracking.for'),
    properties: [...new Set(properties.map((name) => checkName(name, 'A tracked property')))],
  };
}

function checkCompatible(name: string, { retention, tracking, reliability }: TopicSettings): void {
  if (!(retention ?? tracking) || reliability !== 'best-effort') return;
  const message = `Topic ${quoted(name)} cannot both ${retention ? 'retain' : 'track'} messages and be best-effort, which never writes them.`;
  throw new SpoolgcError(
    'RELIABILITY_REFUSED',
    message,
    `Use express or a higher level, or switch ${retention ? 'retention' : 'tracking'} off.`,
  );
}

function topicOf(name: string, settings: TopicSettings | undefined, holders: readonly Holder[] = []): Topic {
  return { name, ...settings, subscriptions: subscriptionNames(holders) };
}

export const declareTopic = atOnce(function* (
  store: Context,
  topic: string,
  given: TopicChanges,
): Steps<Topic> {
  const name = checkName(topic, "The topic's name");
  checkFields(given, 'The options', [
    'allowNoSubscribers',
    'ttl',
    'retention',
    'idempotencyWindow',
    'tracking',
    'messageType',
    'reliability',
    'connection',
  ]);
  const changes = {
    allowNoSubscribers: changeOf(
      given,
      'allowNoSubscribers',
      (value, what) => checkFlag(value, what) || null,
    ),
    ttl: changeOf(given, 'ttl', parseDuration),
    retention: changeOf(given, 'retention', checkRetention),
    idempotencyWindow: changeOf(given, 'idempotencyWindow', parseDuration),
    tracking: changeOf(given, 'tracking', checkTracking),
    messageType: changeOf(given, 'messageType', checkName),
    reliability: changeOf(given, 'reliability', checkReliability),
  };
  checkCompatible(name, withChanges<TopicSettings>({}, changes));
  return yield* awaited(
    store.reroute(given, function* (tx) {
      if (changes.messageType) yield* readMessageType(tx, changes.messageType);
      yield* tx.insert(
        'spoolgc_topics (name, settings, revision)',
        [[name, '{}', 0]],
        onConflictUpdate('spoolgc_topics', sql`revision = spoolgc_topics.revision + 1`),
      );
      const current = yield* readSettingsOfTopic(tx, name, FOR_UPDATE);
      if (!current) throw transactionEnded();
      const settings = withChanges(current, changes);
      checkCompatible(name, settings);
      // In this order, a commit between two of these leaves no retention without limits.
      const [retention] = yield* holdersNamed(tx, retentionName(name));
      if (!settings.retention && retention) yield* markRemoved(tx, retention.id);
      yield* tx.defer(
        sql`UPDATE spoolgc_topics SET settings = ${JSON.stringify(settings)} WHERE name = ${name}`,
      );
      if (settings.retention && !retention)
        yield* ensureHolder(tx, { kind: 'retention', name: retentionName(name), topic: name });
      return topicOf(name, settings, yield* holdersOfTopic(tx, name));
    }),
  );
});

/** Those that were declared, and those that a subscription names. A pattern names none. */
export function listTopics(store: Context): Promise<Topic[]> {
  return store.db.snapshot(function* (tx) {
    const declared = yield* readTopicSettings(tx);
    const holders = yield* readTopicHolders(tx);
    const byKey = groupBy(holders, (holder) => holder.topic ?? storedTopics(topicsOf(holder)).key);
    const covering = (name: string) =>
      keysOfTopic(name)
        .flatMap((key) => byKey.get(key) ?? [])
        .filter((holder) => coversTopic(holder, name))
        .sort((a, b) => a.id - b.id);
    const names = [...new Set([...declared.keys(), ...holders.flatMap(namedTopicsOf)])].sort();
    return names.map((name) => topicOf(name, declared.get(name), covering(name)));
  });
}
