import { amountInWords } from '../../../admin/wording.js';
import { quoted } from '../../../core/errors.js';
import { shellWord } from '../../../core/shell.js';
import { formatTimeRange } from '../../../core/time-range.js';
import { formatCount } from '../../../core/units.js';
import { command } from '../../command.js';
import { usageError } from '../../errors.js';
import { asOptions, flag, refuseOptions, text, word } from '../../options.js';
import { SELECTION, selectionOf } from './selection.js';
import { ARCHIVE, sourceOf } from './source.js';

export const restore = command({
  usage: 'restore <archive>',
  describe: 'Publish archived messages again, to one subscription or to a topic',
  examples: [
    'spoolgc archive restore audit --since 2026-03-01 --until 2026-03-02 --subscription billing',
    'spoolgc archive restore /mnt/backup/audit --id 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71 --topic review --force',
  ],
  options: (parser) =>
    parser.positional('archive', word(ARCHIVE)).options({
      ...SELECTION,
      all: flag('Every message of the archive'),
      subscription: text('Give them to this subscription alone'),
      topic: text('Publish them to this topic'),
      again: flag('Also those that were restored there within the last day'),
      force: flag('Really restore them. Without this, only the figures are printed'),
    }),
  async run(args, invocation) {
    const { archive, subscription, topic, all, again, force } = args;
    const { range, options } = selectionOf(args);
    if (all) refuseOptions(args, Object.keys(SELECTION), 'beside --all');
    else if (Object.values(options).every((option) => option === undefined))
      throw usageError('Say which messages to restore.', 'Pass --id, --since, --until, --filter or --all.');
    if ((subscription === undefined) === (topic === undefined))
      throw usageError('Say where to restore them.', 'Pass either --subscription or --topic.');
    const store = await invocation.store();
    const source = await sourceOf(archive, invocation);
    const result = await store.archive.restore(source, {
      ...options,
      all,
      subscription,
      topic,
      again,
      force,
    });

    const { messages, bytes, restored, skipped, newId } = result;
    const target = topic === undefined ? quoted(subscription) : `the topic ${quoted(topic)}`;
    const amount = (count: number) => `${amountInWords({ messages: count, bytes })} to ${target}`;
    const verdict =
      messages === 0 ? `Nothing to restore to ${target}.` : `Would restore ${amount(messages)}.`;
    const times = formatTimeRange(range);
    const repeated = [asOptions({ ...options, subscription, topic }), all && '--all', again && '--again'];
    const forced = `archive restore ${shellWord(archive)} ${repeated.filter(Boolean).join(' ')} --force`;
    await invocation.print(result, () =>
      [
        restored > 0 ? `Restored ${amount(restored)}.` : `${verdict} Nothing was changed.`,
        times !== undefined && `Searched the archived messages that were published ${times}.`,
        newId !== undefined && `Its new id is ${newId}.`,
        restored > 0 && 'The property restoredFrom has the id under which a message was archived.',
        skipped.alreadyRestored > 0 &&
          `Skipped, since they were restored there lately: ${formatCount(skipped.alreadyRestored)}. --again includes them.`,
        skipped.unwanted > 0 &&
          `Skipped, since they are outside the topics or filters there: ${formatCount(skipped.unwanted)}.`,
        messages > 0 && invocation.next(force ? 'report' : forced),
      ].filter((line) => line !== false),
    );
  },
});
