import { type Id, idBytes } from '../core/ids.js';
import * as column from '../db/columns.js';
import { joinByKey, onPrimaryKey } from '../db/dialect.js';
import { byKeys, type KeyList } from '../db/key-list.js';
import { type IdRange, removeByIds, removeByRange } from '../db/remove-by-ids.js';
import { NOTHING, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import { Transaction } from '../db/transaction.js';
import type { Origin } from './spool.js';

// A message's bytes: its parts, in fragments. Only `check` and `copy` go past this module.

const TABLE = 'spoolgc_parts';

export interface Fragment {
  readonly messageId: Id;
  readonly partNo: number;
  readonly fragmentNo: number;
  readonly data: Uint8Array;
}

export function insertFragments(tx: Transaction, fragments: readonly Fragment[]): Steps<void> {
  return tx.insert(
    `${TABLE} (message_id, part_no, fragment_no, data)`,
    fragments.map(({ messageId, partNo, fragmentNo, data }) => [
      idBytes(messageId),
      partNo,
      fragmentNo,
      data,
    ]),
  );
}

/** Up to `limit` fragments of a part, from `first` on. */
export function readFragments(tx: Transaction, id: Id, partNo: number, first = 0, limit = 2 ** 30) {
  return tx.rows(
    { fragment_no: column.int, data: column.bytes },
    sql`SELECT fragment_no, data FROM ${onPrimaryKey(TABLE)}
        WHERE message_id = ${idBytes(id)} AND part_no = ${partNo} AND fragment_no >= ${first}
        ORDER BY fragment_no LIMIT ${limit}`,
  );
}

/** Joins to the message `t` the first fragment of its body, as `p`, where `condition` holds. */
export function joinFirstFragment(condition: Sql): Sql {
  const key = sql`p.message_id = t.id AND p.part_no = 0 AND p.fragment_no = 0`;
  return joinByKey('left', TABLE, 'p', sql`${key} AND ${condition}`);
}

/** The bytes that are written so far. It reads them all. */
export function* measureParts(tx: Transaction, id: Id): Steps<number> {
  const statement = sql`SELECT SUM(LENGTH(data)) AS size FROM ${onPrimaryKey(TABLE)} WHERE message_id = ${idBytes(id)}`;
  return (yield* tx.onlyRow({ size: column.int }, statement)).size;
}

type FragmentKey = Omit<Fragment, 'data'>;

/** The first of a message's fragments, or of one of its parts. */
export function* readFragmentKeys(
  tx: Transaction,
  messageId: Id,
  limit: number,
  partNo?: number,
): Steps<FragmentKey[]> {
  const rows = yield* tx.rows(
    { part_no: column.int, fragment_no: column.int },
    sql`SELECT part_no, fragment_no FROM ${onPrimaryKey(TABLE)} WHERE message_id = ${idBytes(messageId)}
        ${partNo === undefined ? NOTHING : sql`AND part_no = ${partNo}`} ORDER BY part_no, fragment_no LIMIT ${limit}`,
  );
  return rows.map(({ part_no, fragment_no }) => ({ messageId, partNo: part_no, fragmentNo: fragment_no }));
}

export function fragmentsByKeys(keys: readonly FragmentKey[]): KeyList {
  return byKeys(
    TABLE,
    { message_id: 'id', part_no: 'int', fragment_no: 'int' },
    keys.map(({ messageId, partNo, fragmentNo }) => [messageId, partNo, fragmentNo]),
  );
}

export function deleteParts(tx: Transaction, ids: readonly Id[]): Steps<void> {
  return removeByIds(tx, TABLE, 'message_id', ids);
}

export function deleteSingleParts(tx: Transaction, parts: readonly Origin[]): Steps<void> {
  return tx.defer(byKeys(TABLE, { message_id: 'id', part_no: 'int' }, parts).remove);
}

export function deletePartsInRange(tx: Transaction, range: IdRange): Steps<number> {
  return removeByRange(tx, TABLE, 'message_id', range);
}
