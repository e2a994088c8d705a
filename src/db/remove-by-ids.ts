import { hasCode } from '../core/errors.js';
import type { Id } from '../core/ids.js';
import { deleteByRange } from './dialect.js';
import { byIds, isAmong } from './key-list.js';
import { sql, type Sql } from './sql.js';
import type { Transaction } from './transaction.js';
import type { Work } from './work.js';

/** Below this many ids, a further round trip would cost more than the plain list saves. */
const FEWEST_FOR_PLAIN_LIST = 200;

/**
 * Deletes the rows whose primary key starts with one of the ids, and returns how many. `condition` must suit no
 * index. MariaDB takes a third less time for a plain list than for a join.
 */
export function* removeByIds(
  tx: Transaction,
  table: string,
  column: string,
  ids: readonly Id[],
  condition: Sql = sql`1 = 1`,
): Work<number> {
  if (tx.db.isMariaDb && ids.length >= FEWEST_FOR_PLAIN_LIST) {
    try {
      return yield* tx.change(sql`${deleteByRange(table)} WHERE ${isAmong(column, ids)} AND ${condition}`);
    } catch (error) {
      // The list is too long for this server's optimizer, and it refused to scan.
      if (!hasCode(error, 'INVALID_CONNECTION')) throw error;
    }
  }
  return yield* tx.change(byIds(table, column, ids).removeIf(condition));
}
