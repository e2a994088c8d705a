import { quoted } from '../../core/errors.js';
import { counted } from '../../core/units.js';
import type { Filter } from '../../index.js';
import { command } from '../command.js';
import { flag, jsonObject, oneOf, required, text, wholeNumber, word } from '../options.js';

export const subscribe = command({
  usage: 'subscribe <name>',
  describe: "Make a subscription, which gets a topic's messages",
  examples: [
    'spoolgc subscribe billing --topic orders',
    `spoolgc subscribe audit --topic orders --from retained --filter '{"total": {"gte": 1000}}'`,
  ],
  options: (parser) =>
    parser.positional('name', word("The subscription's name")).options({
      topic: required('The topic'),
      filter: text('Conditions on properties, as JSON'),
      from: oneOf(['now', 'retained'], 'Start with the next publish, or with what the topic retains', 'now'),
      lease: text('How long a received message is kept from other consumers (30s)'),
      attempts: text('Attempts before a delivery is suspended (16)'),
      'retry-delay': text('The wait before the first retry (2s)'),
      'max-retry-delay': text('The longest wait between retries (15m)'),
      'max-messages': text('Refuse a publish that takes its backlog past this many messages'),
      'max-size': text('Refuse a publish that takes its backlog past this size'),
      update: flag('Replace the settings of a subscription that exists'),
    }),
  async run(args, invocation) {
    const threshold = {
      messages: wholeNumber(args['max-messages'], '--max-messages'),
      bytes: args['max-size'],
    };
    const options = {
      topic: args.topic,
      filter: jsonObject(args.filter, '--filter') as Filter,
      from: args.from,
      lease: args.lease,
      retry: {
        attempts: wholeNumber(args.attempts, '--attempts'),
        delay: args['retry-delay'],
        maxDelay: args['max-retry-delay'],
      },
      highThreshold: (threshold.messages ?? threshold.bytes) === undefined ? undefined : threshold,
      update: args.update,
    };
    const result = await (await invocation.store()).subscribe(args.name, options);
    await invocation.print(result, ({ name, topic, outcome, replayed }) => {
      const verb = { created: 'now gets', updated: 'was updated, and gets', unchanged: 'already gets' }[
        outcome
      ];
      const start = replayed > 0 ? `, starting with ${counted(replayed, 'retained message')}` : '';
      return `Subscription ${quoted(name)} ${verb} the messages of topic ${quoted(topic)}${start}.`;
    });
  },
});
