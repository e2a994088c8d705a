import { formatSize } from '../../core/units.js';
import type { Explanation } from '../../index.js';
import { command } from '../command.js';
import { word } from '../options.js';
import { excerpt, table } from '../table.js';

function inWords({
  verdict,
  stored,
  topic = '',
  size = 0,
  publishedAt = '',
  holders,
  count,
  steps,
}: Explanation): string[] {
  if (!stored) return [verdict, ...steps];
  const rows = holders.map(({ name, kind = '?', state, since, attempts, lastError = '' }) => [
    name,
    kind,
    state,
    since,
    String(attempts),
    excerpt(lastError),
  ]);
  const counts = [
    `${count.folded ?? 'nothing'} folded`,
    `${count.pending > 0 ? '+' : ''}${count.pending} pending in the logs`,
    ...(count.uncounted > 0 ? ['1 reference that skips the logs'] : []),
    ...(count.nominated ? ['nominated in zero-sum'] : []),
  ];
  return [
    verdict,
    `  ${formatSize(size)}, published to ${topic} at ${publishedAt}`,
    `  Count: ${counts.join(', ')}`,
    ...(rows.length > 0
      ? ['', ...table([['holder', 'kind', 'state', 'since', 'attempts', 'last error'], ...rows], 'llllrl')]
      : []),
    '',
    'Before it is deleted:',
    ...steps.map((step, index) => `  ${index + 1}. ${step}`),
  ];
}

export const why = command({
  usage: 'why <id>',
  describe: 'Say who holds a message, and what has to happen before it is deleted',
  examples: ['spoolgc why 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71'],
  options: (parser) => parser.positional('id', word("The message's id")),
  async run({ id }, invocation) {
    await invocation.print(await (await invocation.store()).why(id), inWords);
  },
});
