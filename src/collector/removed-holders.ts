import * as column from '../db/columns.js';
import { onIndex, onPrimaryKey } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { KEEPS_MESSAGES } from '../store/holders.js';
import { HAS_WAKES } from '../store/ordering/heads.js';

// A publish that was in flight can give a holder a message at any time after its removal, so none can be
// forgotten. But only those with rows matter, and they can be sought from either side.

const HOLDERS_PER_STEP = 100;

const ALL_REMOVED = sql`${onIndex('spoolgc_holders', 'spoolgc_holders_by_name', 'h')} WHERE h.live_name IS NULL`;

function* withRows(tx: Transaction, removed: Sql): Steps<number[]> {
  const rows = yield* tx.rows(
    { id: column.int },
    sql`SELECT h.id FROM ${removed} AND (${KEEPS_MESSAGES}
          OR ${HAS_WAKES})`,
  );
  return rows.map(({ id }) => id);
}

function* areMoreRemovedThan(tx: Transaction, count: number): Steps<boolean> {
  return (yield* tx.row({}, sql`SELECT 1 FROM ${ALL_REMOVED} LIMIT 1 OFFSET ${count}`)) !== undefined;
}

/** The lowest id from `start` on of any holder that has rows, or Infinity. */
function* nextWithRows(tx: Transaction, start: number): Steps<number> {
  const { keeping = Infinity, waking = Infinity } = yield* tx.onlyRow(
    { keeping: column.optionalInt, waking: column.optionalInt },
    sql`SELECT (SELECT holder_id FROM ${onIndex('spoolgc_refs', 'spoolgc_refs_by_holder')}
            WHERE holder_id >= ${start} ORDER BY holder_id LIMIT 1) AS keeping,
          (SELECT holder_id FROM ${onPrimaryKey('spoolgc_order_wakes')}
            WHERE holder_id >= ${start} ORDER BY holder_id LIMIT 1) AS waking`,
  );
  return Math.min(keeping, waking);
}

/**
 * The removed holders that still have rows. It steps from one holder with rows to the next, until that has cost
 * as much as a look at every removed one would.
 */
export function* readRemovedHolders(tx: Transaction): Steps<number[]> {
  let found: number[] = [];
  for (let step = 1, start = 0; ; step++) {
    const hasDoubled = Number.isInteger(Math.log2(step));
    if (hasDoubled && !(yield* areMoreRemovedThan(tx, step * HOLDERS_PER_STEP)))
      return yield* withRows(tx, ALL_REMOVED);
    const first = yield* nextWithRows(tx, start);
    if (first === Infinity) return found;
    start = first + HOLDERS_PER_STEP;
    // Spelt so that the index of the names is of no use.
    const removed = sql`spoolgc_holders h WHERE h.id >= ${first} AND h.id < ${start} AND COALESCE(h.live_name, '') = ''`;
    found = found.concat(yield* withRows(tx, removed));
  }
}
