import type { Run } from '../batch/run.js';
import { messageOf, quoted, SpoolgcError } from '../core/errors.js';
import { clipError, MiB } from '../core/limits.js';
import { MINUTE } from '../core/time.js';
import { NOW } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import { readUsage } from '../store/usage.js';
import { Claim } from './claim.js';
import { openFolder } from './folder/index.js';
import { readOldest } from './list.js';
import { forgetSpan, recordThrough } from './record-folder.js';
import { readRecord, readRecordsInUse, type ArchiveRecord } from './records.js';
import { verifySome, verifySpan } from './verify.js';
import { isFull, SegmentWriter } from './write.js';

/** How long a message waits for its segment to fill. */
const LONGEST_WAIT = 5 * MINUTE;
/** How often the daemon reads back some segments, and seals one beside a failure that lasts. */
const CHORE_INTERVAL = MINUTE;
/** The memory for pages of messages, which the archives share. Larger pages outlive the young heap, and cost more. */
const PAGE_BYTES = MiB;

export type ArchiveFigures = Record<
  'archived' | 'archivedBytes' | 'segments' | 'expiredSegments' | 'verifiedSegments',
  number
>;

interface Pass {
  readonly run: Run;
  /** True if somebody has asked for this run, and so expects it to put nothing off. */
  readonly isAskedFor: boolean;
  readonly pageBytes: number;
  readonly figures: ArchiveFigures;
}

function* survey(tx: Transaction, id: string) {
  const record = yield* readRecord(tx, id);
  if (!record?.in_use) return undefined;
  const { usage } = yield* readUsage(tx, [record.holder_id]);
  const oldest = yield* readOldest(tx, record.holder_id);
  return { record, waiting: usage.of(record.holder_id), oldest, now: yield* readClock(tx) };
}

/** Each step is tried even if one before it failed. False if nothing was tried. */
async function tend({ run, isAskedFor, pageBytes, figures }: Pass, id: string): Promise<boolean> {
  const { db } = run;
  const state = await db.snapshot((tx) => survey(tx, id));
  if (!state) return false;
  const { record, waiting, now, oldest = now } = state;
  const { failing_since: failingSince, sealed_at: sealedAt, keep_for: keep } = record;
  const isRecent = (time: number) => !isAskedFor && Math.abs(now - time) < CHORE_INTERVAL;
  // A failure ends only with a run that writes all that waits. Beside a damaged message, each tick would seal a segment.
  if (failingSince !== undefined && isRecent(sealedAt) && sealedAt >= failingSince && !isFull(waiting))
    return false;
  const drains = isAskedFor || failingSince !== undefined || now - oldest >= LONGEST_WAIT;

  const folder = await openFolder(record.folder, { id });
  const extent = await folder.extent();
  await recordThrough(db, id, folder, extent.last);

  // First, since it may be what frees a full disk.
  async function expire(): Promise<void> {
    const expired = keep === undefined ? undefined : await folder.expire(now - keep);
    figures.expiredSegments += expired?.segments ?? 0;
    await forgetSpan(db, id, { first: 1, last: expired?.through ?? 0 });
  }
  async function write(): Promise<void> {
    const writer = new SegmentWriter(run, record, folder, { until: now, pageBytes });
    const { written } = writer;
    const left = () => ({
      messages: waiting.messages - written.messages,
      bytes: waiting.bytes - written.bytes,
    });
    try {
      await writer.writeWhile(() => state?.oldest !== undefined && (drains || isFull(left())));
    } finally {
      figures.archived += written.messages;
      figures.archivedBytes += written.bytes;
      figures.segments += written.segments;
    }
  }
  async function verify(): Promise<void> {
    // The folder was put back from an older copy.
    const lacking = { first: extent.last + 1, last: record.last_segment };
    if (lacking.first <= lacking.last) await verifySpan(db, id, folder, lacking);
    if (run.isOver() || (failingSince === undefined && isRecent(record.verified_at))) return;
    const verified = await verifySome(db, record, folder);
    figures.verifiedSegments += verified;
  }
  const failures: unknown[] = [];
  for (const step of [expire, write, verify]) await step().catch((error: unknown) => failures.push(error));
  if (failures.length > 0) throw failures[0];
  return !run.isOver();
}

function inWords(error: unknown): string {
  return error instanceof SpoolgcError ? `${error.message} ${error.hint}` : messageOf(error);
}

/** Leaves the outcome in the archive's record, where reports find it. */
async function tendClaimed(pass: Pass, { id }: ArchiveRecord): Promise<void> {
  const claim = await Claim.take(pass.run, id, pass.isAskedFor);
  if (!claim) return;
  let outcome: Sql | undefined;
  try {
    if (await tend(pass, id)) outcome = sql`failure = NULL, failing_since = NULL`;
  } catch (error) {
    outcome = sql`failure = ${clipError(inWords(error))}, failing_since = COALESCE(failing_since, ${NOW})`;
    throw error;
  } finally {
    // Not worth hiding the run's own failure. The claim lapses by itself.
    await claim.end(outcome).catch(() => undefined);
  }
}

/** Tends all archives side by side, so that none waits for another's disk. It fails at the end if any has. */
export async function runArchives(run: Run, isAskedFor: boolean): Promise<ArchiveFigures> {
  const records = await run.db.read(readRecordsInUse);
  const figures = { archived: 0, archivedBytes: 0, segments: 0, expiredSegments: 0, verifiedSegments: 0 };
  const pass = { run, isAskedFor, pageBytes: PAGE_BYTES / records.length, figures };
  const failed: { name: string; error: unknown }[] = [];
  await Promise.all(
    records.map((record) =>
      tendClaimed(pass, record).catch((error: unknown) => failed.push({ name: record.name, error })),
    ),
  );
  const [first] = failed;
  if (!first) return figures;
  const hint = first.error instanceof SpoolgcError ? ` ${first.error.hint}` : '';
  throw new SpoolgcError(
    'ARCHIVE_FAILED',
    failed.map(({ name, error }) => `Archive ${quoted(name)} failed: ${messageOf(error)}`).join(' '),
    `What is not archived stays in the store.${hint}`,
    { cause: first.error },
  );
}
