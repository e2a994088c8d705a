import { checkCount, checkFields, checkOneOrAll, limitOf, optional } from '../core/arguments.js';
import { isoTime } from '../core/time.js';
import * as column from '../db/columns.js';
import type { Database } from '../db/database.js';
import { FOR_UPDATE } from '../db/dialect.js';
import { raw, sql } from '../db/sql.js';
import { SENT_COLUMNS } from './inbox-rows.js';

export interface RejectedRow {
  id: number;
  topic?: string | undefined;
  conversation?: string | undefined;
  rejectedAt: string;
  error: string;
}

export interface RejectedSelection {
  id?: number;
  all?: boolean;
}

const ROWS_PER_BATCH = 100;

/** The inbox's rows that could not be routed or validated, oldest first. */
export async function listRejected(db: Database, options: { limit?: number }): Promise<RejectedRow[]> {
  const limit = limitOf(options);
  const rows = await db.read((tx) =>
    tx.rows(
      {
        id: column.int,
        topic: column.optionalText,
        conversation: column.optionalText,
        rejected_at: column.int,
        error: column.text,
      },
      sql`SELECT id, topic, conversation, rejected_at, error FROM spoolgc_inbox_rejects ORDER BY id LIMIT ${limit}`,
    ),
  );
  return rows.map(({ rejected_at, ...row }) => ({ ...row, rejectedAt: isoTime(rejected_at) }));
}

/** Deletes rejected rows, having put them back into the inbox if `retries`. Says how many. */
export async function takeRejected(
  db: Database,
  selection: RejectedSelection,
  retries: boolean,
): Promise<number> {
  const id = optional(checkFields(selection, 'The options', ['id', 'all']).id, 'id', checkCount);
  checkOneOrAll(id, selection.all, 'rejected row');
  // One that is rejected again meanwhile is newer than this, and is not met twice.
  const newest = await db.read((tx) =>
    tx.onlyRow(
      { id: column.int, time: column.int },
      sql`SELECT MAX(id) AS id, MAX(rejected_at) AS time FROM spoolgc_inbox_rejects`,
    ),
  );
  const chosen =
    id === undefined ? sql`id <= ${newest.id} AND rejected_at <= ${newest.time}` : sql`id = ${id}`;
  for (let taken = 0; ;) {
    const count = await db.transaction(function* (tx) {
      const rows = yield* tx.rows(
        { id: column.int },
        sql`SELECT id FROM spoolgc_inbox_rejects WHERE ${chosen} ORDER BY id LIMIT ${ROWS_PER_BATCH} ${FOR_UPDATE}`,
      );
      for (const row of rows) {
        const from = sql`FROM spoolgc_inbox_rejects WHERE id = ${row.id}`;
        if (retries)
          yield* tx.defer(
            sql`INSERT INTO spoolgc_inbox (${raw(SENT_COLUMNS)}) SELECT ${raw(SENT_COLUMNS)} ${from}`,
          );
        yield* tx.defer(sql`DELETE ${from}`);
      }
      return rows.length;
    });
    taken += count;
    if (count < ROWS_PER_BATCH) return taken;
  }
}
