import type { RefcountRow } from '../../admin/counts/rows.js';
import type { RefcountSummary } from '../../admin/counts/summary.js';
import { REFCOUNT_STAGES, type Refcounts } from '../../admin/refcounts.js';
import { SCAN_LIMIT } from '../../admin/scan.js';
import { amountInWords } from '../../admin/wording.js';
import { sumOf } from '../../core/collections.js';
import { counted, formatCount, formatDuration, formatSize } from '../../core/units.js';
import { command } from '../command.js';
import type { Invocation } from '../invocation.js';
import { asOptions, oneOf, text, wholeNumber } from '../options.js';
import { excerpt, headedTable } from '../table.js';
import { note, showProgress } from '../terminal.js';

const UNFINISHED = 'The search is not finished: it reached its limit of messages (--scan-limit).';

const PLACES = {
  log: 'the logs',
  'log-1': 'log 1',
  'log-2': 'log 2',
  totals: 'the totals',
  'zero-sum': 'zero-sum',
};

const ageOf = (time: string | undefined) =>
  time === undefined ? '' : formatDuration(Date.now() - Date.parse(time));

function hasSummary(result: Refcounts): result is Refcounts & RefcountSummary {
  return result.distribution !== undefined;
}

function stagesInWords({ activeLog, log1, log2, totals, zeroSum }: RefcountSummary): string[] {
  const logs = [log1, log2].map(({ changes, added, released, oldest }, index) => [
    `log ${index + 1}${index + 1 === activeLog ? ' (active)' : ''}`,
    counted(changes, 'change'),
    ageOf(oldest),
    changes > 0
      ? `${counted(added, 'reference')} added and ${formatCount(released)} released, to be folded`
      : '',
  ]);
  const ofTotals = [
    ...(totals.zero > 0 ? [`${formatCount(totals.zero)} at zero, to be promoted`] : []),
    ...(totals.negative > 0 ? [`${formatCount(totals.negative)} below zero`] : []),
  ];
  return headedTable(
    [
      ['stage', 'has', 'oldest message', 'waiting'],
      ...logs,
      ['totals', counted(totals.messages, 'count'), ageOf(totals.oldest), ofTotals.join('; ')],
      [
        'zero-sum',
        counted(zeroSum.messages, 'message'),
        ageOf(zeroSum.oldest),
        zeroSum.messages > 0 ? 'to be purged' : '',
      ],
    ],
    'lrrl',
  );
}

function summaryInWords(summary: RefcountSummary): string[] {
  const { distribution } = summary;
  if (distribution.length === 0) return ['No message is stored.', '', ...stagesInWords(summary)];
  const amount = (groups: typeof distribution) =>
    amountInWords({
      messages: sumOf(groups, ({ messages }) => messages),
      bytes: sumOf(groups, ({ bytes }) => bytes),
    });
  const references = sumOf(distribution, ({ count, messages }) => count * messages);
  const free = distribution.filter(({ count }) => count === 0);
  const rows = distribution.map(({ count, messages, bytes }) => [
    formatCount(count),
    formatCount(messages),
    formatSize(bytes),
  ]);
  return [
    `The store has ${amount(distribution)} and ${counted(references, 'reference')}. ` +
      (free.length > 0 ? `Nothing holds ${amount(free)}.` : 'Every message is held.'),
    '',
    ...headedTable([['references', 'messages', 'size'], ...rows], 'rrr'),
    '',
    ...stagesInWords(summary),
  ];
}

/** Both directions, since a message whose changes cancel out is still waiting. */
function pendingInWords({ log1, log2 }: RefcountRow): string {
  const [added, released] = [log1.added + log2.added, log1.released + log2.released];
  return (
    [added > 0 && `+${formatCount(added)}`, released > 0 && `-${formatCount(released)}`]
      .filter(Boolean)
      .join(' ') || 'none'
  );
}

function remarksOn({ agrees, stored, nominated, uncounted }: RefcountRow): string {
  return [
    !agrees && 'WRONG COUNT',
    !stored && 'no longer stored',
    nominated && 'in zero-sum',
    uncounted > 0 && `${counted(uncounted, 'reference needs', 'references need')} no count`,
  ]
    .filter(Boolean)
    .join(', ');
}

function rowsInWords(rows: readonly RefcountRow[], invocation: Invocation): string[] {
  const cells = rows.map((row) => [
    row.id,
    ageOf(row.publishedAt),
    row.size === undefined ? '' : formatSize(row.size),
    row.total === undefined ? 'none' : formatCount(row.total),
    pendingInWords(row),
    formatCount(row.references),
    excerpt(row.holders.join(', ') + (row.references > row.holders.length ? ', …' : '')),
    remarksOn(row),
  ]);
  const wrong = rows.filter(({ agrees }) => !agrees).length;
  return [
    ...(wrong > 0
      ? [
          `The counts of ${counted(wrong, 'message')} here differ from the references. That can delay a deletion, but never cause one.`,
          invocation.next('check --repair'),
        ]
      : []),
    ...headedTable(
      [['id', 'age', 'size', 'total', 'pending', 'references', 'held by', 'note'], ...cells],
      'lrrrrrll',
    ),
  ];
}

export const refcounts = command({
  usage: 'refcounts',
  describe: 'Show the reference counts, and what waits for the collector',
  examples: [
    'spoolgc refcounts',
    'spoolgc refcounts --count 0',
    'spoolgc refcounts --stage zero-sum --limit 10',
  ],
  options: (parser) =>
    parser.options({
      stage: oneOf(REFCOUNT_STAGES, 'List the messages that are in'),
      count: text('List the messages that have this many references'),
      limit: text('Messages on a page (default: 50)'),
      after: text('Where the page before ended'),
      'scan-limit': text(`Messages to look through for --count (default: ${SCAN_LIMIT})`),
    }),
  async run(args, invocation) {
    const { stage, after } = args;
    const [count, limit, scanLimit] = (['count', 'limit', 'scan-limit'] as const).map((name) =>
      wholeNumber(args[name], `--${name}`),
    );
    const store = await invocation.store();
    const result = await store.refcounts({
      stage,
      count,
      limit,
      after,
      scanLimit,
      onProgress: (scanned) =>
        showProgress(
          scanned,
          scanLimit ?? SCAN_LIMIT * Math.ceil(scanned / SCAN_LIMIT),
          counted(scanned, 'message'),
        ),
    });
    const { rows, next, stoppedBy } = result;
    if (stoppedBy && invocation.wantsJson) note(UNFINISHED);

    await invocation.print(result, () => {
      if (hasSummary(result) && (limit === undefined || rows.length === 0)) {
        const [lowest] = result.distribution;
        return [
          ...summaryInWords(result),
          ...(lowest ? [invocation.next(`refcounts --count ${lowest.count}`)] : []),
        ];
      }
      const where = stage === undefined ? '' : ` in ${PLACES[stage]}`;
      const having = count === undefined ? '' : ` with ${counted(count, 'reference')}`;
      const again = asOptions({ stage, count, limit, 'scan-limit': scanLimit, after: next });
      return [
        ...(hasSummary(result) ? [...summaryInWords(result), ''] : []),
        ...(stoppedBy ? [UNFINISHED] : []),
        ...(rows.length > 0 ? rowsInWords(rows, invocation) : []),
        ...(rows.length === 0 && next === undefined
          ? [`There is no ${after === undefined ? '' : 'further '}message${having}${where}.`]
          : []),
        ...(next === undefined ? [] : [invocation.next(`refcounts ${again}`)]),
      ];
    });
  },
});
