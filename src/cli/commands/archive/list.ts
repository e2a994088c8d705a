import { amountInWords } from '../../../admin/wording.js';
import { checkCount } from '../../../core/arguments.js';
import { quoted } from '../../../core/errors.js';
import { counted, formatCount, formatSize } from '../../../core/units.js';
import type { ArchiveReader, Segment } from '../../../index.js';
import { archivesInWords, troubleInWords } from '../../archive-text.js';
import { command } from '../../command.js';
import type { Invocation } from '../../invocation.js';
import { flag, refuseOptions, text, wholeNumber } from '../../options.js';
import { headedTable } from '../../table.js';
import { ARCHIVE, Damage, openSource } from './source.js';

const SEGMENTS_SHOWN = 20;

async function listArchives(invocation: Invocation): Promise<void> {
  const archives = await (await invocation.store()).archive.list();
  await invocation.print(archives, () =>
    archives.length === 0
      ? ['There is no archive.', invocation.next('archive create --help')]
      : [...archivesInWords(archives), ...archives.flatMap((one) => troubleInWords(one, invocation))],
  );
}

async function listSegments(folder: ArchiveReader, limit: number, invocation: Invocation): Promise<void> {
  const damage = new Damage();
  const total = { segments: 0, messages: 0, bytes: 0, storedBytes: 0 };
  const newest = new Map<number, Segment>();
  for await (const segment of folder.list({ onProblem: damage.onProblem })) {
    newest.set(total.segments++, segment).delete(total.segments - 1 - limit);
    for (const figure of ['messages', 'bytes', 'storedBytes'] as const) total[figure] += segment[figure];
  }
  const [name, segments] = [folder.name, [...newest.values()]];
  const rows = segments.map((one) => [
    String(one.number),
    formatCount(one.messages),
    formatSize(one.bytes),
    formatSize(one.storedBytes),
    one.oldest.toISOString(),
    one.newest.toISOString(),
  ]);
  await invocation.print({ name, folder: folder.path, total, segments, problems: damage.problems }, () => [
    `The archive ${name === undefined ? '' : `${quoted(name)} `}in ${folder.path} has ${amountInWords(total)} ` +
      `in ${counted(total.segments, 'segment')}, which take ${formatSize(total.storedBytes)} on disk.`,
    ...(rows.length > 0
      ? headedTable([['segment', 'messages', 'size', 'on disk', 'published from', 'to'], ...rows], 'rrrrll')
      : []),
    ...(total.segments > rows.length ? ['  These are the newest. --limit and --all show more.'] : []),
    ...damage.inWords(),
  ]);
}

export const list = command({
  usage: 'list [archive]',
  describe: "List the store's archives, or the segments of one",
  examples: [
    'spoolgc archive list',
    'spoolgc archive list audit',
    'spoolgc archive list /mnt/backup/audit --all',
  ],
  options: (parser) =>
    parser.positional('archive', { type: 'string', describe: ARCHIVE }).options({
      limit: text(`How many of the newest segments to show (default: ${SEGMENTS_SHOWN})`),
      all: flag('Show every segment'),
    }),
  async run(args, invocation) {
    if (args.archive === undefined) {
      refuseOptions(args, ['limit', 'all'], 'without an archive');
      return listArchives(invocation);
    }
    if (args.all) refuseOptions(args, ['limit'], 'beside --all');
    const limit = args.all
      ? Infinity
      : checkCount(wholeNumber(args.limit, '--limit') ?? SEGMENTS_SHOWN, '--limit');
    await listSegments(await openSource(args.archive, args, invocation), limit, invocation);
  },
});
