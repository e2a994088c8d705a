import { keptByNoOther } from '../collector/expiry.js';
import { checkFields, checkFlag, invalid, optional, withoutEffect } from '../core/arguments.js';
import { sumOf } from '../core/collections.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { type Duration, parseDuration } from '../core/units.js';
import { atOnce } from '../db/at-once.js';
import type { WriteOptions } from '../db/connection.js';
import type { Operation } from '../db/database.js';
import { sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { type Stretch, visitBacklog, wholeBacklog } from '../store/backlog.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import { holderNamed } from '../store/holders.js';
import { RELEASED } from '../store/ordering/queues.js';
import { isLeased, messageIds, type Reference, releaseReferences, setExpiry } from '../store/references.js';
import { FreedBytes } from '../store/sharing/freed-bytes.js';
import { recordEvents } from '../store/tracking/events.js';
import { inBatches } from './in-batches.js';

export interface DropOptions extends WriteOptions {
  /** Those that the holder has had for longer than this. */
  olderThan?: Duration;
  all?: boolean;
  /** Without this nothing changes, and the result says what would. */
  force?: boolean;
}

export interface DropResult {
  holder: string;
  /** False without `force`. */
  dropped: boolean;
  messages: number;
  bytes: number;
  /** Those of them that nothing else keeps, which the next purge deletes. */
  freed: { messages: number; bytes: number };
}

interface Tally {
  readonly messages: number;
  readonly bytes: number;
  readonly freedMessages: number;
  readonly freedBytes: number;
}

function* tally(tx: Transaction, references: Reference[], freed: FreedBytes): Steps<Tally> {
  const alone = yield* keptByNoOther(tx, references);
  yield* freed.add(tx, messageIds(alone));
  return {
    messages: references.length,
    bytes: sumOf(references, ({ size }) => size),
    freedMessages: alone.length,
    freedBytes: sumOf(alone, ({ size }) => size),
  };
}

/** What shared parts change in the tallies so far. */
function* correction(tx: Transaction, freed: FreedBytes): Steps<Tally> {
  return { messages: 0, bytes: 0, freedMessages: 0, freedBytes: yield* freed.correct(tx, 0) };
}

function* preview(tx: Transaction, choose: Operation<Stretch[]>): Steps<Tally[]> {
  const stretches = yield* choose(tx);
  const tallies: Tally[] = [];
  const freed = yield* FreedBytes.by(tx, 'release');
  for (const stretch of stretches) {
    yield* visitBacklog(tx, stretch, function* (page) {
      tallies.push(yield* tally(tx, page, freed));
    });
  }
  return [...tallies, yield* correction(tx, freed)];
}

/** An ordered delivery stays the head of its queue until its attempt is over, or the next would run beside it. */
function* shed(tx: Transaction, references: Reference[]): Steps<void> {
  const now = yield* readClock(tx);
  const isUnderWay = (reference: Reference) =>
    reference.ordering_key !== undefined && isLeased(reference, now);
  for (const reference of references.filter(isUnderWay)) yield* setExpiry(tx, reference, now);
  yield* recordEvents(tx, 'dropped', references.filter(isUnderWay));
  yield* releaseReferences(
    tx,
    references.filter((reference) => !isUnderWay(reference)),
    'dropped',
  );
}

function* dropBatch(tx: Transaction, references: Reference[]): Steps<Tally[]> {
  const freed = yield* FreedBytes.by(tx, 'release');
  const tallies = [yield* tally(tx, references, freed), yield* correction(tx, freed)];
  yield* shed(tx, references);
  return tallies;
}

/** Sheds part of a holder's backlog, and keeps the holder. */
export const drop = atOnce(function* (
  store: Context,
  holder: string,
  options: DropOptions,
): Steps<DropResult> {
  if (typeof holder !== 'string') throw invalid("The holder's name", holder, 'text');
  checkFields(options, 'The options', ['olderThan', 'all', 'force', 'connection']);
  const age = optional(options.olderThan, 'olderThan', parseDuration);
  const force = checkFlag(options.force, 'force');
  if (checkFlag(options.all, 'all') === (age !== undefined)) {
    const hint = 'Pass either olderThan (--older-than) or all: true (--all).';
    throw new SpoolgcError('INVALID_ARGUMENT', `Say which messages of ${quoted(holder)} to drop.`, hint);
  }
  if (options.connection && !force)
    throw withoutEffect('connection', 'without force', 'Pass force: true, or leave it out for the figures.');

  function* choose(tx: Transaction): Steps<Stretch[]> {
    const { id } = yield* holderNamed(tx, holder);
    const only = sql`t.created_at <= ${(yield* readClock(tx)) - (age ?? 0)} AND t.lease_token <> ${RELEASED}`;
    return wholeBacklog(id, only);
  }
  if (!force) yield* awaited(store.bookkeeping.tryCatchUp());
  const tallies = force
    ? (yield* awaited(inBatches(store, options, choose, dropBatch))).flat()
    : yield* awaited(store.db.snapshot((tx) => preview(tx, choose)));
  const sum = (figure: keyof Tally) => sumOf(tallies, (counts) => counts[figure]);
  return {
    holder,
    dropped: force,
    messages: sum('messages'),
    bytes: sum('bytes'),
    freed: { messages: sum('freedMessages'), bytes: sum('freedBytes') },
  };
});
