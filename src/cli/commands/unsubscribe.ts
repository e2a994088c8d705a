import { quoted } from '../../core/errors.js';
import { counted } from '../../core/units.js';
import { command } from '../command.js';
import { flag, word } from '../options.js';

export const unsubscribe = command({
  usage: 'unsubscribe <name>',
  describe: 'Remove a subscription',
  examples: ['spoolgc unsubscribe billing', 'spoolgc unsubscribe billing --force'],
  options: (parser) =>
    parser
      .positional('name', word("The subscription's name"))
      .options({ force: flag('Drop its undelivered messages') }),
  async run({ name, force }, invocation) {
    const result = await (await invocation.store()).unsubscribe(name, { force });
    await invocation.print(
      result,
      ({ dropped }) => `Removed ${quoted(name)}, dropping ${counted(dropped, 'undelivered message')}.`,
    );
  },
});
