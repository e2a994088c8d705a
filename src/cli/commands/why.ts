import { quoted } from '../../core/errors.js';
import { counted, formatSize } from '../../core/units.js';
import type { Explanation } from '../../index.js';
import { suggestReading } from '../archive-text.js';
import { command } from '../command.js';
import { word } from '../options.js';
import { excerpt, headedTable } from '../table.js';

function inWords({
  verdict,
  stored,
  topic = '',
  size = 0,
  publishedAt = '',
  holders,
  steps,
  sharedParts = [],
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
  return [
    verdict,
    `  ${formatSize(size)}, ${counted(holders.length, 'reference')}, published to ${topic} at ${publishedAt}`,
    ...(rows.length > 0
      ? [
          '',
          ...headedTable(
            [['holder', 'kind', 'state', 'has it since', 'attempts', 'last error'], ...rows],
            'llllrl',
          ),
        ]
      : []),
    ...sharedParts.flatMap(({ name, size, sharedWith, more }) => [
      '',
      `Its part ${quoted(name)} (${formatSize(size)}) is stored once, and stays until these messages are deleted too:`,
      ...sharedWith.map((id) => `  ${id}`),
      ...(more > 0 ? [`  and ${counted(more, 'other')}`] : []),
    ]),
    '',
    'Before it is deleted:',
    ...steps.map((step, index) => `  ${index + 1}. ${step}`),
  ];
}

export const why = command({
  usage: 'why <id>',
  describe: 'Say who holds a message, and when it can be deleted',
  examples: ['spoolgc why 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71'],
  options: (parser) => parser.positional('id', word("The message's id")),
  async run({ id }, invocation) {
    const found = await (await invocation.store()).why(id);
    await invocation.print(found, () => [
      ...inWords(found),
      ...suggestReading(found.id, found.archived ?? [], invocation),
      ...(found.tracked ? [invocation.next(`trace ${found.id}`)] : []),
    ]);
  },
});
