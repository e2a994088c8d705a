import { quoted } from '../../core/errors.js';
import { command } from '../command.js';
import { word } from '../options.js';

export const release = command({
  usage: 'release <id> <holder>',
  describe: 'End a hold',
  examples: ['spoolgc release 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71 audit'],
  options: (parser) =>
    parser.positional('id', word("The message's id")).positional('holder', word("The hold's name")),
  async run({ id, holder }, invocation) {
    await invocation.print(await (await invocation.store()).release(id, holder), (released) =>
      released
        ? `${quoted(holder)} no longer holds ${id}.`
        : `${quoted(holder)} did not hold ${id}. Nothing was changed.`,
    );
  },
});
