import type { Database } from '../db/database.js';
import type { ArchiveFolder, Segment } from './folder/index.js';
import { readRecord } from './records.js';
import {
  forgetSegments,
  readSegments,
  recordSegments,
  SEGMENTS_PER_BATCH,
  type Span,
} from './segment-records.js';

// Keeps the store's records of a folder in step with the folder.

async function readManifests(folder: ArchiveFolder, { first, last }: Span): Promise<Segment[]> {
  const segments: Segment[] = [];
  // Verifying reports the damage.
  for await (const segment of folder.list({ firstSegment: first, onProblem: () => undefined })) {
    if (segment.number <= last) segments.push(segment);
    if (segment.number >= last) break;
  }
  return segments;
}

/** Records every segment up to `last`, also those of a run that was killed, or of a store that had the folder before. */
export async function recordThrough(
  db: Database,
  archiveId: string,
  folder: ArchiveFolder,
  last: number,
  justWritten?: Segment,
): Promise<void> {
  const recorded = (await db.read((tx) => readRecord(tx, archiveId)))?.last_segment ?? 0;
  if (justWritten?.number === recorded + 1)
    return db.transaction((tx) => recordSegments(tx, archiveId, { first: last, last }, [justWritten]));
  if (recorded >= last) return;
  for (
    let first = Math.max(recorded + 1, (await folder.extent()).first);
    first <= last;
    first += SEGMENTS_PER_BATCH
  ) {
    const span = { first, last: Math.min(last, first + SEGMENTS_PER_BATCH - 1) };
    const segments = await readManifests(folder, span);
    await db.transaction((tx) => recordSegments(tx, archiveId, span, segments));
  }
}

export async function forgetSpan(db: Database, archiveId: string, span: Span): Promise<void> {
  if ((await db.read((tx) => readSegments(tx, archiveId, span, 1))).length === 0) return;
  while (await db.transaction((tx) => forgetSegments(tx, archiveId, span)));
}
