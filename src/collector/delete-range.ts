import { hasCode, SpoolgcError } from '../core/errors.js';
import { idBytes } from '../core/ids.js';
import * as column from '../db/columns.js';
import { aggregateIds, FOR_UPDATE_NOWAIT, onPrimaryKey } from '../db/dialect.js';
import { type IdRange, removeByRange } from '../db/remove-by-ids.js';
import { NOTHING, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { deletePartsInRange } from '../store/parts.js';
import { recordPurged } from '../store/usage.js';

// The quick way to delete messages that lie side by side, under the same lock and guard as the careful one.

const SURVEY = {
  messages: column.int,
  bytes: column.int,
  weight: column.int,
  last: column.nullable(column.id),
};

function survey(tx: Transaction, { lowest, highest }: IdRange, limit: number, lock: Sql = NOTHING) {
  return tx.onlyRow(
    SURVEY,
    sql`SELECT COUNT(*) AS messages, SUM(size) AS bytes, SUM(size + row_size) AS weight, ${aggregateIds('MAX', 'id')} AS last
        FROM (SELECT id, size, row_size FROM ${onPrimaryKey('spoolgc_spool')}
              WHERE id >= ${idBytes(lowest)} AND id <= ${idBytes(highest)} ORDER BY id LIMIT ${limit} ${lock}) r`,
  );
}

/** A pin counts too, even where it has outlived its message. */
function* hasReference(tx: Transaction, { lowest, highest }: IdRange): Steps<boolean> {
  const statement = sql`SELECT 1 FROM ${onPrimaryKey('spoolgc_refs')}
    WHERE message_id >= ${idBytes(lowest)} AND message_id <= ${idBytes(highest)} LIMIT 1`;
  return (yield* tx.row({}, statement)) !== undefined;
}

function doubt(cause?: unknown): SpoolgcError {
  return new SpoolgcError('RETRY_TRANSACTION', 'A writer is at work inside a range.', 'Delete by keys.', {
    cause,
  });
}

/**
 * Deletes every message in the range, if there are at most `limits.rows` and none has a reference; otherwise
 * it changes nothing and returns undefined. If a writer gets in its way, it fails with RETRY_TRANSACTION.
 */
export function* deleteRange(
  tx: Transaction,
  range: IdRange,
  limits: { rows: number; bytes: number },
): Steps<{ messages: number; bytes: number } | undefined> {
  const seen = yield* survey(tx, range, limits.rows + 1);
  if (seen.last === undefined)
    return (yield* hasReference(tx, range)) ? undefined : { messages: 0, bytes: 0 };
  if (seen.messages > limits.rows || seen.weight > limits.bytes) return undefined;
  const exact = { lowest: range.lowest, highest: seen.last };
  try {
    // The limit ends the scan at our last row, before it reaches a neighbour that someone has locked.
    const mine = tx.db.engine.hasOneWriter
      ? seen
      : yield* survey(tx, exact, seen.messages, FOR_UPDATE_NOWAIT);
    if (mine.last !== seen.last) throw doubt();
    // The guard, in a new statement after the locks.
    if (yield* hasReference(tx, range)) return undefined;

    // A publish with an older id can commit into the range meanwhile. With the parts going first, any message
    // that they take along is there for the count of spool rows too.
    yield* deletePartsInRange(tx, exact);
    if ((yield* removeByRange(tx, 'spoolgc_spool', 'id', exact)) !== mine.messages) throw doubt();
    yield* recordPurged(tx, mine.messages, mine.bytes);
    return { messages: mine.messages, bytes: mine.bytes };
  } catch (error) {
    // The second is how MariaDB refuses a scan.
    throw hasCode(error, 'LOCK_TIMEOUT', 'INVALID_CONNECTION') ? doubt(error) : error;
  }
}
