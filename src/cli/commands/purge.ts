import { amountInWords } from '../../admin/wording.js';
import { optional } from '../../core/arguments.js';
import { counted, formatSize, parseDuration } from '../../core/units.js';
import type { PurgeResult } from '../../index.js';
import { command } from '../command.js';
import type { Invocation } from '../invocation.js';
import { flag, refuseOptions, text } from '../options.js';
import { PACING_OPTIONS, pacingFrom } from '../pacing-options.js';
import { showProgress } from '../terminal.js';

const TO_GO_ON = {
  locked: 'Run it again once that has ended.',
  aborted: 'Run it again for the rest.',
  budget: 'Run it again, or raise or leave out --budget.',
  paused: 'Run it again later. For a replica, raising --max-lag or leaving out --replica overrides this.',
};

function inWords(
  { messages, bytes, dryRun, stoppedBy, reason = '', binlogBytes }: PurgeResult,
  invocation: Invocation,
): string[] {
  const amount = amountInWords({ messages, bytes });
  const binlog = binlogBytes
    ? [
        `That ${dryRun ? 'would write' : 'wrote'} about ${formatSize(binlogBytes)} to the binary log, since this user may not set binlog_row_image.`,
      ]
    : [];
  if (dryRun)
    return [
      `Would delete ${stoppedBy ? 'at least ' : ''}${amount}. ${stoppedBy ? `${reason} ` : ''}Nothing was changed.`,
      ...binlog,
      invocation.next(messages > 0 ? 'purge' : 'report'),
    ];
  // No command is suggested, since a bare `purge` would go on without the pacing that stopped this one.
  const shortfall = stoppedBy === undefined ? '.' : `, and stopped short. ${reason} ${TO_GO_ON[stoppedBy]}`;
  return [`Deleted ${amount}${shortfall}`, ...binlog];
}

export const purge = command({
  usage: 'purge',
  describe: 'Delete every message that nothing holds',
  examples: [
    'spoolgc purge --dry-run',
    'spoolgc purge --budget 10m --rate 5000 --replica mysql://monitor@replica.example.com',
  ],
  options: (parser) =>
    parser.options({
      'dry-run': flag('Change nothing, and say what would be deleted'),
      budget: text('Begin no new batch after this long, such as 10m'),
      ...PACING_OPTIONS,
    }),
  async run(args, invocation) {
    const dryRun = args['dry-run'] !== undefined;
    if (dryRun) refuseOptions(args, Object.keys(PACING_OPTIONS), 'in a dry run, which deletes nothing');
    const limits = { ...pacingFrom(args), budget: optional(args.budget, '--budget', parseDuration) };
    const store = await invocation.store();
    if (!dryRun) showProgress(0, 1, 'counting references');
    const result = await store.purge({
      ...limits,
      dryRun,
      signal: dryRun ? undefined : invocation.interruption(),
      onProgress({ messages, bytes, nominated }) {
        if (!dryRun)
          showProgress(messages, nominated, `${counted(messages, 'message')}, ${formatSize(bytes)}`);
      },
    });
    await invocation.print(result, () => inWords(result, invocation));
  },
});
