import { amountInWords } from '../../admin/wording.js';
import { optional } from '../../core/arguments.js';
import { quoted } from '../../core/errors.js';
import { shellWord } from '../../core/shell.js';
import { formatCount, formatSize, parseDuration, spellDuration } from '../../core/units.js';
import type { DropResult } from '../../index.js';
import { command } from '../command.js';
import type { Invocation } from '../invocation.js';
import { flag, text, word } from '../options.js';

function inWords(
  { holder, dropped, messages, bytes, freed }: DropResult,
  age: number | undefined,
  invocation: Invocation,
): string[] {
  if (messages === 0) {
    const older = age === undefined ? '' : ` older than ${spellDuration(age)}`;
    return [`${quoted(holder)} has no message${older}. Nothing was changed.`];
  }
  const amount = `${amountInWords({ messages, bytes })} of ${quoted(holder)}`;
  const free = `${formatCount(freed.messages)} (${formatSize(freed.bytes)})`;
  const which = age === undefined ? '--all' : `--older-than ${shellWord(spellDuration(age))}`;
  return dropped
    ? [
        `Dropped ${amount}. Of those, ${free} became free.`,
        invocation.next(freed.messages > 0 ? 'purge' : 'report'),
      ]
    : [
        `Would drop ${amount}. Of those, ${free} would become free. Nothing was changed.`,
        invocation.next(`drop ${shellWord(holder)} ${which} --force`),
      ];
}

export const drop = command({
  usage: 'drop <holder>',
  describe: 'Drop messages from the backlog of a subscription or other holder',
  examples: ['spoolgc drop billing --older-than 72h', 'spoolgc drop billing --older-than 72h --force'],
  options: (parser) =>
    parser.positional('holder', word('A subscription, a hold, or retention:TOPIC')).options({
      'older-than': text('Drop the messages that it has had for longer than this, such as 72h'),
      all: flag('Drop all its messages'),
      force: flag('Really drop them. Without this, only the figures are printed'),
    }),
  async run({ holder, all, force, ...args }, invocation) {
    const olderThan = optional(args['older-than'], '--older-than', parseDuration);
    const result = await (await invocation.store()).drop(holder, { olderThan, all, force });
    await invocation.print(result, () => inWords(result, olderThan, invocation));
  },
});
