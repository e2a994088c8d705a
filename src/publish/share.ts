import { isSynchronousConnection } from '../core/arguments.js';
import { chunked } from '../core/collections.js';
import { SpoolgcError } from '../core/errors.js';
import type { Id } from '../core/ids.js';
import { KiB, LIMITS } from '../core/limits.js';
import * as column from '../db/columns.js';
import type { WriteOptions } from '../db/connection.js';
import type { Database } from '../db/database.js';
import { FOR_SHARE } from '../db/dialect.js';
import { refuseIfHidden } from '../db/hidden-rows.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import { NOTHING, sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { Needed } from '../db/when-free.js';
import { Context, storeKeyOf } from '../store/context.js';
import { Part } from '../store/message.js';
import { readFragments } from '../store/parts.js';
import { insertPins, pinnedAmong } from '../store/sharing/pins.js';
import { insertShares, type PartList, releaseSharesOnFailure } from '../store/sharing/shares.js';
import { messageGone, spoolOf, type SpoolState, touchMessages } from '../store/spool.js';
import { isTicketed } from '../store/ticket.js';
import { Content } from './content.js';
import type { Draft } from './draft.js';

// How a new message comes to share the parts of stored ones.

/** A smaller part is copied, which costs less than keeping track of it. */
const LEAST_SHARED_BYTES = 64 * KiB;

/** Where a publish goes, as far as it decides which parts are shared. */
export interface Destination {
  readonly storeKey: Id;
  /** Set in a transaction that cannot wait for a part to be read. */
  readonly cannotWait: boolean;
}

export function destinationOf({ key }: Context, { connection }: WriteOptions): Destination {
  return { storeKey: key, cannotWait: isSynchronousConnection(connection) };
}

export function isShareable(part: Part, to: Destination | undefined): boolean {
  if (!to || !part.stored || part.size === 0 || storeKeyOf(part.stored.db) !== to.storeKey) return false;
  return part.size >= LEAST_SHARED_BYTES || (to.cannotWait && !(Symbol.iterator in part.fragments));
}

function sourceGone(id: Id): SpoolgcError {
  return messageGone(id, 'Nothing was published. Share its parts before you acknowledge it, or hold it.');
}

function* storedNow(tx: Transaction, ids: readonly Id[], lock = NOTHING): Steps<Set<Id>> {
  const rows = yield* tx.rows(
    { id: column.id, state: column.oneOf<SpoolState>() },
    sql`SELECT t.id, t.state FROM ${spoolOf(ids).rows} ${lock}`,
  );
  return new Set(rows.flatMap(({ id, state }) => (state === 'stored' ? id : [])));
}

/**
 * Keeps any purge from these messages, and so from the parts that they have or share, until the transaction ends.
 * The lock is a shared one, so that several subscribers can forward the same part at once.
 */
function* secure(tx: Transaction, ids: readonly Id[]): Steps<void> {
  const requireAll = (found: { has(id: Id): boolean }) => {
    const gone = ids.find((id) => !found.has(id));
    if (gone !== undefined) throw sourceGone(gone);
  };
  // Locking a missing row would lock the gap around it, or end a transaction whose snapshot still shows it.
  if (tx.hasOldSnapshot) requireAll(yield* tx.fresh((own) => storedNow(own, ids)));
  const locked = yield* tx.db.isCluster ? touchMessages(tx, ids) : storedNow(tx, ids, FOR_SHARE);
  if (tx.hidesNewerRows && locked.size < ids.length)
    yield* refuseIfHidden(tx, 'message', (from) => storedNow(from, ids));
  requireAll(locked);
}

function sourcesOf(drafts: readonly Draft[]): Id[][] {
  const ids = drafts.flatMap(({ content }) => content.shared.map(({ source }) => source));
  return chunked([...new Set(ids)].sort(), IDS_PER_LIST);
}

/** The rows that `takeShares` will lock. An open transaction that holds or cancels such a message has locked it. */
export function sourcesNeeded(db: Database, drafts: readonly Draft[]): Needed[] {
  const mode = db.isCluster ? 'exclusive' : 'shared';
  return sourcesOf(drafts).map((ids) => ({ rows: spoolOf(ids).rows, mode }));
}

export function partListOf({ id, content }: Draft): PartList {
  return { id, parts: content.entries };
}

/** Gives new messages their shares, or fails with MESSAGE_GONE. */
export function* takeShares(tx: Transaction, all: readonly Draft[]): Steps<void> {
  const drafts = all.filter(({ content }) => content.shared.length > 0);
  if (drafts.length === 0) return;
  const shared = drafts.flatMap(({ content }) => content.shared);
  const firstHand = new Set(shared.flatMap(({ source, origin: [id] }) => (source === id ? id : [])));
  for (const ids of sourcesOf(drafts)) {
    yield* secure(tx, ids);
    const origins = ids.filter((id) => firstHand.has(id));
    const pinned = yield* tx.fresh((own) => pinnedAmong(own, origins));
    yield* insertPins(
      tx,
      origins.filter((id) => !pinned.has(id)),
    );
  }
  const lists = drafts.map(partListOf);
  if (isTicketed(tx)) releaseSharesOnFailure(tx, lists);
  yield* insertShares(tx, lists);
}

/** Reads a shared body, which its topic's type has to see. It is shared all the same. */
export function* fetchSharedBody(tx: Transaction, content: Content): Steps<void> {
  const { sharedBody, bodySize } = content;
  if (!sharedBody || bodySize > LIMITS.validatedBytes || content.wholeBody()) return;
  const fragments = yield* tx.fresh((own) => readFragments(own, ...sharedBody.origin));
  const body = Buffer.concat(fragments.map(({ data }) => data));
  if (body.length !== bodySize) throw sourceGone(sharedBody.source);
  content.fetchedBody = body;
}
