import { hasCode } from '../../core/errors.js';
import { MiB } from '../../core/limits.js';
import * as column from '../../db/columns.js';
import { sql } from '../../db/sql.js';
import { quoteName, quoteText, verbatim } from './executor.js';
import type { ServerDatabase } from './server.js';

/** Each TRUNCATE leaves dead rows in the catalogue, and makes every session plan its statements on the log anew. */
const SMALLEST_TRUNCATED = MiB;

/**
 * One statement, which travels with its COMMIT, so that a process that freezes keeps no lock.
 *
 * A snapshot from before the TRUNCATE would see the log empty. The store's own lock both logs first. pg_dump takes
 * its locks only after its snapshot, so the log is left alone while one is connected.
 */
function truncateIfEmpty(log: string) {
  return verbatim(
    `DO ${quoteText(`BEGIN
      LOCK TABLE ${log} IN ACCESS EXCLUSIVE MODE NOWAIT;
      IF NOT EXISTS (SELECT FROM ${log}) AND NOT EXISTS (
        SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg_dump'
      ) THEN TRUNCATE ${log}; END IF;
    EXCEPTION WHEN lock_not_available THEN NULL;
    END`)}`,
  );
}

/** Truncates each refcount log that is empty and has grown. Unlike vacuum, that works beside a long transaction. */
export async function truncateEmptyLogs(db: ServerDatabase): Promise<void> {
  try {
    const grown = await db.autocommit(
      (tx) =>
        tx.rows(
          { name: column.text },
          sql`SELECT relname::text AS name FROM pg_class
              WHERE oid IN (TABLE_OID(spoolgc_refcount_log_1), TABLE_OID(spoolgc_refcount_log_2)) AND CASE
                WHEN has_table_privilege(oid, 'TRUNCATE') THEN pg_total_relation_size(oid) >= ${SMALLEST_TRUNCATED} END`,
        ),
      { patience: 0 },
    );
    for (const { name } of grown) {
      // READ COMMITTED, so that the look for rows sees all that was committed before the lock.
      await db.transaction(function* (tx) {
        // Writers wait meanwhile, and autovacuum may have the log's TOAST table.
        yield* tx.defer(
          sql`SELECT set_config('lock_timeout', '20ms', true), set_config('statement_timeout', '1s', true)`,
        );
        yield* tx.defer(truncateIfEmpty(`${quoteName(db.renderer.schema)}.${name}`));
      });
    }
  } catch (error) {
    // Vacuum does the same work, only later.
    if (!hasCode(error, 'LOCK_TIMEOUT', 'TRANSACTION_TOO_LARGE', 'ACCESS_DENIED', 'STORE_MOVED')) throw error;
  }
}
