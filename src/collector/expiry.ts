import type { Run } from '../batch/run.js';
import { idBytes } from '../core/ids.js';
import * as column from '../db/columns.js';
import { joinByKey, onPrimaryKey, sortsAfter } from '../db/dialect.js';
import { raw, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import { removeDeadlines } from '../store/deadlines.js';
import { SETS_ASIDE } from '../store/holders.js';
import { RELEASED } from '../store/ordering/queues.js';
import {
  isLeased,
  isReleased,
  messageIds,
  type Reference,
  type ReferenceKey,
  referencesByKeys,
} from '../store/references.js';
import { isPin } from '../store/sharing/pins.js';
import { RELEASE_PAGE, releaseInBatches } from './release.js';

// Releases the references that are past their end, and tells which messages only ended references keep.

const DEADLINE = { expires_at: column.int, message_id: column.id, holder_id: column.int };
export type Deadline = column.Row<typeof DEADLINE>;

export function readDueDeadlines(
  tx: Transaction,
  now: number,
  after: Deadline | undefined,
): Steps<Deadline[]> {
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
  return (reference.expires_at ?? Infinity) <= now && !isLeased(reference, now) && !isReleased(reference);
}

export async function releaseExpired(run: Run): Promise<number> {
  const now = await run.db.read(readClock);
  const { messages } = await releaseInBatches<Deadline>(run, {
    rowsAre: 'references that have expired',
    page: (tx, after) => readDueDeadlines(tx, now, after),
    applies: (reference) => hasExpired(reference, now),
    // Left where a reference's end was moved under its lease. Every pass would read them again.
    withoutReference: removeDeadlines,
    ending: 'expired',
  });
  return messages;
}

/** A condition on the reference `alias`: the next pass will not release it, as let go of, expired or of a removed holder. */
function stillKeeps(alias: string, now: number): Sql {
  const r = raw(alias);
  return sql`(${r}.lease_token <> ${RELEASED} AND (${r}.expires_at IS NULL OR ${r}.expires_at > ${now}
      OR (${r}.state = 'queued' AND ${r}.lease_token <> 0 AND ${r}.available_at > ${now}))
    AND (SELECT h.id FROM spoolgc_holders h WHERE h.id = ${r}.holder_id AND h.live_name IS NULL
      AND h.settings <> ${SETS_ASIDE}) IS NULL)`;
}

/** A condition on a reference `t`. It stops at the first that it finds, since a message can have thousands. */
function hasOtherReference(condition: Sql): Sql {
  return sql`(SELECT o.holder_id FROM ${onPrimaryKey('spoolgc_refs', 'o')}
    WHERE o.message_id = t.message_id AND o.holder_id <> t.holder_id AND (${condition}) LIMIT 1) IS NOT NULL`;
}

/** Those of one holder's references whose release would free their message. */
export function* keptByNoOther(tx: Transaction, references: Reference[]): Steps<Reference[]> {
  if (references.length === 0) return [];
  const isShared = hasOtherReference(stillKeeps('o', yield* readClock(tx)));
  const shared = yield* tx.rows(
    { message_id: column.id },
    sql`SELECT t.message_id FROM ${referencesByKeys(references).rows} WHERE ${isShared}`,
  );
  const sharedIds = new Set(messageIds(shared));
  return references.filter(({ message_id }) => !sharedIds.has(message_id));
}

/** The messages of these references that only ended ones keep. Each counts for its first reference alone. */
export function readKeptByEnded(tx: Transaction, references: readonly ReferenceKey[], now: number) {
  const isBeforeOrKeeps = sql`(o.holder_id < t.holder_id AND NOT ${isPin('o')}) OR ${stillKeeps('o', now)}`;
  return tx.rows(
    { id: column.id, size: column.int },
    sql`SELECT s.id, s.size FROM ${referencesByKeys(references).rows}
        ${joinByKey('inner', 'spoolgc_spool', 's', sql`s.id = t.message_id`)}
        WHERE NOT ${stillKeeps('t', now)} AND NOT (${hasOtherReference(isBeforeOrKeeps)})`,
  );
}
