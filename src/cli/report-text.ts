import { MOST_ROWS_COUNTED } from '../admin/report.js';
import { blockerInWords, withoutCommand } from '../admin/verdict.js';
import { ageOf } from '../admin/wording.js';
import { shellWord } from '../core/shell.js';
import { counted, formatCount, formatSize } from '../core/units.js';
import type { Figures, JobRun, Report } from '../index.js';
import { archivesInWords } from './archive-text.js';
import type { Invocation } from './invocation.js';
import { headedTable, table } from './table.js';

export const STAGES = [
  ['arrivals', 'writes not yet routed'],
  ['log1', 'reference changes in log 1'],
  ['log2', 'reference changes in log 2'],
  ['totals', 'messages with a reference total'],
  ['zeroSum', 'messages for the next purge to check'],
] as const;

const STATES = ['ready', 'leased', 'delayed', 'blocked', 'suspended'] as const;
/** Of holders and of topics. `--json` has them all. */
const MOST_ROWS = 25;

/** What the jobs count, each with its unit. */
const FIGURES: Record<string, (count: number) => string> = {
  folded: (count) => `added up ${counted(count, 'reference change')}`,
  nominated: (count) => `found ${counted(count, 'message')} to purge`,
  messages: (count) => counted(count, 'message'),
  bytes: formatSize,
  expired: (count) => `${counted(count, 'reference')} expired`,
  released: (count) => `released ${counted(count, 'retained message')}`,
  collected: (count) => `deleted ${counted(count, 'conversation endpoint')}`,
  replayed: (count) => `replayed ${counted(count, 'message')}`,
  forgottenKeys: (count) => `removed ${counted(count, 'expired idempotency key')}`,
  archived: (count) => `archived ${counted(count, 'message')}`,
  archivedBytes: formatSize,
  segments: (count) => `wrote ${counted(count, 'segment')}`,
  expiredSegments: (count) => `deleted ${counted(count, 'old segment')}`,
  verifiedSegments: (count) => `verified ${counted(count, 'segment')}`,
  findings: (count) => counted(count, 'finding'),
};

export function figuresInWords(figures: JobRun['figures']): string {
  const done = Object.entries(figures).filter(([, value]) => Boolean(value));
  const shown = done.map(([name, value]) =>
    typeof value === 'number'
      ? (FIGURES[name]?.(value) ?? `${name} ${formatCount(value)}`)
      : `${name} ${String(value)}`,
  );
  return shown.join(', ') || 'nothing to do';
}

function shown(report: Report, figure: Report['lowerBounds'][number], text: string): string {
  return report.lowerBounds.includes(figure) ? `${text}+` : text;
}

/** Marks a figure that is from the daemon's sample. */
function sampled({ exact }: Report, text: string): string {
  return exact ? text : `~${text}`;
}

function sampleAge(report: Report): string {
  return `a sample ${ageOf(report, report.scannedAt ?? report.time)} old`;
}

function deadRowLines({ deadRows, alarms }: Report): string[] {
  if (!deadRows?.count) return [];
  const { count, keptBy } = deadRows;
  const isInAlarm = alarms.some(({ kind }) => kind === 'dead-rows');
  return [
    `  ${counted(count, 'dead row waits', 'dead rows wait')} for vacuum.`,
    ...(keptBy && !isInAlarm ? [`  ${blockerInWords(keptBy)}`] : []),
  ];
}

function storeSection(report: Report): string[] {
  const { messages, bytes, disk, purged, unwanted, tracking, referenceCounts = [] } = report;
  const spread = referenceCounts.map(
    ({ references, messages: count }) =>
      `${counted(count, 'message has', 'messages have')} ${references === 0 ? 'no holder' : counted(references, 'holder')}`,
  );
  return [
    'Store',
    ...table(
      [
        ['', 'messages', 'size'],
        ['stored', formatCount(messages.stored), formatSize(bytes.stored)],
        ['held', formatCount(messages.held), formatSize(bytes.held)],
        [
          'collectable',
          ...[formatCount(messages.collectable), formatSize(bytes.collectable)].map((text) =>
            shown(report, 'collectable', text),
          ),
        ],
        ['purged so far', formatCount(purged.messages), formatSize(purged.bytes)],
        ...(unwanted.messages === 0
          ? []
          : [['wanted by no filter', formatCount(unwanted.messages), formatSize(unwanted.bytes)]]),
        ...(tracking.messages === 0
          ? []
          : [['tracked stories, estimated', formatCount(tracking.messages), formatSize(tracking.bytes)]]),
        ['saved by storing once', '', formatSize(bytes.savedByStoringOnce)],
        [disk.isEstimate ? 'on disk, estimated' : 'on disk', '', formatSize(disk.fileBytes)],
        ['compact would give back', '', formatSize(disk.reclaimableBytes)],
        ...(disk.binlogBytes === undefined
          ? []
          : [['binary log that a purge would write', '', formatSize(disk.binlogBytes)]]),
      ],
      'lrr',
    ),
    ...(spread.length > 0
      ? [`  ${report.exact ? '' : `By ${sampleAge(report)}, `}${spread.join(', ')}.`]
      : []),
    ...deadRowLines(report),
  ];
}

type Row = Figures & { name: string; expired?: number };
type Title = 'holder' | 'topic';

/** The figures of a holder that are read for every report. All those of a topic need a scan. */
const ALWAYS_FRESH: readonly (keyof Row)[] = ['messages', 'bytes', 'oldestAt', 'suspended', 'expired'];

function cell(report: Report, title: Title, row: Row, figure: keyof Row, text: string): string {
  const isFresh = title === 'holder' && (row.messages === 0 || ALWAYS_FRESH.includes(figure));
  return isFresh ? text : sampled(report, text);
}

function sizesTable(report: Report, title: Title, rows: Row[]): string[] {
  const lines = rows
    .slice(0, MOST_ROWS)
    .map((row) => [
      row.name,
      cell(report, title, row, 'messages', formatCount(row.messages)),
      cell(report, title, row, 'bytes', formatSize(row.bytes)),
      row.exclusiveBytes === undefined
        ? '?'
        : cell(report, title, row, 'exclusiveBytes', formatSize(row.exclusiveBytes)),
      row.oldestAt === undefined ? '' : cell(report, title, row, 'oldestAt', ageOf(report, row.oldestAt)),
    ]);
  const others =
    rows.length > MOST_ROWS
      ? [`  and ${counted(rows.length - MOST_ROWS, 'smaller one')}; --json lists all`]
      : [];
  return [...headedTable([[title, 'messages', 'size', 'unshared', 'oldest'], ...lines], 'lrrrr'), ...others];
}

/** Leaves out the rows that would be all zeros. */
function statesTable(report: Report, title: Title, all: Row[]): string[] {
  const rows = all
    .slice(0, MOST_ROWS)
    .filter((row) => row.expired || STATES.some((state) => row[state] !== 0));
  if (rows.length === 0) return [];
  const columns = rows.some(({ expired }) => expired) ? [...STATES, 'expired' as const] : STATES;
  const count = (row: Row, column: (typeof columns)[number]) =>
    row[column] === undefined ? '?' : cell(report, title, row, column, formatCount(row[column]));
  const lines = rows.map((row) => [row.name, ...columns.map((column) => count(row, column))]);
  return ['', ...headedTable([[title, ...columns], ...lines], 'lrrrrrr')];
}

function labelOf({ name, kind, paused, stoppedSince }: Report['holders'][number]): string {
  if (kind === 'hold' || kind === 'archive') return `${name} (${kind})`;
  if (paused) return `${name} (paused)`;
  return stoppedSince ? `${name} (stopped)` : name;
}

function holdersSection(report: Report): string[] {
  const { holders, topics = [], exact, scannedAt } = report;
  if (holders.length + topics.length === 0) return ['There is no subscription or hold.'];
  const labelled = holders.map((holder) => ({ ...holder, name: labelOf(holder) }));
  const source =
    scannedAt === undefined
      ? '  Figures shown as ? need a scan, and no daemon has sampled them. --exact scans now.'
      : `  Figures with ~ are from ${sampleAge(report)}, scaled down where there is less now. --exact scans now.`;
  const states = [...statesTable(report, 'holder', labelled), ...statesTable(report, 'topic', topics)].slice(
    1,
  );
  return [
    'Who holds it',
    ...sizesTable(report, 'holder', labelled),
    ...(topics.length > 0 ? ['', ...sizesTable(report, 'topic', topics)] : []),
    '  "unshared" is the size of what only one holder keeps.',
    ...(states.length > 0 ? ['', 'Deliveries by state', ...states] : []),
    ...([...holders, ...topics].some(({ blocked }) => blocked)
      ? ['  A blocked delivery waits behind an earlier one in its ordering queue.']
      : []),
    ...(exact ? [] : [source]),
  ];
}

function collectorSection(report: Report): string[] {
  const { pipeline, owner, runs } = report;
  const depths = STAGES.map(([stage, label]) => [
    label + (stage === `log${pipeline.activeLog}` ? ' (being written)' : ''),
    stage === 'totals' && pipeline.totals > MOST_ROWS_COUNTED
      ? sampled(report, formatCount(pipeline.totals))
      : shown(report, stage, formatCount(pipeline[stage])),
  ]);
  if (report.broker.inbox > 0) depths.push(["rows in the broker's inbox", formatCount(report.broker.inbox)]);
  const outcome = (run: JobRun) =>
    run.error === undefined ? figuresInWords(run.figures) : `FAILED: ${run.error}`;
  return [
    'Collector',
    owner
      ? `  The daemon ${owner.engineId} (incarnation ${owner.incarnationId}) has run the jobs for ${ageOf(report, owner.since)}.`
      : '  No daemon is running.',
    ...table(depths, 'lr'),
    ...(runs.length > 0 ? ['', 'Last run of each job'] : []),
    ...table(
      runs.map((run) => [
        run.job,
        `${ageOf(report, run.startedAt)} ago`,
        `${formatCount(run.durationMs)} ms`,
        outcome(run),
      ]),
      'lrrl',
    ),
  ];
}

/** The verdict's command, unless free pages take more room than what it is about. */
function nextCommand({ command, bytes, disk, holders }: Report): string | undefined {
  if (disk.reclaimableBytes > Math.max(bytes.collectable, holders[0]?.bytes ?? 0)) return 'compact';
  const keeper = holders.find(({ kind, messages }) => kind !== 'upload' && messages > 0);
  return command ?? (keeper && `list --holder ${shellWord(keeper.name)}`);
}

export function reportInWords(report: Report, invocation: Invocation): string[] {
  // An alarm brings its own command, which is more urgent.
  const words = report.alarms.length === 0 ? nextCommand(report) : undefined;
  const sections = [
    [
      withoutCommand(report) + (report.command === undefined ? '' : ` ${invocation.next(report.command)}`),
      ...report.alarms.map(({ message, command }) => `ALARM: ${message} ${invocation.next(command)}`),
    ],
    storeSection(report),
    holdersSection(report),
    ...(report.archives.length > 0
      ? [['Archives', ...archivesInWords(report.archives, Date.parse(report.time))]]
      : []),
    collectorSection(report),
    ...(words === undefined ? [] : [[invocation.next(words)]]),
  ];
  return sections.flatMap((lines, index) => (index === 0 ? lines : ['', ...lines]));
}
