import { LIST_ORDERS, LIST_STATES, type ListedMessage, type Listing } from '../../admin/list.js';
import { SCAN_LIMIT } from '../../admin/scan.js';
import { formatTime } from '../../core/dates.js';
import { formatTimeRange, parseTimeRange } from '../../core/time-range.js';
import { counted, formatCount, formatDuration, formatSize } from '../../core/units.js';
import { command } from '../command.js';
import { propertiesInWords } from '../message-output.js';
import { asOptions, oneOf, parseFilter, text, TIME_RANGE, wholeNumber } from '../options.js';
import { headedTable } from '../table.js';
import { note, showProgress } from '../terminal.js';

const STOPPED = {
  scanLimit: 'reached its limit of messages (--scan-limit)',
  scanBytes: 'reached its limit of bytes (--scan-bytes)',
  signal: 'was interrupted',
};

function tableOf(messages: readonly ListedMessage[]): string[] {
  const rows = messages.map((one) => [
    one.id,
    formatDuration(Date.now() - Date.parse(one.publishedAt)),
    formatSize(one.size),
    formatCount(one.references),
    one.topic,
    propertiesInWords(one.properties),
  ]);
  return headedTable([['id', 'age', 'size', 'holders', 'topic', 'properties'], ...rows], 'lrrrll');
}

function unfinished({ stoppedBy, scanned, scannedTo = '', messages }: Listing): string | undefined {
  if (stoppedBy === undefined) return undefined;
  return (
    `The search is not finished: it ${STOPPED[stoppedBy]} after ${counted(scanned, 'message')}, ` +
    `at those of ${formatTime(Date.parse(scannedTo))}, with ${counted(messages.length, 'match', 'matches')} so far.`
  );
}

export const list = command({
  usage: 'list',
  describe: 'Find stored messages, without receiving them',
  examples: [
    `spoolgc list --filter '{"orderId": 1042}' --since yesterday`,
    'spoolgc list --topic orders --since 2h --order newest',
    'spoolgc list --holder billing --state suspended',
    'spoolgc list --order largest --limit 10',
  ],
  options: (parser) =>
    parser.options({
      filter: text('Only those whose properties match this JSON filter'),
      ...TIME_RANGE,
      holder: text('Only those that this holder keeps'),
      topic: text('Only those of this topic'),
      state: oneOf(LIST_STATES, 'Only those that are'),
      order: oneOf(LIST_ORDERS, 'What comes first', 'oldest'),
      limit: text('Messages on a page (default: 50)'),
      after: text('Where the page before ended'),
      'scan-limit': text(`Messages to look through (default with --filter: ${SCAN_LIMIT})`),
      'scan-bytes': text('Size of the properties to look through (default with --filter: 256 MB)'),
    }),
  async run(args, invocation) {
    const { holder, topic, state, order, since, until, after } = args;
    const filter = parseFilter(args.filter);
    const limit = wholeNumber(args.limit, '--limit');
    const [scanLimit, scanBytes] = [wholeNumber(args['scan-limit'], '--scan-limit'), args['scan-bytes']];
    const store = await invocation.store();
    const interruption = new AbortController();
    let isScanning = false;
    const listing = await store.list({
      ...{ holder, topic, state, order, since, until, after, filter, limit, scanLimit, scanBytes },
      signal: interruption.signal,
      onProgress({ scanned, scannedTo }) {
        // Until there is a place to go on from, a signal just ends the process.
        if (!isScanning && order !== 'largest')
          invocation.interruption().onabort = () => interruption.abort();
        isScanning = true;
        const words = `${counted(scanned, 'message')}, at ${formatTime(Date.parse(scannedTo))}`;
        showProgress(scanned, scanLimit ?? SCAN_LIMIT * Math.ceil(scanned / SCAN_LIMIT), words);
      },
    });

    // The range is repeated as it was understood, since "2h" will have moved by the next page.
    const again = (changes: object) =>
      invocation.next(
        `list ${asOptions({
          ...{ filter, since: listing.since, until: listing.until, holder, topic, state, order, limit },
          ...{ 'scan-limit': scanLimit, 'scan-bytes': scanBytes },
          ...changes,
        })}`,
      );
    const { messages, next, suggestedFilter } = listing;
    const warning = unfinished(listing);
    if (warning !== undefined && invocation.wantsJson) note(`${warning} ${again({ after: next })}`);

    await invocation.print(listing, () => {
      const range = formatTimeRange(parseTimeRange(listing, 0));
      const isOver = messages.length === 0 && next === undefined;
      const isSearch = filter !== undefined || range !== undefined;
      const traced = asOptions({ filter });
      return [
        ...(warning === undefined ? [] : [warning]),
        ...(isOver ? [after === undefined ? 'No message matches.' : 'No further message matches.'] : []),
        ...(range === undefined ? [] : [`Time range: ${range}.`]),
        ...(messages.length > 0 ? tableOf(messages) : []),
        ...(suggestedFilter
          ? [
              `${JSON.stringify(suggestedFilter)} does match. A filter never converts between text, numbers and booleans.`,
              again({ filter: suggestedFilter, after }),
            ]
          : []),
        ...(isOver && isSearch && !suggestedFilter
          ? [
              'Only stored messages are listed. If the topic has tracking, trace also finds those that were purged.',
              ...(filter ? [invocation.next(`trace ${traced}`)] : []),
            ]
          : []),
        ...(next === undefined ? [] : [again({ after: next })]),
      ];
    });
  },
});
