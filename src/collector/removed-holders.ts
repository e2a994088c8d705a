import type { Run } from '../batch/run.js';
import * as column from '../db/columns.js';
import { onIndex, onPrimaryKey } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { wholeBacklog } from '../store/backlog.js';
import { readClock } from '../store/clock.js';
import { KEEPS_MESSAGES, setAsideHolder, SETS_ASIDE } from '../store/holders.js';
import { readActiveLog } from '../store/ledger/logs.js';
import { HAS_WAKES } from '../store/ordering/heads.js';
import { wakesOf } from '../store/ordering/queues.js';
import { lockReferenceRows } from '../store/reference-locks.js';
import { addReferences, isReleased, messageIds, type Reference } from '../store/references.js';
import { touchMessages } from '../store/spool.js';
import { RELEASE_PAGE, releaseStretches } from './release.js';

// Finds the holders that were removed, and lets go of what they still keep. A publish that was in flight can give
// one a message at any time after its removal, so none can be forgotten.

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

function* deleteWakes(tx: Transaction, holderId: number): Steps<number> {
  const wakes = yield* tx.rows(
    { id: column.id },
    sql`SELECT id FROM spoolgc_order_wakes WHERE holder_id = ${holderId} LIMIT ${RELEASE_PAGE}`,
  );
  if (wakes.length === 0) return 0;
  return yield* tx.change(wakesOf(holderId, wakes).remove);
}

/** Keeps deliveries that reached a subscription after it was removed as empty. Their publishers think them stored. */
function* setAside(tx: Transaction, references: Reference[]): Steps<void> {
  const ids = messageIds(references.filter((reference) => !isReleased(reference)));
  if (ids.length === 0) return;
  const { id: holder_id } = yield* setAsideHolder(tx);
  const sizes = yield* touchMessages(tx, ids);
  for (const { message_id } of yield* lockReferenceRows(tx, holder_id, ids)) sizes.delete(message_id);
  const now = yield* readClock(tx);
  const hold = { holder_id, state: 'held', available_at: now, is_local: false } as const;
  const holds = [...sizes].map(([message_id, size]) => ({ ...hold, message_id, size }));
  yield* addReferences(tx, holds, { log: yield* readActiveLog(tx), now });
}

export async function releaseRemovedHolder(run: Run, holderId: number): Promise<number> {
  const setsAside = sql`SELECT 1 FROM spoolgc_holders WHERE id = ${holderId} AND settings = ${SETS_ASIDE}`;
  const { messages } = await releaseStretches(run, wholeBacklog(holderId), {
    ending: 'unsubscribed',
    rowsAre: 'deliveries of a removed subscription',
    ...((await run.db.read((tx) => tx.row({}, setsAside))) && { before: setAside }),
  });
  while ((await run.batch((tx) => deleteWakes(tx, holderId))) === RELEASE_PAGE);
  return messages;
}

/** Every pass does this. */
export async function releaseRemovedHolders(run: Run): Promise<number> {
  let released = 0;
  for (const holderId of await run.db.read(readRemovedHolders))
    released += await releaseRemovedHolder(run, holderId);
  return released;
}
