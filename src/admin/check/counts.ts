import { chunked } from '../../core/collections.js';
import { idBytes, type Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { onPrimaryKey } from '../../db/dialect.js';
import { KEYS_PER_LIST } from '../../db/key-list.js';
import { sql, type Sql } from '../../db/sql.js';
import { breathe, type Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { LEDGER } from '../../store/ledger/ledger.js';
import {
  keyOf,
  PACKED_ROW,
  PACKED_TABLES,
  packedByKeys,
  packedColumns,
  type PackedKey,
  type PackedRow,
} from '../../store/ledger/packed.js';
import { unpackBetween } from '../counts/packed-ids.js';
import { within, type Span } from '../id-ranges.js';

const ROWS_PER_BREATH = 100;

/** The packed rows that began in an earlier span and reach beyond it. */
export type Overhang = ReadonlyMap<string, readonly PackedKey[]>;

export interface Counts {
  /** Total plus unfolded changes, for each message that has either. */
  readonly sums: Map<Id, number>;
  readonly nominated: Set<Id>;
  readonly overhang: Overhang;
}

function* readPackedRows(
  tx: Transaction,
  table: string,
  span: Span,
  overhang: Overhang | undefined,
): Steps<PackedRow[]> {
  const select = (from: Sql) => tx.rows(PACKED_ROW, sql`SELECT ${packedColumns(table)} FROM ${from}`);
  const where = (condition: Sql) => select(sql`${onPrimaryKey(table, 't')} WHERE ${condition}`);
  if (!overhang) {
    return yield* where(
      sql`${within({ ...span, after: undefined }, 'lowest_id')} AND highest_id > ${idBytes(span.after ?? '')}`,
    );
  }
  let rows = yield* where(within(span, 'lowest_id'));
  for (const keys of chunked(overhang.get(table) ?? [], KEYS_PER_LIST))
    rows = rows.concat(yield* select(packedByKeys(table, keys).rows));
  return rows;
}

/**
 * What the collector knows of a span of messages.
 *
 * Finding every packed row that reaches into the span means scanning all that begin below it. Given the
 * `overhang` of the span before, only those are read: that is quick, but misses any written since.
 */
export function* readCounts(tx: Transaction, span: Span, overhang?: Overhang): Steps<Counts> {
  const totals = yield* tx.rows(
    { message_id: column.id, total: column.int },
    sql`SELECT message_id, total FROM ${onPrimaryKey('spoolgc_refcount_totals')} WHERE ${within(span, 'message_id')}`,
  );
  const sums = new Map(totals.map(({ message_id, total }) => [message_id, total]));
  const nominated = new Set<Id>();
  const reaching = new Map<string, PackedKey[]>();
  const { after = '', last = 'g' } = span;
  for (const table of PACKED_TABLES) {
    const rows = yield* readPackedRows(tx, table, span, overhang);
    reaching.set(table, rows.filter((row) => row.highest_id > last).map(keyOf));
    for (const [index, { ids, delta }] of rows.entries()) {
      if (index % ROWS_PER_BREATH === ROWS_PER_BREATH - 1) yield* breathe();
      for (const id of unpackBetween(ids, after, last)) {
        if (table === LEDGER.zeroSum) nominated.add(id);
        else sums.set(id, (sums.get(id) ?? 0) + delta);
      }
    }
  }
  return { sums, nominated, overhang: reaching };
}
