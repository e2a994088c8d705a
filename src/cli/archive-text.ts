import { quoted } from '../core/errors.js';
import { shellWord } from '../core/shell.js';
import { counted, formatCount, formatDuration, formatSize, spellDuration } from '../core/units.js';
import type { ArchivedIn, ArchiveInfo } from '../index.js';
import type { Invocation } from './invocation.js';
import { headedTable } from './table.js';

function stateOf({ failure, damagedSegments, behind }: ArchiveInfo): string {
  const troubles = [failure && 'FAILING', damagedSegments > 0 && 'DAMAGED', behind && 'BEHIND'];
  return troubles.filter(Boolean).join(', ') || 'ok';
}

export function archivesInWords(archives: readonly ArchiveInfo[], now = Date.now()): string[] {
  const rows = archives.map((one) => [
    one.name,
    stateOf(one),
    formatCount(one.waiting.messages),
    formatCount(one.archived.messages),
    formatSize(one.archived.bytes),
    one.lastSealedAt === undefined ? 'never' : `${formatDuration(now - Date.parse(one.lastSealedAt))} ago`,
    one.keep === undefined ? 'for ever' : spellDuration(one.keep),
    [one.topic].flat().join(', ') + (one.filter ? ' (filtered)' : ''),
    one.folder,
  ]);
  const header = [
    'archive',
    'state',
    'waiting',
    'archived',
    'size',
    'last written',
    'keep',
    'topics',
    'folder',
  ];
  return headedTable([header, ...rows], 'llrrrrlll');
}

/** What is wrong with an archive, and what to run. */
export function troubleInWords(archive: ArchiveInfo, invocation: Invocation): string[] {
  const { failure, behind, waiting, damagedSegments, damage = '' } = archive;
  const name = quoted(archive.name);
  const kept = `The store keeps its ${counted(waiting.messages, 'unarchived message')}. ${invocation.next('run archive')}`;
  return [
    ...(failure ? [`${name} has been failing since ${failure.since}: ${failure.message} ${kept}`] : []),
    ...(behind && !failure ? [`${name} is behind. Is a daemon running? ${kept}`] : []),
    ...(damagedSegments > 0
      ? [
          `${name} has ${counted(damagedSegments, 'damaged segment')}. ${damage} ${invocation.next(`archive verify ${shellWord(archive.name)}`)}`,
        ]
      : []),
  ];
}

/** `It is in the archive "audit", in segment 12 of /srv/audit.` */
export function placesInWords(places: readonly ArchivedIn[]): string[] {
  return places.map(
    ({ archive, folder, segment, certain }) =>
      `It ${certain ? 'is' : 'may be'} in the archive ${quoted(archive)}, in segment ${segment} of ${folder}.`,
  );
}

/** The command that reads a message from one of these places, if there is any. */
export function suggestReading(id: string, places: readonly ArchivedIn[], invocation: Invocation): string[] {
  const place = places.find(({ certain }) => certain) ?? places[0];
  return place ? [invocation.next(`archive get ${shellWord(place.archive)} ${id}`)] : [];
}
