import { command } from '../../command.js';
import { CliError } from '../../errors.js';
import { prepareFolder, saveMessage } from '../../message-files.js';
import { checkPartOption, PART_OPTION, printMessage } from '../../message-output.js';
import { refuseOptions, text, word } from '../../options.js';
import { printJson } from '../../json-output.js';
import { printLines } from '../../terminal.js';
import { ARCHIVE, openSource } from './source.js';

export const get = command({
  usage: 'get <archive> <id>',
  describe: "Print an archived message's body, or another of its parts",
  examples: [
    'spoolgc archive get audit 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71 --part scan.pdf > scan.pdf',
    'spoolgc archive get /mnt/backup/audit 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71 --out evidence',
  ],
  options: (parser) =>
    parser
      .positional('archive', word(ARCHIVE))
      .positional('id', word("The message's id"))
      .options({ part: PART_OPTION, out: text('Save each part as a file in this folder') }),
  async run(args, invocation) {
    const { archive, id, part, out } = args;
    if (out !== undefined) refuseOptions(args, ['part'], 'beside --out');
    checkPartOption(part, invocation);
    const folder = await openSource(archive, args, invocation);
    const found = await folder.get(id);
    if (!found) {
      const hint = 'It has not been archived yet, was not meant for this archive, or was past its keep.';
      throw new CliError(`Message ${id} is not in the archive in ${folder.path}.`, hint);
    }
    if (out === undefined) return printMessage(found.message, part, invocation);
    await prepareFolder(out);
    const files = await saveMessage(found.message, out);
    await (invocation.wantsJson ? printJson(Object.assign({}, found.message, { files })) : printLines(files));
  },
});
