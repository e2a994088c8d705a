import { checkFields, checkName, optional } from '../core/arguments.js';
import { formatId, type Id, idBytes, parseId } from '../core/ids.js';
import { atOnce } from '../db/at-once.js';
import * as column from '../db/columns.js';
import type { WriteOptions } from '../db/connection.js';
import { FOR_UPDATE } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { type Cancellation, isArrival, type MessageHeader } from '../store/arrivals.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import { readTerms, writeTerms } from '../store/delivery-terms.js';
import { readSubscriptions } from '../store/holder-lists.js';
import {
  findHolders,
  type Holder,
  holdersNamed,
  retentionName,
  subscriptionNamed,
} from '../store/holders.js';
import { lockIfArrival } from '../store/holds.js';
import { lockReferences } from '../store/reference-locks.js';
import {
  isLeased,
  isReleased,
  readReferencesTo,
  type Reference,
  releaseReferences,
  setExpiry,
} from '../store/references.js';
import { touchMessages } from '../store/spool.js';
import { isTicketed, transactionEnded } from '../store/ticket.js';
import { recordEvents } from '../store/tracking/events.js';
import { wants } from './wanted.js';

export interface CancelOptions extends WriteOptions {
  /** Left out, it means every subscription, and those that are made later. */
  subscription?: string;
}

/**
 * - `cancelled`: this call withdrew it.
 * - `handling`: a consumer is at work on it. That attempt is its last.
 * - `finished`: it has acknowledged it, unless the delivery expired or was dropped.
 * - `cancelled-earlier`: another call withdrew it.
 */
export type CancelOutcome = 'cancelled' | 'handling' | 'finished' | 'cancelled-earlier';

export interface CancelResult {
  id: string;
  /** False if it was purged, or never published. */
  stored: boolean;
  /** From how many subscriptions this call withdrew it. */
  cancelled: number;
  /** Those that it was meant for. */
  subscriptions: { name: string; outcome: CancelOutcome }[];
}

type Outcomes = Map<Holder, CancelOutcome>;

const PROPERTIES = { properties: column.json<Record<string, unknown>>() };

function subscriptionsWhere(tx: Transaction, condition: Sql): Steps<Holder[]> {
  return tx.hasOldSnapshot
    ? findHolders(tx, sql`h.kind = 'subscription' AND ${condition}`)
    : readSubscriptions(tx, condition);
}

/** Undefined stands for all. */
function isAmong(holderId: number | undefined): Sql {
  return holderId === undefined ? sql`1 = 1` : sql`h.id = ${holderId}`;
}

/** The terms after a cancel that has these outcomes, or undefined if they are the same as before. */
function afterCancel(before: Cancellation, outcomes: Outcomes, isForAll: boolean): Cancellation | undefined {
  const withdrawn = [...outcomes].flatMap(([{ id }, outcome]) => (outcome === 'finished' ? [] : id));
  const all = [...new Set([...(before.cancelledFor ?? []), ...withdrawn])];
  const isCancelled = isForAll || before.isCancelled;
  if (all.length === (before.cancelledFor?.length ?? 0) && isCancelled === before.isCancelled)
    return undefined;
  return { cancelledFor: all.length > 0 ? all : undefined, isCancelled };
}

/** It is routed like any other, and withdrawn in the same transaction. Undefined if it is no arrival. */
function* cancelArrival(tx: Transaction, id: Id, holderId: number | undefined): Steps<Outcomes | undefined> {
  if (!(yield* lockIfArrival(tx, id))) return undefined;
  const arrival = yield* tx.row(
    { ...PROPERTIES, topic: column.text, header: column.json<MessageHeader>() },
    sql`SELECT topic, properties, header FROM spoolgc_arrivals WHERE id = ${idBytes(id)} ${FOR_UPDATE}`,
  );
  if (!arrival) throw transactionEnded();
  const { topic, properties, header } = arrival;
  const outcomes: Outcomes = new Map();
  for (const holder of yield* subscriptionsWhere(tx, isAmong(holderId))) {
    if (wants(holder, topic, properties))
      outcomes.set(holder, header.cancelledFor?.includes(holder.id) ? 'cancelled-earlier' : 'cancelled');
  }
  const cancellation = afterCancel(header, outcomes, holderId === undefined);
  if (!cancellation) return outcomes;
  const change = sql`UPDATE spoolgc_arrivals SET header = ${JSON.stringify({ ...header, ...cancellation })}
    WHERE id = ${idBytes(id)}`;
  // MySQL lets an UPDATE read its own table only through a derived one, so the usual guard will not do.
  const changed = yield* isTicketed(tx)
    ? tx.unguarded.change(sql`${change}
        AND (SELECT 1 FROM (SELECT 1 AS one FROM spoolgc_arrivals WHERE id = ${idBytes(tx.ticket)} LIMIT 1) k) = 1`)
    : tx.change(change);
  if (changed === 0) throw transactionEnded();
  return outcomes;
}

/**
 * A delivery that is under way ends with its attempt. Until then it keeps the message for its handler to read, and
 * stays the head of its ordering queue, or the next would run beside it.
 */
function* withdraw(tx: Transaction, references: readonly Reference[], now: number): Steps<void> {
  const underWay = references.filter((one) => isLeased(one, now) && (one.expires_at ?? Infinity) > now);
  for (const reference of underWay) yield* setExpiry(tx, reference, now);
  yield* recordEvents(tx, 'cancelled', underWay);
  const waiting = references.filter((one) => !isLeased(one, now));
  yield* releaseReferences(tx, waiting, 'cancelled');
}

/** Undefined if it is not stored. */
function* cancelStored(tx: Transaction, id: Id, holderId: number | undefined): Steps<Outcomes | undefined> {
  // This makes it take turns with a replay, which then finds the cancellation in the terms.
  const [message] = yield* readTerms(tx, [...(yield* touchMessages(tx, [id])).keys()]);
  if (!message) return undefined;
  const { topic, created_at, terms } = message;
  const { references, properties } = yield* tx.fresh(function* (own) {
    const row = yield* own.row(
      PROPERTIES,
      sql`SELECT properties FROM spoolgc_spool WHERE id = ${idBytes(id)}`,
    );
    return {
      references: (yield* readReferencesTo(own, [id])).get(id) ?? [],
      properties: row?.properties ?? {},
    };
  });
  const keeping = new Set(references.filter((one) => !isReleased(one)).map(({ holder_id }) => holder_id));
  const isRetained = (yield* holdersNamed(tx, retentionName(topic))).some((one) => keeping.has(one.id));
  const older = yield* subscriptionsWhere(tx, sql`${isAmong(holderId)} AND h.created_at <= ${created_at}`);
  const wasThere = new Set(older.map((holder) => holder.id));

  const locked = new Map<Holder, Reference | undefined>();
  for (const holder of yield* subscriptionsWhere(tx, isAmong(holderId)))
    locked.set(holder, keeping.has(holder.id) ? (yield* lockReferences(tx, holder.id, [id]))[0] : undefined);
  const now = yield* readClock(tx);
  function outcomeFor(holder: Holder, reference: Reference | undefined): CancelOutcome | undefined {
    if (reference && isLeased(reference, now)) return 'handling';
    // One that was cancelled under its lease keeps its reference until the collector comes by.
    if (terms.cancelledFor?.includes(holder.id)) return 'cancelled-earlier';
    if (reference) return 'cancelled';
    if (keeping.has(holder.id)) return 'finished';
    if (!wants(holder, topic, properties)) return undefined;
    // It has yet to be given what its topic retains.
    if (holder.replaying && isRetained && !terms.isCancelled) return 'cancelled';
    return wasThere.has(holder.id) ? 'finished' : undefined;
  }
  const outcomes: Outcomes = new Map();
  for (const [holder, reference] of locked) {
    const outcome = outcomeFor(holder, reference);
    if (outcome) outcomes.set(holder, outcome);
  }
  const cancellation = afterCancel(terms, outcomes, holderId === undefined);
  if (cancellation) yield* writeTerms(tx, message, { ...terms, ...cancellation });
  yield* withdraw(
    tx,
    [...locked.values()].filter((reference) => reference !== undefined),
    now,
  );
  return outcomes;
}

/** For a message that was cancelled as an arrival, in the transaction that has just routed it. */
export function* withdrawRouted(tx: Transaction, id: Id, cancellation: Cancellation): Steps<void> {
  for (const holderId of cancellation.isCancelled ? [undefined] : (cancellation.cancelledFor ?? []))
    yield* cancelStored(tx, id, holderId);
}

/** Withdraws a message from one subscription or from all. Holds and retention keep it. */
export const cancel = atOnce(function* (
  store: Context,
  messageId: string,
  options: CancelOptions,
): Steps<CancelResult> {
  const id = parseId(messageId);
  checkFields(options, 'The options', ['subscription', 'connection']);
  const name = optional(options.subscription, 'subscription', checkName);
  function* act(tx: Transaction): Steps<Outcomes | undefined> {
    const holderId = name === undefined ? undefined : (yield* subscriptionNamed(tx, name)).id;
    const outcomes = (yield* cancelArrival(tx, id, holderId)) ?? (yield* cancelStored(tx, id, holderId));
    // A rollback just after the message was touched makes it look purged.
    if (!outcomes && isTicketed(tx) && !(yield* isArrival(tx, tx.ticket))) throw transactionEnded();
    return outcomes;
  }
  const outcomes = yield* awaited(store.write(options, act, { needsRouting: true }));
  const subscriptions = [...(outcomes ?? [])].map(([holder, outcome]) => ({ name: holder.name, outcome }));
  const withdrawn = subscriptions.filter(({ outcome }) => outcome === 'cancelled').map((one) => one.name);
  // The next with its ordering key may be due now.
  if (options.connection === undefined) store.wakeups.wake(withdrawn);
  return { id: formatId(id), stored: outcomes !== undefined, cancelled: withdrawn.length, subscriptions };
});
