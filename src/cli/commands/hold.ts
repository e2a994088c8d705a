import { quoted } from '../../core/errors.js';
import { command } from '../command.js';
import { text, word } from '../options.js';

export const hold = command({
  usage: 'hold <id> <holder>',
  describe: 'Keep a message until it is released',
  examples: ['spoolgc hold 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71 audit --for 90d'],
  options: (parser) =>
    parser
      .positional('id', word("The message's id"))
      .positional('holder', word('A name for the hold'))
      .options({ for: text('End the hold by itself after this long, such as 90d') }),
  async run({ id, holder, for: duration }, invocation) {
    const isNew = await (await invocation.store()).hold(id, holder, { for: duration });
    const until = duration === undefined ? 'until it is released' : `for ${duration}`;
    await invocation.print(
      isNew,
      () => `${quoted(holder)} ${isNew ? 'now' : 'still'} holds ${id}, ${until}.`,
    );
  },
});
