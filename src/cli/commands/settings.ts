import { optional } from '../../core/arguments.js';
import { counted, formatSize, parseSize } from '../../core/units.js';
import type { EffectiveSettings } from '../../index.js';
import { command } from '../command.js';
import { parseCount, text } from '../options.js';
import { changedLimits, changesAnything, ifSet, limitsInWords, policy } from '../policies.js';
import { table } from '../table.js';

function inWords({ sizeMark, highThreshold, maxMessageSize }: EffectiveSettings): string[] {
  const messages = ifSet(highThreshold?.messages, (count) => counted(count, 'message'));
  return table([
    ['size mark', limitsInWords(ifSet(sizeMark, formatSize)), 'past it, retained messages are released'],
    [
      'high threshold',
      limitsInWords(messages, ifSet(highThreshold?.bytes, formatSize)),
      'past it, publishing is refused',
    ],
    ['largest message', formatSize(maxMessageSize), 'a larger one is refused'],
  ]);
}

export const settings = command({
  usage: 'settings',
  describe: 'Show or change the limits of the whole store',
  examples: ['spoolgc settings', "spoolgc settings --size-mark '40 GB' --max-size '50 GB'"],
  options: (parser) =>
    parser.options({
      'size-mark': text(
        'Past this size, such as 40GB, release messages that only retention keeps; off removes the limit',
      ),
      'max-size': text(
        'Refuse a publish that takes the store past this size, such as 50GB; off removes the limit',
      ),
      'max-messages': text(
        'Refuse a publish that takes the store past this many messages; off removes the limit',
      ),
      'max-message-size': text('Refuse a message larger than this (default: 1 GiB)'),
    }),
  async run(args, invocation) {
    const messages = policy(args['max-messages'], '--max-messages', parseCount);
    const store = await invocation.store();
    const current = await store.settings();
    const changes = {
      sizeMark: policy(args['size-mark'], '--size-mark', parseSize),
      highThreshold: changedLimits(current.highThreshold, {
        messages,
        bytes: policy(args['max-size'], '--max-size', parseSize),
      }),
      maxMessageSize: optional(args['max-message-size'], '--max-message-size', parseSize),
    };
    await invocation.print(changesAnything(changes) ? await store.configure(changes) : current, inWords);
  },
});
