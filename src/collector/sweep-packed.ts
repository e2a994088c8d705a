import type { Run } from '../batch/run.js';
import { sweep, type Step, type Sweep } from '../batch/sweep.js';
import { sumOf } from '../core/collections.js';
import * as column from '../db/columns.js';
import type { Columns, Row } from '../db/columns.js';
import { FOR_UPDATE_SKIP_LOCKED } from '../db/dialect.js';
import { KEYS_PER_LIST } from '../db/key-list.js';
import { raw, sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import {
  existingPackedKeys,
  keyText,
  PACKED_KEY,
  packedByKeys,
  readPackedEnd,
  readPackedKeys,
  type PackedKey,
} from '../store/ledger/packed.js';

/** Sweeps a log or zero_sum in the order of the ids, as far as it reaches now. */
export async function sweepPacked<Result extends Step<PackedKey>>(
  run: Run,
  table: string,
  steps: Omit<Sweep<PackedKey, Result>, 'page' | 'pageSize'>,
): Promise<void> {
  const end = await run.db.read((tx) => readPackedEnd(tx, table));
  if (end === undefined) return;
  await sweep(run, {
    ...steps,
    pageSize: KEYS_PER_LIST,
    page: (tx, after) => readPackedKeys(tx, table, { after, end, limit: KEYS_PER_LIST }),
  });
}

/** How many ids to give one batch: at most `most`, and towards the end fewer, so that the lanes end together. */
export function fairShare(run: Run, keys: readonly PackedKey[], most: number): number {
  const waiting = keys.length < KEYS_PER_LIST ? sumOf(keys, (key) => key.id_count) : Infinity;
  return Math.min(most, Math.max(most / 4, waiting / run.lanes));
}

const KEY_AND_IDS = { ...PACKED_KEY, ids: column.bytes };

/** Locks and reads the rows that are free, and names those that are not. The others are gone. */
export function* lockPackedRows<C extends Columns>(
  tx: Transaction,
  table: string,
  keys: readonly PackedKey[],
  moreColumns: C,
): Steps<{ rows: Row<typeof KEY_AND_IDS & C>[]; locked: PackedKey[] }> {
  const columns = { ...KEY_AND_IDS, ...moreColumns };
  const names = raw(
    Object.keys(columns)
      .map((name) => `t.${name}`)
      .join(', '),
  );
  const rows = yield* tx.rows(
    columns,
    sql`SELECT ${names} FROM ${packedByKeys(table, keys).rows} ${FOR_UPDATE_SKIP_LOCKED}`,
  );
  if (rows.length === keys.length) return { rows, locked: [] };
  const got = new Set((rows as PackedKey[]).map(keyText));
  return {
    rows,
    locked: yield* existingPackedKeys(
      tx,
      table,
      keys.filter((key) => !got.has(keyText(key))),
    ),
  };
}
