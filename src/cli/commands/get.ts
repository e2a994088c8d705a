import { SpoolgcError } from '../../core/errors.js';
import { command } from '../command.js';
import { usageError } from '../errors.js';
import { printJson } from '../json-output.js';
import { messageAsJson, printPart } from '../message-output.js';
import { text, word } from '../options.js';
import { write } from '../terminal.js';

export const get = command({
  usage: 'get <id>',
  describe: "Print a message's body, or another of its parts",
  examples: ['spoolgc get 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71 --part invoice.pdf > invoice.pdf'],
  options: (parser) =>
    parser
      .positional('id', word("The message's id"))
      .options({ part: text("The part's name (default: body)") }),
  async run({ id, part }, invocation) {
    if (invocation.wantsJson && part !== undefined)
      throw usageError('--json gives all parts, so it takes no --part.');
    const message = await (await invocation.store()).get(id);
    if (!message)
      throw new SpoolgcError(
        'MESSAGE_GONE',
        `Message ${id} is not in the store.`,
        'It was purged, or never published.',
      );
    if (invocation.wantsJson) return printJson(await messageAsJson(message));
    const endsLine = await printPart(message.part(part ?? 'body'));
    if (!endsLine && process.stdout.isTTY) await write('\n');
  },
});
