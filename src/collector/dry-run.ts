import { chunked, sumOf } from '../core/collections.js';
import type { Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { onIndex } from '../db/dialect.js';
import { IDS_PER_LIST } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import { breathe, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { visitBacklog } from '../store/backlog.js';
import { readClock } from '../store/clock.js';
import { readTotals } from '../store/ledger/totals.js';
import { REFERENCE_STATES } from '../store/references.js';
import { FreedBytes } from '../store/sharing/freed-bytes.js';
import { spoolOf } from '../store/spool.js';
import { readAcknowledging } from './acknowledged.js';
import { referencedAmong } from './delete-messages.js';
import { type Deadline, readDueDeadlines, readKeptByEnded } from './expiry.js';
import { type Pending, visitPending } from './pending.js';
import type { Purged } from './purge.js';
import { RELEASE_PAGE } from './release.js';
import { readRemovedHolders } from './removed-holders.js';

/** Reading this many changes of count, or rows of them, costs about as much as examining one message. */
const CHANGES_PER_MESSAGE = 10;
const LOG_ROWS_PER_MESSAGE = 4;

type Found = Purged & { readonly freed: FreedBytes };

/** Those whose count would be zero after a fold, and those already nominated. */
function* wouldBeNominated(
  tx: Transaction,
  batch: [Id, Pending][],
  anyTotalIsNegative: boolean,
): Steps<Id[]> {
  const unsure = batch.filter(([, { delta, nominated }]) => !nominated && (delta <= 0 || anyTotalIsNegative));
  const rows = yield* readTotals(
    tx,
    unsure.map(([id]) => id),
  );
  const totals = new Map(rows.map(({ id, total }) => [id, total]));
  return batch
    .filter(([id, { delta, nominated }]) => nominated || delta + (totals.get(id) ?? 0) === 0)
    .map(([id]) => id);
}

function* countUnreferenced(tx: Transaction, found: Found, spend: (messages: number) => void): Steps<void> {
  const negative = yield* tx.row(
    {},
    sql`SELECT 1 FROM ${onIndex('spoolgc_refcount_totals', 'spoolgc_totals_by_total')} WHERE total < 0 LIMIT 1`,
  );
  const onRead = (rows: number, changes: number) => {
    spend(rows / LOG_ROWS_PER_MESSAGE + changes / CHANGES_PER_MESSAGE);
  };
  yield* visitPending(tx, onRead, function* (pending) {
    for (const batch of chunked(pending, IDS_PER_LIST)) {
      spend(batch.length);
      const ids = yield* wouldBeNominated(tx, batch, negative !== undefined);
      if (ids.length === 0) continue;
      const { referenced, pinned } = yield* referencedAmong(tx, ids);
      yield* found.freed.add(tx, [...pinned]);
      const { messages, bytes } = yield* tx.onlyRow(
        { messages: column.int, bytes: column.int },
        sql`SELECT COUNT(*) AS messages, SUM(t.size) AS bytes FROM ${spoolOf(ids.filter((id) => !referenced.has(id))).rows}`,
      );
      found.messages += messages;
      found.bytes += bytes;
    }
  });
}

/** Counts the messages whose every reference the purge would release first. */
function* countEnded(tx: Transaction, found: Found, spend: (messages: number) => void): Steps<void> {
  const removed = new Set(yield* readRemovedHolders(tx));
  const now = yield* readClock(tx);
  function* count(ended: readonly { message_id: Id; holder_id: number }[]): Steps<void> {
    if (ended.length === 0) return;
    spend(ended.length);
    const messages = yield* readKeptByEnded(tx, ended, now);
    found.messages += messages.length;
    found.bytes += sumOf(messages, ({ size }) => size);
    yield* found.freed.add(
      tx,
      messages.map(({ id }) => id),
    );
    yield* breathe();
  }

  for (const holderId of removed) {
    for (const state of REFERENCE_STATES) yield* visitBacklog(tx, { holderId, state }, count);
  }
  // One that also has a deadline which is due is counted with those.
  const only = sql`(t.expires_at IS NULL OR t.expires_at > ${now})`;
  for (const holderId of yield* readAcknowledging(tx))
    yield* visitBacklog(tx, { holderId, state: 'held', only }, count);
  let after: Deadline | undefined;
  do {
    const page: Deadline[] = yield* readDueDeadlines(tx, now, after);
    yield* count(page.filter(({ holder_id }) => !removed.has(holder_id)));
    after = page[RELEASE_PAGE - 1];
  } while (after);
}

/**
 * What a purge would delete. It only reads, so call it in a snapshot. Once `isEnough` says so of the
 * work done, counted in messages examined, it stops, and what it has found is partial.
 */
export function* countCollectable(
  tx: Transaction,
  isEnough: (examined: number) => boolean = () => false,
): Steps<Purged & { isPartial: boolean }> {
  const found: Found = { messages: 0, bytes: 0, freed: yield* FreedBytes.by(tx, 'purge') };
  let isPartial = false;
  const spent = new Error('The budget is spent.');
  let examined = 0;
  const spend = (messages: number) => {
    if (messages > 0 && isEnough(examined)) throw spent;
    examined += messages;
  };
  try {
    yield* countUnreferenced(tx, found, spend);
    yield* countEnded(tx, found, spend);
  } catch (error) {
    if (error !== spent) throw error;
    isPartial = true;
  }
  return { messages: found.messages, bytes: yield* found.freed.correct(tx, found.bytes), isPartial };
}
