import { quoted } from '../../../core/errors.js';
import { counted } from '../../../core/units.js';
import { command } from '../../command.js';
import { flag, word } from '../../options.js';

export const remove = command({
  usage: 'remove <name>',
  describe: 'Stop archiving, and leave the folder as it is',
  examples: ['spoolgc archive remove audit'],
  options: (parser) =>
    parser
      .positional('name', word("The archive's name"))
      .options({ force: flag('Let go of the messages that it has not written yet') }),
  async run({ name, force }, invocation) {
    const result = await (await invocation.store()).archive.remove(name, { force });
    await invocation.print(result, ({ dropped, folder }) => [
      `Removed the archive ${quoted(name)}${dropped > 0 ? `, dropping ${counted(dropped, 'unarchived message')}` : ''}.`,
      `Its segments stay in ${folder}, and nothing deletes them now.`,
    ]);
  },
});
