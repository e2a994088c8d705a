import { invalid } from '../../core/arguments.js';
import { quoted } from '../../core/errors.js';
import { shellWord } from '../../core/shell.js';
import { counted, formatCount, parseDuration, parseSize, spellDuration } from '../../core/units.js';
import { DEFAULT_LEASE, retryPolicy } from '../../delivery/policy.js';
import { findSubscription, type Subscription, topicsInWords } from '../../delivery/subscribe.js';
import type { SubscribeResult } from '../../index.js';
import { type Limits, type SubscriptionSettings, withChanges } from '../../store/settings.js';
import { command } from '../command.js';
import { usageError } from '../errors.js';
import { flag, oneOf, parseCount, parseFilter, repeatable, text, word } from '../options.js';
import { changedLimits, ifSet, policy, rateInWords } from '../policies.js';

const parseWait = (value: string, option: string) => parseDuration(value, option, 0);

function parseRate(value: string, option: string): Limits['rate'] {
  const [, count, length, unit] = /^([^/]+)\/\s*([\d.]*)(.+)$/.exec(value) ?? [];
  if (count === undefined) throw invalid(option, value, 'deliveries and a period, such as 100/1m');
  return {
    deliveries: parseCount(count.trim(), option),
    per: parseDuration(`${length || 1}${unit ?? ''}`, option),
  };
}

/** What is in force, by the option that sets it. */
function byOption({ topic, settings }: Subscription): Record<string, string> {
  const { filter, lease = DEFAULT_LEASE, highThreshold, limits } = settings;
  const { attempts, delay, maxDelay } = retryPolicy(settings);
  return {
    topic: [topic]
      .flat()
      .map((one) => quoted(one))
      .join(', '),
    filter: filter ? JSON.stringify(filter) : 'off',
    lease: spellDuration(lease),
    attempts: formatCount(attempts),
    'retry-delay': spellDuration(delay),
    'max-retry-delay': spellDuration(maxDelay),
    'max-messages': ifSet(highThreshold?.messages, formatCount) ?? 'off',
    'max-size': ifSet(highThreshold?.bytes, (bytes) => counted(bytes, 'byte')) ?? 'off',
    concurrency: ifSet(limits?.concurrency, formatCount) ?? 'off',
    rate: rateInWords(limits?.rate),
  };
}

function changesBetween(before: Subscription, after: Subscription) {
  const [earlier, later] = [byOption(before), byOption(after)];
  return Object.entries(later)
    .map(([option, to]) => ({ option, from: earlier[option] ?? '', to }))
    .filter(({ from, to }) => from !== to);
}

function verdict({ name, topic, outcome, replayed }: SubscribeResult, wantsReplay: boolean): string {
  const verb = { created: 'now gets', updated: 'was updated, and gets', unchanged: 'already gets' }[outcome];
  const start = replayed > 0 ? `, starting with ${counted(replayed, 'retained message')}` : '';
  const noReplay = wantsReplay && replayed === 0 ? ' Nothing was replayed.' : '';
  return `Subscription ${quoted(name)} ${verb} the messages of ${topicsInWords(topic)}${start}.${noReplay}`;
}

export const subscribe = command({
  usage: 'subscribe <name>',
  describe: 'Create or change a subscription, which gets the messages of its topics',
  examples: [
    'spoolgc subscribe billing --topic orders',
    `spoolgc subscribe audit --topic orders --from retained --filter '{"total": {"gte": 1000}}'`,
    "spoolgc subscribe search --topic 'doc.*' --topic orders",
    'spoolgc subscribe audit --update --lease 2m --filter off',
  ],
  options: (parser) =>
    parser.positional('name', word("The subscription's name")).options({
      topic: repeatable('A topic, or a pattern with *; required, except to update'),
      filter: text('Conditions on properties, as JSON'),
      from: oneOf(['now', 'retained'], 'Start with the next publish, or with what the topic retains', 'now'),
      lease: text('How long a received message is kept from other consumers (default: 30s)'),
      attempts: text('Attempts before a delivery is suspended (default: 16)'),
      'retry-delay': text('The wait before the first retry (default: 2s)'),
      'max-retry-delay': text('The longest wait between retries (default: 15m)'),
      'max-messages': text('Refuse a publish that takes its backlog past this many messages'),
      'max-size': text('Refuse a publish that takes its backlog past this size, such as 10GB'),
      concurrency: text('The most deliveries that are leased at once, across all processes'),
      rate: text('The most deliveries in a period, across all processes, such as 100/1m'),
      update: flag('Change the named settings of a subscription that exists; off removes one'),
    }),
  async run({ name, from, update, ...args }, invocation) {
    if (args.topic === undefined && !update) throw usageError('--topic is required.');
    const named = {
      filter: policy(args.filter, '--filter', parseFilter),
      lease: policy(args.lease, '--lease', parseDuration),
    };
    const retry = {
      attempts: policy(args.attempts, '--attempts', parseCount),
      delay: policy(args['retry-delay'], '--retry-delay', parseWait),
      maxDelay: policy(args['max-retry-delay'], '--max-retry-delay', parseWait),
    };
    const threshold = {
      messages: policy(args['max-messages'], '--max-messages', parseCount),
      bytes: policy(args['max-size'], '--max-size', parseSize),
    };
    const limits = {
      concurrency: policy(args.concurrency, '--concurrency', parseCount),
      rate: policy(args.rate, '--rate', parseRate),
    };

    const store = await invocation.store();
    const before = update ? await findSubscription(store.context, name) : undefined;
    const topic = args.topic ?? before?.topic;
    if (topic === undefined)
      throw usageError(`There is no subscription ${quoted(name)} to update.`, 'Pass --topic to make it.');
    if (before && from !== undefined) {
      throw usageError(
        `--from says where a new subscription starts, and ${quoted(name)} exists. Nothing was changed.`,
        `To give it stored messages again and keep its backlog, run \`spoolgc replay ${shellWord(name)} --since TIME\`.`,
      );
    }
    const current = before?.settings ?? {};
    const settings = withChanges<SubscriptionSettings>(current, {
      ...named,
      retry: changedLimits(current.retry, retry),
      highThreshold: changedLimits(current.highThreshold, threshold),
      limits: withChanges(current.limits ?? {}, limits),
    });
    const result = await store.subscribe(name, { ...settings, topic, from, update });

    const after = before && (await findSubscription(store.context, name));
    const changes = after && changesBetween(before, after);
    await invocation.print({ ...result, changes }, () => [
      verdict(result, from === 'retained'),
      ...(changes ?? []).map((change) => `  --${change.option}: ${change.from} -> ${change.to}`),
    ]);
  },
});
