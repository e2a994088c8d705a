import { ID_BYTES, idBytes, newNonce, type Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { onPrimaryKey, sortsAfter } from '../../db/dialect.js';
import { byKeys, type KeyList } from '../../db/key-list.js';
import { raw, sql, type Sql, type Value } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { LEDGER } from './ledger.js';

// The two logs and zero_sum keep a sorted batch of message ids in each row.

export const PACKED_TABLES = [LEDGER.logs[1], LEDGER.logs[2], LEDGER.zeroSum];

export const IDS_PER_ROW = 1_000;

export const PACKED_COLUMNS = 'lowest_id, nonce, highest_id, id_count, ids';
export const PACKED_KEY = {
  lowest_id: column.id,
  nonce: column.int,
  highest_id: column.id,
  id_count: column.int,
};
export type PackedKey = column.Row<typeof PACKED_KEY>;

export const PACKED_ROW = { ...PACKED_KEY, ids: column.bytes, delta: column.int };
export type PackedRow = column.Row<typeof PACKED_ROW>;

/** For a table called `t`. A nomination reads as a change of 0. */
export function packedColumns(table: string): Sql {
  return raw(
    `t.lowest_id, t.nonce, t.highest_id, t.id_count, t.ids, ${table === LEDGER.zeroSum ? '0' : 't.delta'} AS delta`,
  );
}

export function pack(sortedIds: readonly Id[]): Buffer {
  return Buffer.from(sortedIds.join(''), 'hex');
}

export function unpack(packed: Buffer): Id[] {
  const ids: Id[] = [];
  for (let end = ID_BYTES; end <= packed.length; end += ID_BYTES)
    ids.push(packed.toString('hex', end - ID_BYTES, end));
  return ids;
}

/** Values for `PACKED_COLUMNS`, in as many rows as it takes. */
export function packedRows(ids: readonly Id[]): Value[][] {
  return rowsOfPacked(pack(ids.toSorted()));
}

/** The same for ids that are sorted and packed already. */
export function rowsOfPacked(packed: Buffer): Value[][] {
  const rows: Value[][] = [];
  for (let start = 0; start < packed.length; start += IDS_PER_ROW * ID_BYTES) {
    const ids = packed.subarray(start, start + IDS_PER_ROW * ID_BYTES);
    rows.push([ids.subarray(0, ID_BYTES), newNonce(), ids.subarray(-ID_BYTES), ids.length / ID_BYTES, ids]);
  }
  return rows;
}

/** The key alone, which does not keep the row's ids in memory. */
export function keyOf({ lowest_id, nonce, highest_id, id_count }: PackedKey): PackedKey {
  return { lowest_id, nonce, highest_id, id_count };
}

export function keyText(key: PackedKey): string {
  return `${key.lowest_id}/${key.nonce}`;
}

export function packedByKeys(table: string, keys: readonly PackedKey[]): KeyList {
  return byKeys(
    table,
    { lowest_id: 'id', nonce: 'int' },
    keys.map((key) => [key.lowest_id, key.nonce]),
  );
}

export function afterKey(key: PackedKey | undefined): Sql {
  return key ? sortsAfter({ lowest_id: idBytes(key.lowest_id), nonce: key.nonce }) : sql`1 = 1`;
}

/** The next keys after `after`, up to the rows whose lowest id is `end`. Takes no lock. */
export function readPackedKeys(
  tx: Transaction,
  table: string,
  range: { after: PackedKey | undefined; end: Id; limit: number },
): Steps<PackedKey[]> {
  return tx.rows(
    PACKED_KEY,
    sql`SELECT lowest_id, nonce, highest_id, id_count FROM ${onPrimaryKey(table)}
        WHERE ${afterKey(range.after)} AND lowest_id <= ${idBytes(range.end)}
        ORDER BY lowest_id, nonce LIMIT ${range.limit}`,
  );
}

/** Where a walk over the table can end, so that it does not chase writers. Undefined if it is empty. */
export function* readPackedEnd(tx: Transaction, table: string): Steps<Id | undefined> {
  const last = yield* tx.row(
    { lowest_id: column.id },
    sql`SELECT lowest_id FROM ${onPrimaryKey(table)} ORDER BY lowest_id DESC LIMIT 1`,
  );
  return last?.lowest_id;
}

/** Those of the keys whose rows exist, locked or not. */
export function existingPackedKeys(tx: Transaction, table: string, keys: readonly PackedKey[]) {
  return tx.rows(
    PACKED_KEY,
    sql`SELECT t.lowest_id, t.nonce, t.highest_id, t.id_count FROM ${packedByKeys(table, keys).rows}`,
  );
}
