import { checkCount, LONGEST_LISTING } from '../../../core/arguments.js';
import { shellWord } from '../../../core/shell.js';
import { formatTimeRange } from '../../../core/time-range.js';
import { formatSize } from '../../../core/units.js';
import type { Archived } from '../../../index.js';
import { command } from '../../command.js';
import { propertiesInWords } from '../../message-output.js';
import { asOptions, text, wholeNumber, word } from '../../options.js';
import { headedTable } from '../../table.js';
import { SELECTION, selectionOf } from './selection.js';
import { ARCHIVE, Damage, openSource } from './source.js';

const PAGE = 50;

/** Without the bytes, which a page must not keep in memory. */
function summaryOf({ message, segment, archivedAt }: Archived) {
  const { id, topic, properties, orderingKey, size, publishedAt } = message;
  const parts = message.parts.map(({ name, contentType, size }) => ({ name, contentType, size }));
  return { id, topic, properties, orderingKey, size, parts, publishedAt, archivedAt, segment };
}

export const find = command({
  usage: 'find <archive>',
  describe: 'Find archived messages by id, time, topic or properties',
  examples: [
    `spoolgc archive find audit --filter '{"orderId": 1042}' --since 2026-03-01 --until 2026-04-01`,
    'spoolgc archive find /mnt/backup/audit --id 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71',
  ],
  options: (parser) =>
    parser.positional('archive', word(ARCHIVE)).options({
      ...SELECTION,
      topic: text('Only those of this topic, or of a pattern with *'),
      limit: text(`Messages on a page (default: ${PAGE})`),
      after: text('Where the page before ended'),
    }),
  async run(args, invocation) {
    const { archive, topic, after } = args;
    const { range, options } = selectionOf(args);
    const limit = checkCount(wholeNumber(args.limit, '--limit') ?? PAGE, '--limit', LONGEST_LISTING);
    const folder = await openSource(archive, args, invocation);

    const damage = new Damage();
    const messages: ReturnType<typeof summaryOf>[] = [];
    let [last, next]: (string | undefined)[] = [];
    for await (const found of folder.find({ ...options, topic, after }, { onProblem: damage.onProblem })) {
      if (messages.length === limit) {
        next = last;
        break;
      }
      messages.push(summaryOf(found));
      last = found.cursor;
    }

    const rows = messages.map((one) => [
      one.id,
      one.publishedAt.toISOString(),
      formatSize(one.size),
      one.topic,
      propertiesInWords(one.properties),
    ]);
    const times = formatTimeRange(range);
    const [first] = messages;
    const nextPage = asOptions({ ...options, topic, limit: args.limit, after: next });
    await invocation.print({ messages, next, problems: damage.problems }, () => [
      ...(first ? [] : [`No ${after === undefined ? 'archived' : 'further'} message matches.`]),
      ...(times === undefined ? [] : [`Time range: ${times}.`]),
      ...(first ? headedTable([['id', 'published', 'size', 'topic', 'properties'], ...rows], 'llrll') : []),
      ...damage.inWords(),
      ...(first
        ? [
            invocation.next(
              next === undefined
                ? `archive get ${shellWord(archive)} ${first.id}`
                : `archive find ${shellWord(archive)} ${nextPage}`,
            ),
          ]
        : []),
    ]);
  },
});
