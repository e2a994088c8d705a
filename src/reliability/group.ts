import { chunked, groupBy } from '../core/collections.js';
import type { Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import type { Draft } from '../publish/draft.js';
import { writeMessages, type PublishResult } from '../publish/write.js';
import { spoolOf } from '../store/spool.js';
import { writeSpills, type Spill } from './spill.js';

/** What one call, or one delivery that leaves memory, has to write. With neither, it only marks a place. */
export interface Write {
  readonly topic: string;
  readonly drafts: readonly Draft[];
  readonly spill?: Spill;
  readonly bytes: number;
  /** About how many it adds. */
  readonly references: number;
  /** Whether it is tried until it succeeds. Otherwise its caller hears of the first failure. */
  readonly isPatient: boolean;
  /** After a commit that went unanswered. */
  mayBeWritten?: boolean;
  resolve(results: PublishResult[]): void;
  reject(error: unknown): void;
}

function* storedAmong(tx: Transaction, ids: readonly Id[]): Work<Set<Id>> {
  const stored = new Set<Id>();
  for (const batch of chunked(ids, IDS_PER_LIST)) {
    for (const { id } of yield* tx.rows({ id: column.id }, sql`SELECT t.id FROM ${spoolOf(batch).rows}`))
      stored.add(id);
  }
  return stored;
}

/** The transaction of a group commit. Each write gets the results of its own messages. */
export function* writeGroup(tx: Transaction, writes: readonly Write[]): Work<Map<Write, PublishResult[]>> {
  const doubtful = writes.flatMap(({ mayBeWritten, drafts }) =>
    mayBeWritten ? drafts.map(({ id }) => id) : [],
  );
  const stored = yield* storedAmong(tx, doubtful);
  const unwritten = writes.filter(
    ({ drafts }) => drafts.length > 0 && !drafts.some(({ id }) => stored.has(id)),
  );

  const results = new Map<Write, PublishResult[]>();
  for (const [topic, ofTopic] of groupBy(unwritten, (write) => write.topic)) {
    const all = yield* writeMessages(
      tx,
      topic,
      ofTopic.flatMap(({ drafts }) => drafts),
    );
    let next = 0;
    for (const write of ofTopic) results.set(write, all.slice(next, (next += write.drafts.length)));
  }
  yield* writeSpills(
    tx,
    writes.flatMap(({ spill }) => spill ?? []),
  );
  return results;
}
