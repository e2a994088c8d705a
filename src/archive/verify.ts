import { checkFields, checkFlag } from '../core/arguments.js';
import { takeWithin } from '../core/collections.js';
import { SpoolgcError } from '../core/errors.js';
import { MiB } from '../core/limits.js';
import type { Database } from '../db/database.js';
import { NOW } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { ArchiveFolder, Problem, Segment } from './folder/index.js';
import { recordThrough } from './record-folder.js';
import { openNamed, updateRecord, type ArchiveRecord } from './records.js';
import {
  acceptDamage,
  readDamage,
  readSegments,
  recordFindings,
  type Finding,
  type Span,
} from './segment-records.js';

/** What one run of the job reads back: at least one segment, and otherwise no more than this. */
const PER_RUN = { segments: 100, bytes: 64 * MiB };
/** About what a message adds to a segment, apart from its parts. */
const LINE_BYTES = 300;

export interface ArchiveVerification {
  name: string;
  folder: string;
  ok: boolean;
  segments: number;
  messages: number;
  storedBytes: number;
  /** The first 1,000. */
  problems: Problem[];
  problemCount: number;
}

/** Reads the span, and notes in the store what it finds. */
async function inspect(db: Database, id: string, folder: ArchiveFolder, span: Span, signal?: AbortSignal) {
  const present = new Set<number>();
  const onSegment = ({ number }: Segment) => void present.add(number);
  const found = await folder.verify({ segments: span, lastSegment: span.last, signal, onSegment });
  const named = new Set(found.problems.map(({ segment }) => segment));
  // Past the problems that are listed, nothing is known.
  const end = found.problemCount > found.problems.length ? (found.problems.at(-1)?.segment ?? 0) : span.last;
  const findings: Finding[] = [];
  for (const { segment: first, message } of found.problems) {
    if (first === undefined) continue;
    // A run of missing segments is one problem.
    let last = first;
    while (!present.has(first) && last < end && !present.has(last + 1) && !named.has(last + 1)) last++;
    findings.push({ first, last, message });
  }
  await db.transaction((tx) => recordFindings(tx, id, { ...span, last: end }, findings));
  return found;
}

/** Damage to a segment is only noted. Damage to the folder's other files is thrown. */
export async function verifySpan(db: Database, id: string, folder: ArchiveFolder, span: Span): Promise<void> {
  const general = (await inspect(db, id, folder, span)).problems.find(({ segment }) => segment === undefined);
  if (general)
    throw new SpoolgcError('ARCHIVE_DAMAGED', general.message, 'Put that file back from a backup.');
}

/** Goes on where the last call ended, and after the last segment begins again. Says how many it has read. */
export async function verifySome(
  db: Database,
  record: ArchiveRecord,
  folder: ArchiveFolder,
): Promise<number> {
  const { id, verified_through, last_segment: last } = record;
  const from = (first: number) => db.read((tx) => readSegments(tx, id, { first, last }, PER_RUN.segments));
  const next = await from(verified_through < last ? verified_through + 1 : 1);
  const taken = takeWithin(next, PER_RUN.bytes, ({ messages, bytes }) => bytes + LINE_BYTES * messages);
  const span = { first: taken[0]?.segment_no ?? 0, last: taken.at(-1)?.segment_no ?? 0 };
  // So that an alarm ends soon after its segment has been put back.
  const { first: damaged } = (await db.read((tx) => readDamage(tx, id))) ?? {};
  if (damaged !== undefined && (damaged < span.first || damaged > span.last))
    await verifySpan(db, id, folder, { first: damaged, last: damaged });
  if (taken.length > 0) await verifySpan(db, id, folder, span);
  await db.transaction((tx) =>
    updateRecord(tx, id, sql`verified_through = ${span.last}, verified_at = ${NOW}`),
  );
  return taken.length;
}

/** Reads every byte, and brings the report up to date with what it finds. */
export async function verifyArchive(
  db: Database,
  name: string,
  options: { acceptLoss?: boolean; signal?: AbortSignal },
): Promise<ArchiveVerification> {
  const { signal } = checkFields(options, 'The options', ['acceptLoss', 'signal']);
  const acceptsLoss = checkFlag(options.acceptLoss, 'acceptLoss');
  const { record, folder } = await openNamed(db, name);
  const extent = await folder.extent();
  await recordThrough(db, record.id, folder, extent.last);
  const found = await inspect(
    db,
    record.id,
    folder,
    { first: 1, last: Math.max(extent.last, record.last_segment) },
    signal,
  );
  if (acceptsLoss) await db.transaction((tx) => acceptDamage(tx, record.id));
  return { name, folder: record.folder, ...found };
}
