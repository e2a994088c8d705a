import { blockerInWords } from '../../admin/verdict.js';
import { formatDuration, formatSize } from '../../core/units.js';
import type { CompactPlan } from '../../index.js';
import { command } from '../command.js';
import { flag, text } from '../options.js';
import { note } from '../terminal.js';

function gainInWords({
  fileBytes,
  reclaimableBytes,
  roomNeeded,
  tables,
  blocksWriters,
}: CompactPlan): string {
  if (reclaimableBytes === 0)
    return `The store takes ${formatSize(fileBytes)}, and has nothing worth giving back.`;
  const how = blocksWriters
    ? 'Rewriting the file blocks writers, and'
    : tables.length > 0
      ? `Rebuilding ${tables.join(', ')}`
      : 'That';
  const room =
    roomNeeded > 0 ? `about ${formatSize(roomNeeded)} of free disk for a while` : 'next to no free disk';
  return `About ${formatSize(reclaimableBytes)} of ${formatSize(fileBytes)} can be given back. ${how} needs ${room}.`;
}

function planInWords(plan: CompactPlan): string {
  const { longestPauseMs, keptBytes, deadRowsKeptBy } = plan;
  return [
    gainInWords(plan),
    longestPauseMs && `Writers wait for at most ${formatDuration(longestPauseMs)} at a time.`,
    keptBytes &&
      `About ${formatSize(keptBytes)} of free room stays in tables that hold too much to be rewritten quickly. New messages reuse it.`,
    deadRowsKeptBy && `Dead rows keep their room. ${blockerInWords(deadRowsKeptBy)}`,
  ]
    .filter(Boolean)
    .join(' ');
}

export const compact = command({
  usage: 'compact',
  describe: 'Give back the disk space that deleted messages took',
  examples: ['spoolgc compact --dry-run', 'spoolgc compact --volume /var/lib/mysql'],
  options: (parser) =>
    parser.options({
      'dry-run': flag('Change nothing, and say what it would give back and need'),
      volume: text("A path on the database's disk. Refuse to start if that disk has too little free space"),
    }),
  async run(args, invocation) {
    const dryRun = args['dry-run'] !== undefined;
    const onPlan = dryRun ? undefined : (plan: CompactPlan) => note(planInWords(plan));
    const result = await (await invocation.store()).compact({ dryRun, volume: args.volume, onPlan });
    await invocation.print(result, () =>
      dryRun
        ? `${planInWords(result)} Nothing was changed.`
        : `Gave back ${formatSize(result.reclaimedBytes)}.`,
    );
  },
});
