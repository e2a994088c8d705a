import type { Run } from '../batch/run.js';
import { idBytes } from '../core/ids.js';
import * as column from '../db/columns.js';
import { joinByKey, onPrimaryKey, sortsAfter } from '../db/dialect.js';
import { raw, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { wholeBacklog } from '../store/backlog.js';
import { readClock } from '../store/clock.js';
import { removeDeadlines } from '../store/deadlines.js';
import { setAsideHolder, SETS_ASIDE } from '../store/holders.js';
import { readActiveLog } from '../store/ledger/logs.js';
import { RELEASED, wakesOf } from '../store/ordering/queues.js';
import { lockReferenceRows } from '../store/reference-locks.js';
import { addReferences, isLeased, isReleased, messageIds, type Reference } from '../store/references.js';
import { isPin } from '../store/sharing/pins.js';
import { touchMessages } from '../store/spool.js';
import {
  type ReferenceKey,
  referenceRows,
  RELEASE_PAGE,
  releaseInBatches,
  releaseStretches,
} from './release.js';
import { readRemovedHolders } from './removed-holders.js';

// References that nobody will release but the collector: those of removed holders, and those past their end.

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
    sql`SELECT t.message_id FROM ${referenceRows(references)} WHERE ${isShared}`,
  );
  const sharedIds = new Set(messageIds(shared));
  return references.filter(({ message_id }) => !sharedIds.has(message_id));
}

/** The messages of these references that only ended ones keep. Each counts for its first reference alone. */
export function readKeptByEnded(tx: Transaction, references: readonly ReferenceKey[], now: number) {
  const isBeforeOrKeeps = sql`(o.holder_id < t.holder_id AND NOT ${isPin('o')}) OR ${stillKeeps('o', now)}`;
  return tx.rows(
    { id: column.id, size: column.int },
    sql`SELECT s.id, s.size FROM ${referenceRows(references)}
        ${joinByKey('inner', 'spoolgc_spool', 's', sql`s.id = t.message_id`)}
        WHERE NOT ${stillKeeps('t', now)} AND NOT (${hasOtherReference(isBeforeOrKeeps)})`,
  );
}

function* deleteWakes(tx: Transaction, holderId: number): Steps<number> {
  const wakes = yield* tx.rows(
    { id: column.id },
    sql`SELECT id FROM spoolgc_order_wakes WHERE holder_id = ${holderId} LIMIT ${RELEASE_PAGE}`,
  );
  if (wakes.length === 0) return 0;
  return yield* tx.change(wakesOf(holderId, wakes).remove);
}

/** Keeps deliveries that reached a subscription after it was removed as empty. Their publishers think them stored. */
function* setAside(tx: Transaction, references: Reference[]): Steps<void> {
  const ids = messageIds(references.filter((reference) => !isReleased(reference)));
  if (ids.length === 0) return;
  const { id: holder_id } = yield* setAsideHolder(tx);
  const sizes = yield* touchMessages(tx, ids);
  for (const { message_id } of yield* lockReferenceRows(tx, holder_id, ids)) sizes.delete(message_id);
  const now = yield* readClock(tx);
  const hold = { holder_id, state: 'held', available_at: now, is_local: false } as const;
  const holds = [...sizes].map(([message_id, size]) => ({ ...hold, message_id, size }));
  yield* addReferences(tx, holds, { log: yield* readActiveLog(tx), now });
}

export async function releaseRemovedHolder(run: Run, holderId: number): Promise<number> {
  const setsAside = sql`SELECT 1 FROM spoolgc_holders WHERE id = ${holderId} AND settings = ${SETS_ASIDE}`;
  const { messages } = await releaseStretches(run, wholeBacklog(holderId), {
    ending: 'unsubscribed',
    rowsAre: 'deliveries of a removed subscription',
    ...((await run.db.read((tx) => tx.row({}, setsAside))) && { before: setAside }),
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
