import { quoted } from '../../core/errors.js';
import { counted, formatCount, formatSize } from '../../core/units.js';
import type { DropResult } from '../../index.js';
import { command } from '../command.js';
import { flag, text, word } from '../options.js';

function inWords({ holder, dropped, messages, bytes, freed }: DropResult): string[] {
  const amount = `${counted(messages, 'message')} (${formatSize(bytes)}) of ${quoted(holder)}`;
  const free = `${formatCount(freed.messages)} (${formatSize(freed.bytes)})`;
  return dropped
    ? [`Dropped ${amount}. Of those, ${free} became free.`, 'Next: spoolgc purge']
    : [
        `Would drop ${amount}. Of those, ${free} would become free. Nothing was changed.`,
        'Next: add --force',
      ];
}

export const drop = command({
  usage: 'drop <holder>',
  describe: "Shed part of a holder's backlog, and keep the holder",
  examples: ['spoolgc drop billing --older-than 72h', 'spoolgc drop billing --older-than 72h --force'],
  options: (parser) =>
    parser.positional('holder', word('A subscription, a hold, or retention:TOPIC')).options({
      'older-than': text('The messages that it has had for longer than this'),
      all: flag('All its messages'),
      force: flag('Really drop them. Without this, only the figures are printed'),
    }),
  async run({ holder, all, force, ...args }, invocation) {
    const store = await invocation.store();
    await invocation.print(await store.drop(holder, { olderThan: args['older-than'], all, force }), inWords);
  },
});
