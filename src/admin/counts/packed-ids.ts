import { HIGHEST_ID, ID_BYTES, idBytes, type Id } from '../../core/ids.js';
import { firstIndexWhere } from '../../core/search.js';
import { onPrimaryKey } from '../../db/dialect.js';
import { sql } from '../../db/sql.js';
import { breathe, type Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import {
  afterKey,
  keyOf,
  PACKED_ROW,
  packedColumns,
  unpack,
  type PackedKey,
} from '../../store/ledger/packed.js';

/** At most 8 MB of ids. The first reads are shorter, since a page of a listing seldom needs more. */
const ROWS_PER_READ = { first: 8, most: 500 };

/** Where the ids above `id` begin. */
function offsetAbove(packed: Buffer, id: Id): number {
  const idAt = (index: number) => packed.toString('hex', index * ID_BYTES, (index + 1) * ID_BYTES);
  return ID_BYTES * firstIndexWhere(Math.floor(packed.length / ID_BYTES), (index) => idAt(index) > id);
}

/** The ids of a packed row that are above `after`, up to and with `last`. It unpacks no others. */
export function unpackBetween(packed: Buffer, after: Id, last: Id): Id[] {
  return unpack(packed.subarray(offsetAbove(packed, after), offsetAbove(packed, last)));
}

/** Shows `visit` the ids of each row that are above `after`, up to and with `last()`, which may fall meanwhile. */
export function* visitPacked(
  tx: Transaction,
  table: string,
  { after, last }: { after: Id; last: () => Id },
  visit: (ids: Id[], delta: number) => void,
): Steps<void> {
  let key: PackedKey | undefined;
  for (let limit = ROWS_PER_READ.first; ; limit = Math.min(ROWS_PER_READ.most, 4 * limit)) {
    const rows = yield* tx.rows(
      PACKED_ROW,
      sql`SELECT ${packedColumns(table)} FROM ${onPrimaryKey(table, 't')}
          WHERE ${afterKey(key)} AND lowest_id <= ${idBytes(last())} AND highest_id > ${idBytes(after)}
          ORDER BY lowest_id, nonce LIMIT ${limit}`,
    );
    for (const { ids, delta } of rows) visit(unpackBetween(ids, after, last()), delta);
    const end = rows[limit - 1];
    if (!end) return;
    key = keyOf(end);
    yield* breathe();
  }
}

/** The lowest `count` ids above `after` that any of the tables lists. Rows overlap, so they are merged. */
export function* lowestPackedIds(
  tx: Transaction,
  tables: readonly string[],
  after: Id,
  count: number,
): Steps<Id[]> {
  let lowest = new Set<Id>();
  let last = HIGHEST_ID;
  let trimAt = count;
  const trim = () => {
    const ids = [...lowest].sort().slice(0, count);
    [lowest, last, trimAt] = [new Set(ids), ids[count - 1] ?? last, 2 * count];
    return ids;
  };
  for (const table of tables) {
    yield* visitPacked(tx, table, { after, last: () => last }, (ids) => {
      for (const id of ids) lowest.add(id);
      if (lowest.size >= trimAt) trim();
    });
  }
  return trim();
}
