import { limitOf } from '../core/arguments.js';
import { messageOf } from '../core/errors.js';
import { formatId, idBytes, newId, type Id } from '../core/ids.js';
import { clipError } from '../core/limits.js';
import { isoTime } from '../core/time.js';
import * as column from '../db/columns.js';
import type { Database } from '../db/database.js';
import { NOW } from '../db/dialect.js';
import { byKeys } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { driverErrorIn } from '../engines/driver-error.js';

export const EVENTS_KEPT = 1_000;

export interface BrokerEvent {
  time: string;
  /** The subscription that failed, or `inbox`. */
  source: string;
  procedure?: string | undefined;
  messageId?: string | undefined;
  errorNumber?: number | undefined;
  /** On SQLite, its result code. */
  sqlState?: string | undefined;
  text: string;
}

export function* recordEvent(
  tx: Transaction,
  error: unknown,
  about: { source: string; procedure?: string | undefined; messageId?: Id | undefined },
): Steps<void> {
  const { errno = null, sqlState = null } = driverErrorIn(error);
  const { source, procedure = null, messageId } = about;
  yield* tx.defer(
    sql`INSERT INTO spoolgc_events (occurred_at, id, source, procedure_name, message_id, error_number, sql_state, error)
        VALUES (${NOW}, ${idBytes(newId())}, ${source}, ${procedure}, ${messageId ? idBytes(messageId) : null}, ${errno},
          ${sqlState}, ${clipError(messageOf(error))})`,
  );
  const surplus = yield* tx.rows(
    { occurred_at: column.int, id: column.id },
    sql`SELECT occurred_at, id FROM spoolgc_events ORDER BY occurred_at DESC, id DESC LIMIT 100 OFFSET ${EVENTS_KEPT}`,
  );
  const keys = surplus.map(({ occurred_at, id }) => [occurred_at, id]);
  if (keys.length > 0)
    yield* tx.defer(byKeys('spoolgc_events', { occurred_at: 'int', id: 'id' }, keys).remove);
}

/** Newest first. */
export async function listEvents(db: Database, options: { limit?: number }): Promise<BrokerEvent[]> {
  const limit = limitOf(options);
  const rows = await db.read((tx) =>
    tx.rows(
      {
        occurred_at: column.int,
        source: column.text,
        procedure_name: column.optionalText,
        message_id: column.nullable(column.id),
        error_number: column.optionalInt,
        sql_state: column.optionalText,
        error: column.text,
      },
      sql`SELECT * FROM spoolgc_events ORDER BY occurred_at DESC, id DESC LIMIT ${limit}`,
    ),
  );
  return rows.map((row) => ({
    time: isoTime(row.occurred_at),
    source: row.source,
    procedure: row.procedure_name,
    messageId: row.message_id && formatId(row.message_id),
    errorNumber: row.error_number,
    sqlState: row.sql_state,
    text: row.error,
  }));
}
