import { checkName, optional } from '../../core/arguments.js';
import { quoted } from '../../core/errors.js';
import { formatSize, parseDuration, parseSize, spellDuration } from '../../core/units.js';
import type { Topic } from '../../index.js';
import { DEFAULT_IDEMPOTENCY_WINDOW } from '../../publish/idempotency.js';
import { RELIABILITY_LEVELS } from '../../store/reliability.js';
import { command } from '../command.js';
import { usageError } from '../errors.js';
import { oneOf, repeatable, text } from '../options.js';
import { changedLimits, changesAnything, ifSet, limitsInWords, policy } from '../policies.js';
import { headedTable } from '../table.js';

function inWords(topics: Topic[]): string[] {
  const rows = topics.map(
    ({
      name,
      reliability = 'assured',
      ttl,
      retention,
      tracking,
      idempotencyWindow,
      allowNoSubscribers,
      subscriptions,
    }) => [
      name,
      reliability,
      limitsInWords(ifSet(ttl, spellDuration)),
      limitsInWords(ifSet(retention?.age, spellDuration), ifSet(retention?.bytes, formatSize)),
      tracking ? [spellDuration(tracking.for), ...(tracking.properties ?? [])].join(', ') : 'off',
      spellDuration(idempotencyWindow ?? DEFAULT_IDEMPOTENCY_WINDOW),
      subscriptions.join(', ') || (allowNoSubscribers || retention ? '(none)' : '(none: publishing fails)'),
    ],
  );
  return headedTable([
    ['topic', 'reliability', 'ttl', 'retention', 'tracking', 'idempotency', 'subscriptions'],
    ...rows,
  ]);
}

/** What is left out stays as the topic has it. */
function changedTracking(
  current: Topic | undefined,
  time: number | null | undefined,
  properties: string[] | undefined,
) {
  if (!properties?.length) return time ? { ...current?.tracking, for: time } : (time as null | undefined);
  const keptFor = time === undefined ? current?.tracking?.for : time;
  if (!keptFor)
    throw usageError('--track has no effect without tracking.', 'Add --tracking, such as --tracking 7d.');
  return { for: keptFor, properties };
}

export const topic = command({
  usage: 'topic [name]',
  describe: 'List the topics, or declare or change one',
  examples: [
    'spoolgc topic',
    "spoolgc topic orders --retention 72h --retention-size '10 GB'",
    'spoolgc topic orders --tracking 7d --track orderId',
    'spoolgc topic orders --ttl off',
  ],
  options: (parser) =>
    parser.positional('name', { type: 'string', describe: "The topic's name" }).options({
      ttl: text('Let undelivered messages expire after this long, such as 24h, or off'),
      retention: text('Keep messages for replay for this long, such as 72h, or off'),
      'retention-size': text('Keep up to this size of messages for replay, such as 10GB, or off'),
      tracking: text("Keep each message's story for this long after its last event, such as 7d, or off"),
      track: repeatable('A property by which trace finds a message. Together they replace the earlier ones'),
      'idempotency-window': text('How long an idempotency key is remembered (default: 24h)'),
      'message-type': text('The message type that validates each body, or off'),
      reliability: oneOf(
        RELIABILITY_LEVELS,
        'The level of messages that are published without one',
        'assured',
      ),
      'without-subscribers': oneOf(
        ['fail', 'discard'],
        'What a publish does when nobody is subscribed',
        'fail',
      ),
    }),
  async run({ name, ...args }, invocation) {
    const store = await invocation.store();
    const topics = await store.topics();
    const current = topics.find((known) => known.name === name);
    const changes = {
      ttl: policy(args.ttl, '--ttl', parseDuration),
      retention: changedLimits(current?.retention, {
        age: policy(args.retention, '--retention', parseDuration),
        bytes: policy(args['retention-size'], '--retention-size', parseSize),
      }),
      tracking: changedTracking(current, policy(args.tracking, '--tracking', parseDuration), args.track),
      idempotencyWindow: optional(args['idempotency-window'], '--idempotency-window', parseDuration),
      messageType: policy(args['message-type'], '--message-type', checkName),
      reliability: args.reliability,
      allowNoSubscribers: args['without-subscribers'] && args['without-subscribers'] === 'discard',
    };
    const isChange = changesAnything(changes);
    // "topic list" is what people type, and must not declare a topic of that name.
    if (name === undefined || (name === 'list' && !isChange)) {
      if (isChange) throw usageError('Name the topic to change.');
      return invocation.print(topics, () =>
        topics.length > 0
          ? inWords(topics)
          : ['There is no topic yet.', invocation.next('subscribe NAME --topic TOPIC')],
      );
    }
    if (current && !isChange) return invocation.print(current, () => inWords([current]));
    const verdict = `${current ? 'Changed' : 'Declared'} topic ${quoted(name)}.`;
    return invocation.print(await store.topic(name, changes), (result) => [verdict, ...inWords([result])]);
  },
});
