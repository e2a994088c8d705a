import { atOnce } from '../db/at-once.js';
import type { WriteOptions } from '../db/connection.js';
import type { Operation } from '../db/database.js';
import type { Transaction } from '../db/transaction.js';
import { awaited, type Work } from '../db/work.js';
import { readBacklog, type Stretch } from '../store/backlog.js';
import type { Context } from '../store/context.js';
import { lockReferences } from '../store/reference-locks.js';
import { messageIds, type Reference } from '../store/references.js';

const REFERENCES_PER_BATCH = 1_000;

interface Position {
  readonly stretch: number;
  readonly after?: Reference;
}

/**
 * Shows `act` the references of the chosen stretches a batch at a time, locked, and returns what it said of each.
 * Each batch is a transaction of its own, unless the caller brings one for all of them.
 */
export const inBatches = atOnce(function* <T>(
  store: Context,
  options: WriteOptions,
  choose: Operation<readonly Stretch[]>,
  act: (tx: Transaction, references: Reference[], holderId: number) => Work<T>,
): Work<T[]> {
  const chosen = options.connection ? store.write(options, choose) : store.db.read(choose);
  const stretches = yield* awaited(chosen);

  function* batches(tx: Transaction, start: Position, most: number): Work<{ results: T[]; next: Position }> {
    const results: T[] = [];
    let next = start;
    for (
      let stretch = stretches[next.stretch];
      stretch && results.length < most;
      stretch = stretches[next.stretch]
    ) {
      const page = yield* readBacklog(tx, { ...stretch, after: next.after, limit: REFERENCES_PER_BATCH });
      results.push(
        yield* act(tx, yield* lockReferences(tx, stretch.holderId, messageIds(page)), stretch.holderId),
      );
      const after = page[REFERENCES_PER_BATCH - 1];
      next = after ? { stretch: next.stretch, after } : { stretch: next.stretch + 1 };
    }
    return { results, next };
  }

  const all: T[] = [];
  for (let position: Position = { stretch: 0 }; position.stretch < stretches.length;) {
    const start = position;
    const { results, next } = yield* awaited(
      store.write(options, (tx) => batches(tx, start, options.connection ? Infinity : 1)),
    );
    all.push(...results);
    position = next;
  }
  return all;
});
