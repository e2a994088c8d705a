import { groupBy } from '../core/collections.js';
import { atOnce } from '../db/at-once.js';
import type { WriteOptions } from '../db/connection.js';
import type { Operation } from '../db/database.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readStretches, type Stretch, type Visited } from '../store/backlog.js';
import type { Context } from '../store/context.js';
import { lockReferences } from '../store/reference-locks.js';
import { messageIds, type Reference } from '../store/references.js';

const REFERENCES_PER_BATCH = 1_000;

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
  function* batch(tx: Transaction, stretches: readonly Stretch[], after: Visited | undefined) {
    const page = yield* tx.fresh((own) => readStretches(own, stretches, after, REFERENCES_PER_BATCH));
    const results: T[] = [];
    for (const [holderId, own] of groupBy(page, (reference) => reference.holder_id))
      results.push(yield* act(tx, yield* lockReferences(tx, holderId, messageIds(own)), holderId));
    return { results, last: page[REFERENCES_PER_BATCH - 1] };
  }

  function* walk(stretches: readonly Stretch[], callers?: Transaction): Steps<T[]> {
    const all: T[] = [];
    let after: Visited | undefined;
    do {
      const start = after;
      const { results, last } = callers
        ? yield* batch(callers, stretches, start)
        : yield* awaited(store.db.transaction((tx) => batch(tx, stretches, start)));
      all.push(...results);
      after = last;
    } while (after);
    return all;
  }

  if (options.connection) {
    function* whole(tx: Transaction): Steps<T[]> {
      return yield* walk(yield* choose(tx), tx);
    }
    return yield* awaited(store.write(options, whole, { needsRouting: true }));
  }
  yield* awaited(store.bookkeeping.catchUp());
  return yield* walk(yield* awaited(store.db.read(choose)));
});
