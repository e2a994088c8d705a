import { counted, formatCount, formatDuration, formatSize } from '../core/units.js';
import type { Figures, JobRun, Report } from '../index.js';
import { shellWord, type Invocation } from './invocation.js';
import { table } from './table.js';

export const STAGES = [
  ['arrivals', 'not yet routed'],
  ['log1', 'log 1'],
  ['log2', 'log 2'],
  ['totals', 'totals'],
  ['zeroSum', 'zero-sum'],
] as const;

const STATES = ['ready', 'leased', 'delayed', 'blocked', 'suspended'] as const;
/** Of holders and of topics. `--json` has them all. */
const MOST_ROWS = 25;

export function figuresInWords(figures: JobRun['figures']): string {
  const done = Object.entries(figures).filter(([, value]) => Boolean(value));
  const shown = done.map(
    ([name, value]) => `${name} ${typeof value === 'number' ? formatCount(value) : String(value)}`,
  );
  return shown.join(', ') || 'nothing to do';
}

function ageOf({ time }: Report, when: string): string {
  return formatDuration(Date.parse(time) - Date.parse(when));
}

function shown(report: Report, figure: Report['lowerBounds'][number], text: string): string {
  return report.lowerBounds.includes(figure) ? `${text}+` : text;
}

function storeSection(report: Report): string[] {
  const { messages, bytes, disk, purged, unwanted, referenceCounts = [] } = report;
  const spread = referenceCounts.map(
    ({ references, messages: count }) => `${formatCount(count)} with ${references}`,
  );
  return [
    'Store',
    ...table(
      [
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
        ['saved by storing once', '', formatSize(bytes.savedByStoringOnce)],
        [disk.isEstimate ? 'on disk, estimated' : 'on disk', '', formatSize(disk.fileBytes)],
        ['compact would give back', '', formatSize(disk.reclaimableBytes)],
        ...(disk.binlogBytes === undefined ? [] : [['a purge would log', '', formatSize(disk.binlogBytes)]]),
      ],
      'lrr',
    ),
    ...(spread.length > 0 ? [`  Messages by references: ${spread.join(', ')}`] : []),
  ];
}

function figuresTable(
  report: Report,
  title: string,
  exclusive: string,
  rows: (Figures & { name: string; expired?: number })[],
): string[] {
  const count = (value: number | undefined) => (value === undefined ? '?' : formatCount(value));
  const hasExpired = rows.some(({ expired }) => expired);
  const lines = rows
    .slice(0, MOST_ROWS)
    .map((row) => [
      row.name,
      formatCount(row.messages),
      formatSize(row.bytes),
      row.exclusiveBytes === undefined ? '?' : formatSize(row.exclusiveBytes),
      row.oldestAt === undefined ? '' : ageOf(report, row.oldestAt),
      ...STATES.map((state) => count(row[state])),
      hasExpired ? count(row.expired) : '',
    ]);
  const header = [title, 'messages', 'bytes', exclusive, 'oldest', ...STATES, hasExpired ? 'expired' : ''];
  const others =
    rows.length > MOST_ROWS
      ? [`  and ${counted(rows.length - MOST_ROWS, 'smaller one')}; --json lists all`]
      : [];
  return [...table([header, ...lines], 'lrrrrrrrrrr'), ...others];
}

function holdersSection(report: Report): string[] {
  const { holders, topics = [], exact, scannedAt } = report;
  if (holders.length + topics.length === 0) return ['There is no subscription or hold.'];
  const labelled = holders.map((holder) => ({
    ...holder,
    name: holder.name + (holder.kind === 'hold' ? ' (hold)' : holder.paused ? ' (paused)' : ''),
  }));
  const source =
    scannedAt === undefined
      ? '  Figures shown as ? need a scan, and no daemon has sampled them. --exact scans now.'
      : `  Topics, exclusive bytes, states and references are from a sample ${ageOf(report, scannedAt)} old. --exact scans now.`;
  return [
    'Who holds it',
    ...figuresTable(report, 'holder', 'exclusive', labelled),
    ...(topics.length > 0 ? ['', ...figuresTable(report, 'topic', 'one holder', topics)] : []),
    ...(exact ? [] : [source]),
  ];
}

function collectorSection(report: Report): string[] {
  const { pipeline, owner, runs } = report;
  const depths = STAGES.map(
    ([stage, label]) =>
      `${label}${stage === `log${pipeline.activeLog}` ? ' (active)' : ''}: ${shown(report, stage, formatCount(pipeline[stage]))}`,
  );
  const outcome = (run: JobRun) =>
    run.error === undefined ? figuresInWords(run.figures) : `FAILED: ${run.error}`;
  return [
    'Collector',
    owner
      ? `  The daemon ${owner.engineId} (incarnation ${owner.incarnationId}) has run the jobs for ${ageOf(report, owner.since)}.`
      : '  No daemon is running.',
    `  ${depths.join('   ')}${report.broker.inbox > 0 ? `   inbox: ${formatCount(report.broker.inbox)}` : ''}`,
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

/** The command for whatever takes the most room: garbage, free pages or one holder's backlog. */
function nextCommand({ bytes, disk, holders }: Report): string | undefined {
  // An upload is not a message yet, so there is nothing to list.
  const [keeper] = holders
    .filter(({ kind }) => kind !== 'upload')
    .toSorted((a, b) => (b.exclusiveBytes ?? b.bytes) - (a.exclusiveBytes ?? a.bytes));
  const candidates = [
    { words: 'purge', size: bytes.collectable },
    { words: 'compact', size: disk.reclaimableBytes },
    ...(keeper ? [{ words: `list --holder ${shellWord(keeper.name)}`, size: keeper.bytes }] : []),
  ];
  return candidates.filter(({ size }) => size > 0).sort((a, b) => b.size - a.size)[0]?.words;
}

export function reportInWords(report: Report, invocation: Invocation): string[] {
  // An alarm brings its own command, which is more urgent.
  const words = report.alarms.length === 0 ? nextCommand(report) : undefined;
  const sections = [
    [
      report.verdict,
      ...report.alarms.map(({ message, command }) => `ALARM: ${message} ${invocation.next(command)}`),
    ],
    storeSection(report),
    holdersSection(report),
    collectorSection(report),
    ...(words === undefined ? [] : [[invocation.next(words)]]),
  ];
  return sections.flatMap((lines, index) => (index === 0 ? lines : ['', ...lines]));
}
