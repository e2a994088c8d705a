import type { Run } from '../batch/run.js';
import { groupBy, sumOf } from '../core/collections.js';
import { ID_BYTES, idBytes, type Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE, onConflictUpdate, proposed } from '../db/dialect.js';
import { removeByIdsIf } from '../db/remove-by-ids.js';
import { raw, sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { LEDGER, type LogNumber } from '../store/ledger/ledger.js';
import {
  keyOf,
  pack,
  PACKED_COLUMNS,
  packedByKeys,
  rowsOfPacked,
  type PackedKey,
  type PackedRow,
} from '../store/ledger/packed.js';
import { readTotals, totalsOf } from '../store/ledger/totals.js';
import { fairShare, lockPackedRows, sweepPacked } from './sweep-packed.js';
import { Tally } from './tally.js';

/** Changes that cancel out cost no row of the totals, so a batch may read many more than it may write. */
const CHANGES_PER_ROW_WRITTEN = { least: 5, most: 20 };
const STRETCH_FOR_RELATED = 5;

export interface Folded {
  /** Changes of count that were read. */
  changes: number;
  /** Messages that went straight to zero_sum. */
  nominated: number;
}

/**
 * The first of the keys, with about `changes` changes. It ends where no later row can list one of their
 * messages, if that comes soon enough: changes that would cancel out then stay together.
 */
function takeRelated(keys: PackedKey[], changes: number): PackedKey[] {
  let highest = '';
  let taken = 0;
  const end = keys.findIndex(({ lowest_id, highest_id, id_count }) => {
    const isFull = taken + id_count > changes * (lowest_id > highest ? 1 : STRETCH_FOR_RELATED) && taken > 0;
    if (highest_id > highest) highest = highest_id;
    taken += id_count;
    return isFull;
  });
  return end < 0 ? keys : keys.slice(0, end);
}

/**
 * Sums the first of the rows, up to where `mostTotals` messages have a change left over, and says how many.
 * Rows that may list the same messages again are taken beyond that, so that a total is seldom written twice.
 */
function net(rows: readonly PackedRow[], mostTotals: number): { tally: Tally; used: number } {
  const tally = new Tally(sumOf(rows, ({ ids }) => Math.floor(ids.length / ID_BYTES)));
  let used = 0;
  let highest = '';
  for (const { ids, delta, highest_id } of rows) {
    if (tally.open >= mostTotals * (highest_id > highest ? 1 : 2)) break;
    if (highest_id > highest) highest = highest_id;
    tally.add(ids, delta);
    used++;
  }
  return { tally, used };
}

/** Deletes those of the totals that are `total`, which saves updating and promoting them, and returns their ids. */
function* takeTotals(tx: Transaction, ids: Id[], total: number): Steps<Id[]> {
  // Spelt so that the index on the totals is of no use.
  const isZeroed = sql`total - ${total} = 0`;
  if (tx.db.engine.dialect.prefersReturning) {
    const removal = sql`${totalsOf(ids).removeIf(isZeroed)} RETURNING ${raw(LEDGER.idColumn)} AS id`;
    return (yield* tx.rows({ id: column.id }, removal)).map(({ id }) => id);
  }
  // Messages that fall alike mostly all reach zero or all do not, and then nothing has to be read.
  yield* tx.defer(sql`SAVEPOINT spoolgc_fold`);
  const deleted = yield* removeByIdsIf(tx, LEDGER.totals, LEDGER.idColumn, ids, isZeroed);
  if (deleted === 0) return [];
  if (deleted === ids.length) return ids;

  yield* tx.defer(sql`ROLLBACK TO SAVEPOINT spoolgc_fold`);
  const totals = yield* readTotals(tx, ids, FOR_UPDATE);
  const zeroed = totals.flatMap((row) => (row.total === total ? row.id : []));
  yield* tx.defer(totalsOf(zeroed).remove);
  return zeroed;
}

/** Moves into the tally the totals that its changes bring to zero. */
function* takeZeroedTotals(tx: Transaction, tally: Tally): Steps<void> {
  for (const [sum, alike] of groupBy(tally.changed(), ([, change]) => change)) {
    if (sum > 0) continue;
    const ids = alike.map(([id]) => id);
    tally.add(pack(yield* takeTotals(tx, ids, -sum)), -sum);
  }
}

function* foldBatch(
  tx: Transaction,
  log: LogNumber,
  keys: PackedKey[],
  most: { changes: number; totals: number },
  promotes: boolean,
) {
  const table = LEDGER.logs[log];
  const taken = takeRelated(keys, most.changes);
  const { rows, locked } = yield* lockPackedRows(tx, table, taken, { delta: column.int });
  const { tally, used } = net(rows, most.totals);
  const totals = tally.open;

  if (promotes) yield* takeZeroedTotals(tx, tally);
  yield* tx.insert(
    `${LEDGER.totals} (${LEDGER.idColumn}, total, last_log)`,
    tally.changed().map(([id, sum]) => [idBytes(id), sum, log]),
    onConflictUpdate(
      LEDGER.totals,
      sql`total = ${raw(LEDGER.totals)}.total + ${proposed('total')}, last_log = ${log}`,
    ),
  );
  // Whether the cancelled ones have a total is not looked up: if they are in use, purge's guard drops them.
  const cancelled = tally.cancelled();
  yield* tx.insert(`${LEDGER.zeroSum} (${PACKED_COLUMNS})`, rowsOfPacked(cancelled));
  const folded = rows.slice(0, used);
  if (used > 0) yield* tx.defer(packedByKeys(table, folded).remove);
  return {
    locked,
    remaining: [...rows.slice(used).map(keyOf), ...keys.slice(taken.length)],
    changes: sumOf(folded, (row) => row.id_count),
    nominated: cancelled.length / ID_BYTES,
    totals,
  };
}

/**
 * Adds a log's changes to the totals, and deletes exactly the rows that it read. With `promotes`, a total
 * that reaches zero goes to zero_sum at once, rather than after the other log has been folded.
 */
export async function fold(run: Run, log: LogNumber, { promotes = false } = {}): Promise<Folded> {
  const folded: Folded = { changes: 0, nominated: 0 };
  const { least, most } = CHANGES_PER_ROW_WRITTEN;
  let changesPerRow = least;
  const limits = () => ({ changes: run.batchSize.rows * changesPerRow, totals: run.batchSize.rows });
  await sweepPacked(run, LEDGER.logs[log], {
    rowsAre: `rows of log ${log}, or their totals`,
    share: (keys) => takeRelated(keys, fairShare(run, keys, limits().changes)),
    work: (tx, keys) => foldBatch(tx, log, keys, limits(), promotes),
    committed({ changes, nominated, totals }) {
      changesPerRow = Math.max(least, Math.min(most, changes / (totals + 1)));
      folded.changes += changes;
      folded.nominated += nominated;
    },
  });
  return folded;
}
