import { Run } from '../batch/run.js';
import { chunked, sumOf } from '../core/collections.js';
import { SpoolgcError } from '../core/errors.js';
import { formatId, type Id } from '../core/ids.js';
import { MiB } from '../core/limits.js';
import { counted } from '../core/units.js';
import * as column from '../db/columns.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { Place } from '../store/backlog.js';
import { readClock } from '../store/clock.js';
import { lockFreeReferences } from '../store/reference-locks.js';
import { messageIds, referencesOf, releaseLeased, releaseReferences } from '../store/references.js';
import {
  BacklogReader,
  referenceOf,
  UnreadableMessage,
  type Backlog,
  type Waiting,
} from './backlog-reader.js';
import type { ArchiveFolder, NewMessage, Segment } from './folder/index.js';
import { recordThrough } from './record-folder.js';
import type { ArchiveRecord } from './records.js';

/** A segment ends with the page that reaches either. */
export const FULL = { messages: 20_000, bytes: 64 * MiB };

export interface Amount {
  messages: number;
  bytes: number;
}

export function isFull({ messages, bytes }: Amount): boolean {
  return messages >= FULL.messages || bytes >= FULL.bytes;
}

/** Rolls back a release that has missed some references, which another run or a drop has taken. */
class Overtaken extends Error {}

/** Moves an archive's backlog to its folder. A reference is released only once its segment is synced, read back and recorded. */
export class SegmentWriter {
  readonly written = { segments: 0, messages: 0, bytes: 0 };
  private readonly backlog: Backlog;
  private reader: BacklogReader;
  /** Where the last segment ended. */
  private place: Place | undefined;
  private isDrained = false;

  constructor(
    private readonly run: Run,
    private readonly record: ArchiveRecord,
    private readonly folder: ArchiveFolder,
    limits: Pick<Backlog, 'until' | 'pageBytes'>,
  ) {
    this.backlog = { db: run.db, holderId: record.holder_id, unreadable: new Set(), ...limits };
    this.reader = new BacklogReader(this.backlog, undefined);
  }

  /** Writes segments for as long as `isDue` says so. One is released while the next is written. */
  async writeWhile(isDue: () => boolean): Promise<void> {
    let releasing: Promise<void> | undefined;
    try {
      while (!this.isDrained && isDue()) {
        const now = await this.run.batch(readClock);
        if (now === undefined) break;
        const { segment, references } = await this.writeSegment(now);
        await releasing;
        if (!segment) continue;
        await recordThrough(this.run.db, this.record.id, this.folder, segment.number, segment);
        this.written.segments++;
        this.written.messages += segment.messages;
        this.written.bytes += segment.bytes;
        releasing = this.release(references);
        releasing.catch(() => undefined);
      }
    } finally {
      await this.reader.close();
      await releasing;
    }
    await this.refuseIfDamaged();
  }

  private async writeSegment(now: number): Promise<{ segment?: Segment | undefined; references: Waiting[] }> {
    const [start, references] = [this.place, [] as Waiting[]];
    try {
      return {
        segment: await this.folder.write(this.pages(references), {
          now,
          lastSegment: this.record.last_segment,
        }),
        references,
      };
    } catch (error) {
      if (!(error instanceof UnreadableMessage)) throw error;
      await this.reader.close();
      [this.place, this.isDrained] = [start, false];
      this.reader = new BacklogReader(this.backlog, start);
      return { references: [] };
    }
  }

  /** Of one segment. A run that is stopped seals what it has. */
  private async *pages(references: Waiting[]): AsyncIterable<NewMessage[]> {
    for (let bytes = 0; !isFull({ messages: references.length, bytes }) && !this.run.isOver();) {
      const page = await this.reader.next();
      this.isDrained = !page;
      if (!page) return;
      this.place = page.end;
      for (const { parts, properties } of page.messages) {
        bytes += properties.length + sumOf(parts, ({ size }) => size);
      }
      references.push(...page.references);
      yield page.messages;
    }
  }

  /** Neither a stop nor a pause cuts it short, since whatever is left is archived a second time. */
  private async release(waiting: Waiting[]): Promise<void> {
    const { db, batchSize } = this.run;
    const run = new Run(db, { batchSize });
    const { holderId } = this.backlog;
    while (waiting.length > 0) {
      // Chosen anew for each attempt, since a batch that the server refuses is tried again smaller.
      const next = () => waiting.slice(0, batchSize.rows).map((one) => referenceOf(holderId, one));
      // Nearly always nobody else has touched them, and they need not be locked and read again.
      function* releaseAll(tx: Transaction): Steps<number> {
        const batch = next();
        if (yield* releaseLeased(tx, holderId, 0, batch, 'archived')) return batch.length;
        throw new Overtaken();
      }
      function* releaseThoseLeft(tx: Transaction): Steps<number> {
        const ids = messageIds(next()).sort();
        yield* releaseReferences(tx, yield* lockFreeReferences(tx, holderId, ids), 'archived');
        return ids.length;
      }
      const atOnce = await run.batch(releaseAll).catch((error: unknown) => {
        if (error instanceof Overtaken) return undefined;
        throw error;
      });
      const taken = atOnce ?? (await run.batch(releaseThoseLeft));
      if (taken === undefined) {
        this.run.leftLocked('references that are archived');
        return;
      }
      // They would otherwise stay in memory beside those of the next segment.
      waiting.splice(0, taken);
    }
  }

  /** A message that has lost its reference too was archived by another run, or dropped, and then purged. */
  private async refuseIfDamaged(): Promise<void> {
    const { db, holderId, unreadable } = this.backlog;
    let damaged: Id[] = [];
    for (const ids of chunked([...unreadable], IDS_PER_LIST)) {
      const statement = sql`SELECT t.message_id FROM ${referencesOf(holderId, ids).rows}`;
      damaged = damaged.concat(
        messageIds(await db.read((tx) => tx.rows({ message_id: column.id }, statement))),
      );
    }
    const [first] = damaged;
    if (first === undefined) return;
    throw new SpoolgcError(
      'MESSAGE_DAMAGED',
      `${counted(damaged.length, 'message is', 'messages are')} damaged in the store and cannot be archived, such as ${formatId(first)}. The others are archived.`,
      'Run `spoolgc check`. To give such messages up, drop them from the archive with `spoolgc drop`.',
    );
  }
}
