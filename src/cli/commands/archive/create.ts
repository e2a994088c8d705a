import { quoted } from '../../../core/errors.js';
import { counted, parseDuration, spellDuration } from '../../../core/units.js';
import { topicsInWords } from '../../../delivery/subscribe.js';
import { withChanges } from '../../../store/settings.js';
import { command } from '../../command.js';
import { usageError } from '../../errors.js';
import { flag, oneOf, parseFilter, refuseOptions, repeatable, text, word } from '../../options.js';
import { policy } from '../../policies.js';

const VERBS = { created: 'now writes', updated: 'was updated, and writes', unchanged: 'already writes' };

export const create = command({
  usage: 'create <name>',
  describe: 'Create or change an archive, which has each message before it is purged',
  examples: [
    "spoolgc archive create audit --topic '*' --to /var/lib/spoolgc-archive/audit --keep 7y",
    'spoolgc archive create orders --topic orders --to ./orders-archive --from retained',
    'spoolgc archive create audit --update --keep off',
  ],
  options: (parser) =>
    parser.positional('name', word("The archive's name")).options({
      topic: repeatable('A topic, or a pattern with *; required, except to update'),
      to: text('The folder, which the daemon must be able to write; required, except to update'),
      keep: text('Delete segments after this long, such as 7y (default: never)'),
      filter: text('Conditions on properties, as JSON'),
      from: oneOf(['now', 'retained'], 'Start with the next publish, or with what the topics retain', 'now'),
      update: flag('Change the named settings of an archive that exists; off removes one'),
    }),
  async run(args, invocation) {
    const { name, from, update } = args;
    const named = {
      keep: policy(args.keep, '--keep', parseDuration),
      filter: policy(args.filter, '--filter', parseFilter),
    };
    const { archive } = await invocation.store();
    const before = update ? (await archive.list()).find((one) => one.name === name) : undefined;
    if (before) refuseOptions(args, ['from'], 'on an archive that exists');
    const [topic, to] = [args.topic ?? before?.topic, args.to ?? before?.folder];
    if (topic === undefined || to === undefined) {
      throw update
        ? usageError(`There is no archive ${quoted(name)} to update.`, 'Pass --topic and --to to make it.')
        : usageError(`--${topic === undefined ? 'topic' : 'to'} is required.`);
    }
    const current = { keep: before?.keep, filter: before?.filter };
    const { keep, filter } = withChanges<typeof current>(current, named);
    const result = await archive.create(name, { topic, to, keep, filter, from, update });

    const start =
      result.replayed > 0 ? `, starting with ${counted(result.replayed, 'retained message')}` : '';
    await invocation.print(result, () => [
      `Archive ${quoted(name)} ${VERBS[result.outcome]} the messages of ${topicsInWords(result.topic)} to ${result.folder}${start}.`,
      keep === undefined
        ? 'Its segments are never deleted.'
        : `Its segments are deleted after ${spellDuration(keep)}.`,
      'The daemon does the writing, and the store keeps each message until then.',
      invocation.next('archive list'),
    ]);
  },
});
