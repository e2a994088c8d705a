import { groupBy } from '../core/collections.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { storedAmong } from '../store/spool.js';
import type { Draft } from './draft.js';
import { writeSpills, type Spill } from './spill.js';
import { writeMessages, type PublishResult } from './write.js';

/** What one call, or one delivery that leaves memory, has to write. With neither, it only marks a place. */
export interface Write {
  readonly topic: string;
  readonly drafts: readonly Draft[];
  readonly spill?: Spill;
  readonly bytes: number;
  /** About how many it adds. */
  readonly references: number;
  /** A promised write is tried until it succeeds. Otherwise its caller hears of the first failure. */
  readonly isPromised: boolean;
  /** After a commit that went unanswered. */
  mayBeWritten?: boolean;
  resolve(results: PublishResult[]): void;
  reject(error: unknown): void;
}

/** The transaction of a group commit. Each write gets the results of its own messages. */
export function* writeGroup(
  tx: Transaction,
  writes: readonly Write[],
  mustYield: boolean,
): Steps<Map<Write, PublishResult[]>> {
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
      { mustYield },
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
