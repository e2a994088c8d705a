import { atOnce } from '../db/at-once.js';
import type { WriteOptions } from '../db/connection.js';
import type { Operation } from '../db/database.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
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
  act: (tx: Transaction, references: Reference[], holderId: number) => Steps<T>,
): Steps<T[]> {
  function* batches(
    tx: Transaction,
    stretches: readonly Stretch[],
    start: Position,
    most: number,
  ): Steps<{ results: T[]; next: Position }> {
    const results: T[] = [];
    let next = start;
    for (
      let stretch = stretches[next.stretch];
      stretch && results.length < most;
      stretch = stretches[next.stretch]
    ) {
      const range = { ...stretch, after: next.after, limit: REFERENCES_PER_BATCH };
      const page = yield* tx.fresh((own) => readBacklog(own, range));
      results.push(
        yield* act(tx, yield* lockReferences(tx, stretch.holderId, messageIds(page)), stretch.holderId),
      );
      const after = page[REFERENCES_PER_BATCH - 1];
      next = after ? { stretch: next.stretch, after } : { stretch: next.stretch + 1 };
    }
    return { results, next };
  }

  if (options.connection) {
    function* whole(tx: Transaction): Steps<T[]> {
      return (yield* batches(tx, yield* choose(tx), { stretch: 0 }, Infinity)).results;
    }
    return yield* awaited(store.write(options, whole, { needsRouting: true }));
  }
  yield* awaited(store.bookkeeping.catchUp());
  const stretches = yield* awaited(store.db.read(choose));
  const all: T[] = [];
  for (let position: Position = { stretch: 0 }; position.stretch < stretches.length;) {
    const start = position;
    const { results, next } = yield* awaited(store.db.transaction((tx) => batches(tx, stretches, start, 1)));
    all.push(...results);
    position = next;
  }
  return all;
});
