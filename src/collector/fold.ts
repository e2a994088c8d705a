import { sumOf, takeWithin } from '../core/collections.js';
import { idBytes, type Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { onConflictUpdate, proposed } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { logTable, nominate, type LogNumber } from '../store/logs.js';
import { packedByKeys, unpack, type PackedKey } from '../store/packed.js';
import type { Run } from './run.js';
import { lockPackedRows, sweepPacked } from './sweep-packed.js';

/** Changes that cancel out cost no row of the totals, so a batch may read many more than it may write. */
const CHANGES_PER_ROW_WRITTEN = 25;

export interface Folded {
  /** Changes of count that were read. */
  changes: number;
  /** Messages whose changes cancelled out, which went straight to zero_sum. */
  nominated: number;
}

function* foldBatch(tx: Transaction, log: LogNumber, keys: PackedKey[], mostTotals: number) {
  const table = logTable(log);
  const taken = takeWithin(keys, mostTotals * CHANGES_PER_ROW_WRITTEN, (key) => key.id_count);
  const { rows, locked } = yield* lockPackedRows(tx, table, taken, { delta: column.int });

  const sums = new Map<Id, number>();
  let open = 0;
  let used = 0;
  for (const { ids, delta } of rows) {
    if (open >= mostTotals) break;
    for (const id of unpack(ids)) {
      const before = sums.get(id) ?? 0;
      sums.set(id, before + delta);
      open += Number(before + delta !== 0) - Number(before !== 0);
    }
    used++;
  }

  const changed = [...sums].filter(([, sum]) => sum !== 0).sort(([a], [b]) => (a < b ? -1 : 1));
  yield* addToTotals(tx, log, changed);
  // Whether these have a total is not looked up: if they are still in use, purge's guard drops them.
  const cancelled = [...sums].filter(([, sum]) => sum === 0).map(([id]) => id);
  yield* nominate(tx, cancelled);
  const folded = rows.slice(0, used);
  if (used > 0) yield* tx.write(packedByKeys(table, folded).remove);
  return {
    locked,
    remaining: [...rows.slice(used), ...keys.slice(taken.length)],
    changes: sumOf(folded, (row) => row.id_count),
    nominated: cancelled.length,
  };
}

function addToTotals(tx: Transaction, log: LogNumber, sumsInKeyOrder: [Id, number][]): Work<void> {
  return tx.insert(
    'spoolgc_refcount_totals (message_id, total, last_log)',
    sumsInKeyOrder.map(([id, sum]) => [idBytes(id), sum, log]),
    onConflictUpdate(sql`total = total + ${proposed('total')}, last_log = ${log}`),
  );
}

/** Adds a log's changes to the totals, and deletes exactly the rows that it read. */
export async function fold(run: Run, log: LogNumber): Promise<Folded> {
  const folded: Folded = { changes: 0, nominated: 0 };
  await sweepPacked(run, logTable(log), {
    rowsAre: `rows of log ${log}, or their totals`,
    work: (tx, keys) => foldBatch(tx, log, keys, run.pace.rows),
    committed({ changes, nominated }) {
      folded.changes += changes;
      folded.nominated += nominated;
    },
  });
  return folded;
}
