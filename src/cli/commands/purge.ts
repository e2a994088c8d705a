import { counted, formatSize } from '../../core/units.js';
import type { PurgeResult } from '../../index.js';
import { command, type Invocation } from '../command.js';
import { flag } from '../options.js';
import { progressLine } from '../terminal.js';

function inWords(
  { messages, bytes, dryRun, complete, reason }: PurgeResult,
  invocation: Invocation,
): string[] {
  const amount = `${counted(messages, 'message')} (${formatSize(bytes)})`;
  if (dryRun)
    return [
      `Would delete ${amount}. Nothing was changed.`,
      invocation.next(messages > 0 ? 'purge' : 'report'),
    ];
  return complete
    ? [`Deleted ${amount}.`]
    : [`Deleted ${amount}, and stopped short. ${reason ?? ''}`, invocation.next('purge')];
}

export const purge = command({
  usage: 'purge',
  describe: 'Delete every message that nothing holds',
  examples: ['spoolgc purge --dry-run', 'spoolgc purge'],
  options: (parser) => parser.options({ 'dry-run': flag('Change nothing, and say what would be deleted') }),
  async run(args, invocation) {
    const store = await invocation.store();
    const dryRun = args['dry-run'] !== undefined;
    if (!dryRun) progressLine.show(0, 'folding the logs');
    const result = await store.purge({
      dryRun,
      signal: dryRun ? undefined : invocation.interruption(),
      onProgress({ messages, bytes, nominated }) {
        progressLine.show(messages / nominated, `${counted(messages, 'message')}, ${formatSize(bytes)}`);
      },
    });
    progressLine.clear();
    await invocation.print(result, () => inWords(result, invocation));
  },
});
