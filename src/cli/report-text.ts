import { counted, formatCount, formatDuration, formatSize } from '../core/units.js';
import type { JobRun, Report } from '../index.js';
import { table } from './terminal.js';

export const STAGES = [
  ['log1', 'log 1'],
  ['log2', 'log 2'],
  ['totals', 'totals'],
  ['zeroSum', 'zero-sum'],
] as const;

export function figuresInWords(figures: JobRun['figures']): string {
  const done = Object.entries(figures).filter(([, value]) => Boolean(value));
  const shown = done.map(
    ([name, value]) => `${name} ${typeof value === 'number' ? formatCount(value) : String(value)}`,
  );
  return shown.join(', ') || 'nothing to do';
}

export function reportInWords({ time, messages, bytes, holders, pipeline, owner, runs }: Report): string[] {
  const ago = (when: string) => `${formatDuration(Date.parse(time) - Date.parse(when))} ago`;
  const amount = (name: keyof typeof messages) => [
    name,
    formatCount(messages[name]),
    formatSize(bytes[name]),
  ];
  return [
    `${counted(messages.stored, 'message')} stored (${formatSize(bytes.stored)}), ${formatCount(messages.collectable)} collectable.`,
    ...table([amount('held'), amount('collectable')], 'lrr'),
    '',
    holders.length > 0 ? 'Holders' : 'There is no subscription or hold.',
    ...table(
      holders.map((holder) => [
        holder.name,
        holder.topic === undefined ? holder.kind : `${holder.kind} of ${holder.topic}`,
        formatCount(holder.messages),
        formatSize(holder.bytes),
      ]),
      'llrr',
    ),
    '',
    `Collector (writers append to log ${pipeline.activeLog})`,
    ...table(
      STAGES.map(([stage, label]) => [label, formatCount(pipeline[stage])]),
      'lr',
    ),
    '',
    runs.length > 0 ? 'Last runs' : 'No job has ever run.',
    ...table(
      runs.map((run) => [run.job, ago(run.startedAt), run.error ?? figuresInWords(run.figures)]),
      'lll',
    ),
    owner ? `The daemon on ${owner.engineId} runs the jobs.` : 'No daemon is running.',
  ];
}
