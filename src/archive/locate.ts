import { groupBy } from '../core/collections.js';
import { idBytes, parseId, type Id } from '../core/ids.js';
import { SECOND, settlesWithin } from '../core/time.js';
import * as column from '../db/columns.js';
import type { Database } from '../db/database.js';
import { onIndex } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { openFolder } from './folder/index.js';
import { readRecords, type ArchiveRecord } from './records.js';

/** A mount that hangs must not hang the question. */
const FOLDER_PATIENCE = 10 * SECOND;

export interface ArchivedIn {
  archive: string;
  folder: string;
  segment: number;
  /** False if the folder could not tell, and the id is only within the range that the store has recorded. */
  certain: boolean;
}

interface Candidate {
  readonly id: Id;
  readonly record: ArchiveRecord;
  readonly segment: number;
}

function* readCandidates(tx: Transaction, ids: readonly Id[]): Steps<Candidate[]> {
  const records = new Map((yield* readRecords(tx, sql`a.segments > 0`)).map((record) => [record.id, record]));
  const candidates: Candidate[] = [];
  for (const id of records.size > 0 ? ids : []) {
    const rows = yield* tx.rows(
      { archive_id: column.text, segment_no: column.int },
      sql`SELECT archive_id, segment_no FROM ${onIndex('spoolgc_segments', 'spoolgc_segments_by_id')}
          WHERE highest_id >= ${idBytes(id)} AND lowest_id <= ${idBytes(id)}`,
    );
    for (const [archiveId, covering] of groupBy(rows, (row) => row.archive_id)) {
      const record = records.get(archiveId);
      const segment = covering.reduce((last, { segment_no }) => Math.max(last, segment_no), 0);
      if (record) candidates.push({ id, record, segment });
    }
  }
  return candidates;
}

/** The segment of each id that the folder has, and whether it surely has none of the others. */
async function askFolder({ id, folder: path, last_segment }: ArchiveRecord, ids: readonly Id[]) {
  const answer = { segments: new Map<Id, number>(), isComplete: false };
  const patience = new AbortController();
  async function search(): Promise<void> {
    const folder = await openFolder(path, { id });
    for await (const { message, segment } of folder.find({ ids }, { signal: patience.signal }))
      answer.segments.set(parseId(message.id), segment);
    answer.isComplete = (await folder.extent()).last >= last_segment;
  }
  await settlesWithin(search(), FOLDER_PATIENCE);
  patience.abort();
  return answer;
}

/** The archives that have each of these messages. The store's ranges say which folders to ask. */
export async function locate(db: Database, ids: readonly Id[]): Promise<Map<Id, ArchivedIn[]>> {
  const found = new Map<Id, ArchivedIn[]>();
  const candidates = ids.length > 0 ? await db.read((tx) => readCandidates(tx, ids)) : [];
  for (const [record, own] of groupBy(candidates, (candidate) => candidate.record)) {
    const { segments, isComplete } = await askFolder(
      record,
      own.map(({ id }) => id),
    );
    for (const { id, segment: covering } of own) {
      const segment = segments.get(id);
      if (segment === undefined && isComplete) continue;
      const place = { archive: record.name, folder: record.folder, segment: segment ?? covering };
      found.set(id, [...(found.get(id) ?? []), { ...place, certain: segment !== undefined }]);
    }
  }
  return found;
}

/** A sentence for each. */
export function placesInWords(places: readonly ArchivedIn[]): string {
  return places
    .map(({ archive, folder, segment, certain }) =>
      certain
        ? `Archive ${archive} has it, in segment ${segment} of ${folder}.`
        : `Archive ${archive} may have it, in segment ${segment} of ${folder}, which cannot be read from here.`,
    )
    .join(' ');
}
