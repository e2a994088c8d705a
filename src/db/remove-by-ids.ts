import { hasCode } from '../core/errors.js';
import { idBytes, type Id } from '../core/ids.js';
import { deleteByRange, isAmong } from './dialect.js';
import { byIds } from './key-list.js';
import { raw, sql, type Sql } from './sql.js';
import type { Steps } from './steps.js';
import type { Transaction } from './transaction.js';

/** Below this many ids, a further round trip would cost more than the plain list saves. */
const FEWEST_FOR_PLAIN_LIST = 200;

/** Undefined if it is left to the join. */
function* removeByPlainList(
  tx: Transaction,
  table: string,
  column: string,
  ids: readonly Id[],
  condition: Sql = sql`1 = 1`,
): Steps<number | undefined> {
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
export function* removeByIds(
  tx: Transaction,
  table: string,
  column: string,
  ids: readonly Id[],
): Steps<void> {
  if ((yield* removeByPlainList(tx, table, column, ids)) === undefined)
    yield* tx.defer(byIds(table, column, ids).remove);
}

/** The same for those that meet `condition`, which must suit no index. Returns how many. */
export function* removeByIdsIf(
  tx: Transaction,
  table: string,
  column: string,
  ids: readonly Id[],
  condition: Sql,
): Steps<number> {
  return (
    (yield* removeByPlainList(tx, table, column, ids, condition)) ??
    (yield* tx.change(byIds(table, column, ids).removeIf(condition)))
  );
}

export interface IdRange {
  readonly lowest: Id;
  readonly highest: Id;
}

/** The last id goes by itself: a range also locks the row that ends it, and that must be one of ours. */
export function* removeByRange(
  tx: Transaction,
  table: string,
  id: string,
  { lowest, highest }: IdRange,
): Steps<number> {
  const key = raw(id);
  const remove = (condition: Sql) => tx.change(sql`${deleteByRange(table)} WHERE ${condition}`);
  const before = yield* remove(sql`${key} >= ${idBytes(lowest)} AND ${key} < ${idBytes(highest)}`);
  return before + (yield* remove(sql`${key} = ${idBytes(highest)}`));
}
