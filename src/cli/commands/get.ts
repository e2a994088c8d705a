import { SpoolgcError } from '../../core/errors.js';
import { placesInWords, suggestReading } from '../archive-text.js';
import { command } from '../command.js';
import { checkPartOption, PART_OPTION, printMessage } from '../message-output.js';
import { word } from '../options.js';

export const get = command({
  usage: 'get <id>',
  describe: "Print a message's body, or another of its parts",
  examples: ['spoolgc get 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71 --part invoice.pdf > invoice.pdf'],
  options: (parser) => parser.positional('id', word("The message's id")).options({ part: PART_OPTION }),
  async run({ id, part }, invocation) {
    checkPartOption(part, invocation);
    const store = await invocation.store();
    const message = await store.get(id);
    if (message) return printMessage(message, part, invocation);
    const places = await store.archive.locate(id);
    const hint = [...placesInWords(places), ...suggestReading(id, places, invocation)].join(' ');
    throw new SpoolgcError(
      'MESSAGE_GONE',
      `Message ${id} is not in the store.`,
      hint || 'It was purged, or never published.',
    );
  },
});
