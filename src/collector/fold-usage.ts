import { idBytes, type Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE_SKIP_LOCKED, onConflictUpdate, proposed } from '../db/dialect.js';
import { byIds, byKeys } from '../db/key-list.js';
import { list, raw, sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import { usageChanges, UsageSums } from '../store/usage.js';
import type { Run } from './run.js';
import { sweep } from './sweep.js';

const PAGE = 4_000;

const ADD_FIGURES = list(
  ['messages', 'bytes', 'expired'].map((name) => sql`${raw(name)} = ${raw(name)} + ${proposed(name)}`),
);

function* foldBatch(tx: Transaction, keys: Id[], limit: number) {
  const logRows = (ids: Id[]) => byIds('spoolgc_usage_log', 'id', ids);
  const totalRows = (holderIds: number[]) =>
    byKeys(
      'spoolgc_usage_totals',
      { holder_id: 'int' },
      holderIds.map((id) => [id]),
    );

  const rows = yield* tx.rows(
    { id: column.id, changes: usageChanges },
    sql`SELECT t.id, t.changes FROM ${logRows(keys.slice(0, limit)).rows} ${FOR_UPDATE_SKIP_LOCKED}`,
  );
  const sums = new UsageSums();
  for (const { changes } of rows) sums.addAll(changes);
  const changes = sums.toChanges().filter(([, ...figures]) => figures.some((figure) => figure !== 0));
  yield* tx.insert(
    'spoolgc_usage_totals (holder_id, messages, bytes, expired)',
    changes,
    onConflictUpdate(ADD_FIGURES),
  );
  yield* tx.write(logRows(rows.map(({ id }) => id)).remove);

  const emptied = yield* tx.rows(
    { holder_id: column.int },
    sql`SELECT t.holder_id FROM ${totalRows(changes.map(([holderId]) => holderId)).rows}
        WHERE t.messages = 0 AND t.bytes = 0 AND t.expired = 0`,
  );
  if (emptied.length > 0) yield* tx.write(totalRows(emptied.map((row) => row.holder_id)).remove);
  return { locked: [], remaining: keys.slice(limit) };
}

export function foldUsage(run: Run): Promise<void> {
  return sweep(run, {
    pageSize: PAGE,
    *page(tx, after: Id | undefined) {
      const rows = yield* tx.rows(
        { id: column.id },
        sql`SELECT id FROM spoolgc_usage_log WHERE id > ${idBytes(after ?? '')} ORDER BY id LIMIT ${PAGE}`,
      );
      return rows.map(({ id }) => id);
    },
    work: (tx, keys) => foldBatch(tx, keys, run.pace.rows),
  });
}
