import { command } from '../command.js';
import { text, wholeNumber } from '../options.js';
import { headedTable } from '../table.js';

export const events = command({
  usage: 'events',
  describe: "Show the broker's latest failures, newest first",
  examples: ['spoolgc events --limit 10'],
  options: (parser) => parser.options({ limit: text('The most to show (default: 50)') }),
  async run({ limit }, invocation) {
    const found = await (await invocation.store()).broker.events({ limit: wholeNumber(limit, '--limit') });
    await invocation.print(found, () => {
      const rows = found.map(
        ({ time, source, procedure = '', messageId = '', errorNumber = '', sqlState = '', text: words }) => [
          time,
          source,
          procedure,
          messageId,
          `${errorNumber} ${sqlState}`.trim(),
          words,
        ],
      );
      return rows.length > 0
        ? headedTable([['time', 'source', 'procedure', 'message', 'error', 'text'], ...rows])
        : 'Nothing has failed.';
    });
  },
});
