import { idBytes } from '../core/ids.js';
import * as column from '../db/columns.js';
import { sortsAfter, useIndex, onPrimaryKey } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { readClock } from '../store/clock.js';
import { removeDeadlines } from '../store/deadlines.js';
import { KEEPS_MESSAGES } from '../store/holders.js';
import { wakesOf } from '../store/lines.js';
import { isLeased, messageIds, readReferencesTo, type Reference } from '../store/references.js';
import { RELEASE_PAGE, releaseBacklog, releaseInBatches } from './release.js';
import type { Run } from './run.js';

// References that nobody will release but the collector: those of removed holders, and those past their end.

const DEADLINE = { expires_at: column.int, message_id: column.id, holder_id: column.int };
export type Deadline = column.Row<typeof DEADLINE>;

export function readDueDeadlines(
  tx: Transaction,
  now: number,
  after: Deadline | undefined,
): Work<Deadline[]> {
  const rest = after && sortsAfter({ ...after, message_id: idBytes(after.message_id) });
  return tx.rows(
    DEADLINE,
    sql`SELECT expires_at, message_id, holder_id FROM ${onPrimaryKey('spoolgc_deadlines')}
        WHERE expires_at <= ${now} AND ${rest ?? sql`1 = 1`}
        ORDER BY expires_at, message_id, holder_id LIMIT ${RELEASE_PAGE}`,
  );
}

/** A delivery that a consumer is working on keeps its message until that attempt is over. */
export function hasExpired(reference: Reference, now: number): boolean {
  return reference.expires_at !== undefined && reference.expires_at <= now && !isLeased(reference, now);
}

export async function releaseExpired(run: Run): Promise<number> {
  const now = await run.db.read(readClock);
  const { messages } = await releaseInBatches<Deadline>(run, {
    rowsAre: 'references that have expired',
    page: (tx, after) => readDueDeadlines(tx, now, after),
    applies: (reference) => hasExpired(reference, now),
    // Left where a reference's end was moved under its lease. Every pass would read them again.
    withoutReference: removeDeadlines,
    expired: true,
  });
  return messages;
}

/** The removed holders that still have rows. */
function* readRemovedHolders(tx: Transaction): Work<number[]> {
  const rows = yield* tx.rows(
    { id: column.int },
    sql`SELECT h.id FROM spoolgc_holders h ${useIndex('spoolgc_holders_by_name')}
        WHERE h.live_name IS NULL AND (${KEEPS_MESSAGES}
          OR (SELECT w.holder_id FROM spoolgc_order_wakes w WHERE w.holder_id = h.id LIMIT 1) IS NOT NULL)`,
  );
  return rows.map(({ id }) => id);
}

/** Tells whether the next pass will release a reference, which therefore keeps nothing. */
export function* readLapses(tx: Transaction) {
  const removed = new Set(yield* readRemovedHolders(tx));
  const now = yield* readClock(tx);
  const hasLapsed = (reference: Reference) => removed.has(reference.holder_id) || hasExpired(reference, now);
  return { removed, now, hasLapsed };
}

/** Those whose release would free their message. */
export function* keptByNoOther(tx: Transaction, references: Reference[]): Work<Reference[]> {
  if (references.length === 0) return [];
  const byMessage = yield* readReferencesTo(tx, messageIds(references));
  const { hasLapsed } = yield* readLapses(tx);
  return references.filter(({ message_id, holder_id }) =>
    (byMessage.get(message_id) ?? []).every((other) => other.holder_id === holder_id || hasLapsed(other)),
  );
}

function* deleteWakes(tx: Transaction, holderId: number): Work<number> {
  const wakes = yield* tx.rows(
    { id: column.id },
    sql`SELECT id FROM spoolgc_order_wakes WHERE holder_id = ${holderId} LIMIT ${RELEASE_PAGE}`,
  );
  if (wakes.length === 0) return 0;
  return yield* tx.change(wakesOf(holderId, wakes).remove);
}

export async function releaseRemovedHolder(run: Run, holderId: number): Promise<number> {
  const { messages } = await releaseBacklog(run, holderId, {
    rowsAre: 'deliveries of a removed subscription',
  });
  while ((await run.batch((tx) => deleteWakes(tx, holderId))) === RELEASE_PAGE);
  return messages;
}

/** Every pass does this, since a publish that was in flight can add a reference after the removal. */
export async function releaseRemovedHolders(run: Run): Promise<number> {
  let released = 0;
  for (const holderId of await run.db.read(readRemovedHolders))
    released += await releaseRemovedHolder(run, holderId);
  return released;
}
