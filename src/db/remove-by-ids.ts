import { hasCode } from '../core/errors.js';
import type { Id } from '../core/ids.js';
import { deleteByRange } from './dialect.js';
import { byIds, isAmong } from './key-list.js';
import { sql, type Sql } from './sql.js';
import type { Transaction } from './transaction.js';
import type { Work } from './work.js';

/** Below this many ids, a further round trip would cost more than the plain list saves. */
const FEWEST_FOR_PLAIN_LIST = 200;

/** Undefined if it is left to the join. */
function* removeByPlainList(
  tx: Transaction,
  table: string,
  column: string,
  ids: readonly Id[],
  condition: Sql = sql`1 = 1`,
): Work<number | undefined> {
  if (!tx.db.prefersPlainLists || ids.length < FEWEST_FOR_PLAIN_LIST) return undefined;
  try {
    return yield* tx.change(sql`${deleteByRange(table)} WHERE ${isAmong(column, ids)} AND ${condition}`);
  } catch (error) {
    // The list is too long for this server's optimizer, and it refused to scan.
    if (hasCode(error, 'INVALID_CONNECTION')) return undefined;
    throw error;
  }
}

/** Deletes the rows whose primary key starts with one of the ids. */
export function* removeByIds(tx: Transaction, table: string, column: string, ids: readonly Id[]): Work<void> {
  if ((yield* removeByPlainList(tx, table, column, ids)) === undefined)
    yield* tx.write(byIds(table, column, ids).remove);
}

/** The same for those that meet `condition`, which must suit no index. Returns how many. */
export function* removeByIdsIf(
  tx: Transaction,
  table: string,
  column: string,
  ids: readonly Id[],
  condition: Sql,
): Work<number> {
  return (
    (yield* removeByPlainList(tx, table, column, ids, condition)) ??
    (yield* tx.change(byIds(table, column, ids).removeIf(condition)))
  );
}
