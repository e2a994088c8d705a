import { topicsInWords } from '../../../delivery/subscribe.js';
import { command } from '../../command.js';
import { text, wholeNumber, word } from '../../options.js';

export const activate = command({
  usage: 'activate <name>',
  describe: "Call a procedure for each of a subscription's messages",
  examples: [
    'spoolgc broker activate rebuild_summary --max-readers 4',
    "spoolgc broker activate audit --statement 'INSERT INTO audit (note) VALUES (:note)'",
  ],
  options: (parser) =>
    parser.positional('name', word('A subscription, or a new name for spoolgc_call')).options({
      procedure: text('The stored procedure, or a PostgreSQL function (default: the same name)'),
      statement: text('On SQLite, one statement with named parameters'),
      'max-readers': text(
        'The most calls at once, across all daemons; 1 is strictly in sequence (default: 1)',
      ),
      as: text('Call it with the rights of this role, or on MySQL this user@host'),
      attempts: text('Attempts before a message is suspended (default: 16)'),
      'retry-delay': text('The wait before the first retry (default: 2s)'),
      lease: text('How long after a daemon dies its call is made again (default: 5s)'),
    }),
  async run({ name, procedure, statement, lease, ...args }, invocation) {
    const retry = { attempts: wholeNumber(args.attempts, '--attempts'), delay: args['retry-delay'] };
    const maxReaders = wholeNumber(args['max-readers'], '--max-readers');
    const options = {
      procedure,
      statement,
      lease,
      maxReaders,
      runAs: args.as,
      retry: (retry.attempts ?? retry.delay) === undefined ? undefined : retry,
    };
    await invocation.print(await (await invocation.store()).broker.activate(name, options), (made) => {
      const target =
        made.procedure === undefined ? 'runs its statement' : `calls ${made.routine?.name ?? made.procedure}`;
      return `The daemon now ${target} for each message of ${topicsInWords(made.topic)}, ${made.maxReaders === 1 ? 'in sequence' : `up to ${made.maxReaders} at once`}.`;
    });
  },
});
