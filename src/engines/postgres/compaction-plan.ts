import { sumOf } from '../../core/collections.js';
import { MiB } from '../../core/limits.js';
import type { CompactPlan, Contents } from '../../db/maintenance.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { LONGEST_PAUSE } from './compacting.js';
import { readBlocker } from './dead-rows.js';
import { readTableSizes, type Size, type TableSize } from './table-sizes.js';

/** The most that a table may hold to be rewritten, which locks it. This much is copied well within `LONGEST_PAUSE`. */
const LARGEST_REWRITTEN = 32 * MiB;

/** Before 14.4, REINDEX CONCURRENTLY could leave rows out of the index. */
const FIRST_SAFE_REINDEX = 140_004;

const isRewritten = (table: TableSize) => table.unusedBytes > 0 && table.neededBytes <= LARGEST_REWRITTEN;
const unusedIn = (sizes: readonly Size[]) => sumOf(sizes, (size) => size.unusedBytes);

/** Rewrites the tables that are nearly empty, and rebuilds only the indexes of the others. */
export function* planCompaction(
  tx: Transaction,
  contents: Contents,
  version: number,
): Steps<{ plan: CompactPlan; reusableBytes: number }> {
  const blocker = yield* readBlocker(tx);
  const tables = yield* readTableSizes(tx, contents, blocker !== undefined);
  // REINDEX CONCURRENTLY would wait for as long as an old transaction lasts.
  const mayReindex = !blocker && version >= FIRST_SAFE_REINDEX;
  const indexes = tables
    .flatMap((table) => (isRewritten(table) || !mayReindex ? [] : table.indexes))
    .filter(({ name, unusedBytes }) => unusedBytes > 0 && name.startsWith('spoolgc_'));
  // Smallest first: what each gives back is room for the next.
  const rebuilt = [...tables.filter(isRewritten), ...indexes].sort((a, b) => a.neededBytes - b.neededBytes);
  const unused = sumOf(tables, (table) => Math.max(table.unusedBytes, unusedIn(table.indexes)));
  const plan = {
    fileBytes: sumOf(tables, (table) => table.fileBytes),
    reclaimableBytes: unusedIn(rebuilt),
    // The copy is written to the WAL as well.
    roomNeeded: 2 * Math.max(0, ...rebuilt.map((size) => size.neededBytes)),
    tables: rebuilt.map(({ name }) => name),
    blocksWriters: false,
    longestPauseMs: tables.some(isRewritten) ? LONGEST_PAUSE : 0,
    keptBytes: unused - unusedIn(rebuilt),
    deadRowsKeptBy: blocker,
  };
  return { plan, reusableBytes: sumOf(tables, (table) => table.reusableBytes) };
}
