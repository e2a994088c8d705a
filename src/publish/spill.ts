import { groupBy } from '../core/collections.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { failedWith } from '../delivery/suspend.js';
import { readClock } from '../store/clock.js';
import { findHolders, setAsideHolder } from '../store/holders.js';
import { readActiveLog } from '../store/ledger/logs.js';
import { insertFragments } from '../store/parts.js';
import { lockReferences } from '../store/reference-locks.js';
import { addReferences, messageIds, updateReferences, type NewReference } from '../store/references.js';
import { insertSpoolRows, touchMessages, type SpoolRow } from '../store/spool.js';
import { UsageSums, WHOLE_STORE } from '../store/usage.js';
import { fragmentsOf } from './content.js';

/** A delivery that moves from memory to the database, with its id, its attempts and its last error. */
export interface Spill {
  readonly row: SpoolRow;
  readonly parts: readonly Buffer[];
  readonly holderId: number;
  readonly isSuspended: boolean;
  readonly attempts: number;
  readonly error: string | undefined;
  /** Milliseconds until its next attempt. */
  readonly wait: number;
  readonly expiresAt: number | undefined;
}

type Placed = Spill & { readonly isSetAside: boolean };

/** Those whose subscription is gone are set aside: whoever removed it could not see them. */
function* placed(tx: Transaction, spills: readonly Spill[]): Steps<Placed[]> {
  let all: Placed[] = [];
  for (const [subscriptionId, own] of groupBy(spills, (spill) => spill.holderId)) {
    const isSetAside = (yield* findHolders(tx, sql`h.id = ${subscriptionId}`)).length === 0;
    const holderId = isSetAside ? (yield* setAsideHolder(tx)).id : subscriptionId;
    all = all.concat(own.map((spill) => ({ ...spill, holderId, isSetAside })));
  }
  return all;
}

/** Those that are to be written: a commit that went unanswered may have written some. */
function* outstanding(tx: Transaction, spills: readonly Placed[]): Steps<Placed[]> {
  const found: Placed[] = [];
  for (const [holderId, own] of groupBy(spills, (spill) => spill.holderId)) {
    const byMessage = new Map(own.map((spill) => [spill.row.id, spill]));
    for (const id of messageIds(yield* lockReferences(tx, holderId, [...byMessage.keys()])))
      byMessage.delete(id);
    found.push(...byMessage.values());
  }
  return found;
}

export function* writeSpills(tx: Transaction, all: readonly Spill[]): Steps<void> {
  const spills = yield* outstanding(tx, yield* placed(tx, all));
  if (spills.length === 0) return;
  const messages = new Map(spills.map((spill) => [spill.row.id, spill]));
  // Another subscription may have spilled a message before, and it may have been purged since.
  const stored = yield* touchMessages(tx, [...messages.keys()]);
  const missing = [...messages.values()].filter(({ row }) => !stored.has(row.id));
  yield* insertSpoolRows(
    tx,
    missing.map(({ row }) => row),
  );
  yield* insertFragments(
    tx,
    missing.flatMap(({ row, parts }) => fragmentsOf(parts).map((piece) => ({ ...piece, messageId: row.id }))),
  );
  const usage = new UsageSums();
  for (const { row } of missing) usage.add(WHOLE_STORE, 1, row.size);

  const now = yield* readClock(tx);
  const references = spills.map(
    ({ row, holderId, isSetAside, isSuspended, wait, expiresAt }): NewReference => ({
      message_id: row.id,
      holder_id: holderId,
      state: isSetAside ? 'held' : isSuspended ? 'suspended' : 'queued',
      available_at: now + (isSetAside ? 0 : wait),
      is_local: false,
      size: row.size,
      expires_at: expiresAt,
    }),
  );
  yield* addReferences(tx, references, { log: yield* readActiveLog(tx), now, usage });
  for (const { row, holderId, attempts, error } of spills) {
    if (error !== undefined)
      yield* updateReferences(tx, holderId, [row.id], sql`attempts = ${attempts}, ${failedWith(error)}`);
  }
}
