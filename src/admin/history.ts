import type { Run } from '../batch/run.js';
import { DAY, isoTime, SECOND } from '../core/time.js';
import * as column from '../db/columns.js';
import { onConflictKeep } from '../db/dialect.js';
import { byKeys, KEYS_PER_LIST } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import { EVER_PURGED, readUsage, WHOLE_STORE } from '../store/usage.js';

const POINT_EVERY = 10 * SECOND;
const KEPT_FOR = DAY;
const MOST_POINTS_READ = 240;

export interface HistoryPoint {
  time: string;
  storedMessages: number;
  storedBytes: number;
  /** Since the store was made, by any daemon or manual purge. */
  purgedMessages: number;
  purgedBytes: number;
}

export async function recordHistory(run: Run): Promise<void> {
  const { usage } = await run.db.snapshot((tx) => readUsage(tx, [WHOLE_STORE, EVER_PURGED]));
  const [stored, purged] = [usage.of(WHOLE_STORE), usage.of(EVER_PURGED)];
  await run.batch(function* (tx) {
    const now = yield* readClock(tx);
    yield* tx.insert(
      'spoolgc_history (taken_at, stored_messages, stored_bytes, purged_messages, purged_bytes)',
      [[now - (now % POINT_EVERY), stored.messages, stored.bytes, purged.messages, purged.bytes]],
      onConflictKeep('spoolgc_history', 'taken_at'),
    );
    const old = yield* tx.rows(
      { taken_at: column.int },
      sql`SELECT taken_at FROM spoolgc_history WHERE taken_at < ${now - KEPT_FOR} LIMIT ${KEYS_PER_LIST}`,
    );
    if (old.length > 0)
      yield* tx.defer(
        byKeys(
          'spoolgc_history',
          { taken_at: 'int' },
          old.map((row) => [row.taken_at]),
        ).remove,
      );
  });
}

/** Up to a day of points, oldest first, thinned out evenly. `step` is the milliseconds between two that follow on. */
export function* readHistory(tx: Transaction): Steps<{ step: number; points: HistoryPoint[] }> {
  const { span } = yield* tx.onlyRow(
    { span: column.int },
    sql`SELECT MAX(taken_at) - MIN(taken_at) AS span FROM spoolgc_history`,
  );
  const step = Math.max(1, Math.ceil(span / MOST_POINTS_READ / POINT_EVERY)) * POINT_EVERY;
  const rows = yield* tx.rows(
    {
      taken_at: column.int,
      stored_messages: column.int,
      stored_bytes: column.int,
      purged_messages: column.int,
      purged_bytes: column.int,
    },
    sql`SELECT taken_at, stored_messages, stored_bytes, purged_messages, purged_bytes
        FROM spoolgc_history
        WHERE taken_at IN (SELECT MAX(taken_at) FROM spoolgc_history GROUP BY taken_at - taken_at % ${step})
        ORDER BY taken_at`,
  );
  const points = rows.map((row) => ({
    time: isoTime(row.taken_at),
    storedMessages: row.stored_messages,
    storedBytes: row.stored_bytes,
    purgedMessages: row.purged_messages,
    purgedBytes: row.purged_bytes,
  }));
  return { step, points };
}
