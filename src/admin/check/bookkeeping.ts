import { ID_BYTES, type Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { FOR_UPDATE, onConflictUpdate, onPrimaryKey } from '../../db/dialect.js';
import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { LEDGER } from '../../store/ledger/ledger.js';
import { appendToLog, nominate } from '../../store/ledger/logs.js';
import {
  afterKey,
  keyOf,
  PACKED_ROW,
  packedByKeys,
  packedColumns,
  unpack,
  type PackedKey,
  type PackedRow,
} from '../../store/ledger/packed.js';
import type { Damage } from './findings.js';

const ROWS_PER_STEP = 100;
/** No message gets this many holders at once. */
const LARGEST_DELTA = 1_000_000;

export function* examinePointer(tx: Transaction): Steps<Damage[]> {
  const rows = yield* tx.rows(
    { singleton: column.int, log_no: column.int },
    sql`SELECT singleton, log_no FROM spoolgc_active_refcount_log`,
  );
  if (
    rows.length === 1 &&
    rows.every(({ singleton, log_no }) => singleton === 1 && (log_no === 1 || log_no === 2))
  )
    return [];
  function* mend(own: Transaction): Steps<void> {
    yield* own.defer(sql`DELETE FROM spoolgc_active_refcount_log WHERE singleton <> 1`);
    yield* own.insert(
      'spoolgc_active_refcount_log (singleton, log_no)',
      [[1, 1]],
      onConflictUpdate('spoolgc_active_refcount_log', sql`log_no = 1`),
    );
  }
  return [{ kind: 'log-pointer', count: 1, mend }];
}

function hasSoundDelta(table: string, { delta }: PackedRow): boolean {
  return table === LEDGER.zeroSum || (delta !== 0 && Math.abs(delta) <= LARGEST_DELTA);
}

function isSound(table: string, row: PackedRow): boolean {
  const ids = unpack(row.ids);
  const inOrder = [row.lowest_id, ...ids, row.highest_id].every(
    (id, index, all) => id >= (all[index - 1] ?? id),
  );
  return (
    row.id_count > 0 && row.ids.length === row.id_count * ID_BYTES && inOrder && hasSoundDelta(table, row)
  );
}

/** Keeps the ids that can be read. If that leaves a count wrong, the check of the counts mends it. */
function* rewrite(tx: Transaction, table: string, keys: PackedKey[]): Steps<void> {
  const rows = yield* tx.rows(
    PACKED_ROW,
    sql`SELECT ${packedColumns(table)} FROM ${packedByKeys(table, keys).rows} ${FOR_UPDATE}`,
  );
  yield* tx.defer(packedByKeys(table, rows).remove);
  for (const row of rows.filter((one) => hasSoundDelta(table, one))) {
    const ids: Id[] = [...new Set(unpack(row.ids))];
    yield* table === LEDGER.zeroSum ? nominate(tx, ids) : appendToLog(tx, 1, row.delta, ids);
  }
}

export function* examinePackedRows(
  tx: Transaction,
  table: string,
  after: PackedKey | undefined,
): Steps<{ damage: Damage[]; next: PackedKey | undefined }> {
  const rows = yield* tx.rows(
    PACKED_ROW,
    sql`SELECT ${packedColumns(table)} FROM ${onPrimaryKey(table, 't')} WHERE ${afterKey(after)}
        ORDER BY lowest_id, nonce LIMIT ${ROWS_PER_STEP}`,
  );
  const damaged = rows.filter((row) => !isSound(table, row)).map(keyOf);
  return {
    damage: [{ kind: 'log-row', count: damaged.length, mend: (own) => rewrite(own, table, damaged) }],
    next: rows[ROWS_PER_STEP - 1],
  };
}
