import { Run } from '../batch/run.js';
import { releaseRemovedHolder } from '../collector/removed-holders.js';
import { checkFields, checkFlag, checkName } from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { counted } from '../core/units.js';
import { atOnce } from '../db/at-once.js';
import * as column from '../db/columns.js';
import type { WriteOptions } from '../db/connection.js';
import { onIndex } from '../db/dialect.js';
import { list, sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { Context } from '../store/context.js';
import { markRemoved, subscriptionNamed, type Holder } from '../store/holders.js';
import { BLOCKED } from '../store/ordering/queues.js';
import { closeGate } from '../store/routing-gate.js';
import { namedTopicsOf, topicsOf } from '../store/topic-patterns.js';
import { forgetLimits } from './limits/limits.js';
import { wants } from './wanted.js';

export interface UnsubscribeOptions extends WriteOptions {
  /** Drop its undelivered messages. Without this, a subscription that has any is left as it is. */
  force?: boolean;
}

export interface UnsubscribeResult {
  name: string;
  /** Undelivered messages that it had. */
  dropped: number;
}

function* countBacklog(tx: Transaction, holderId: number): Steps<number> {
  const { count } = yield* tx.onlyRow(
    { count: column.int },
    sql`SELECT COUNT(*) AS count FROM ${onIndex('spoolgc_refs', 'spoolgc_refs_by_holder')}
        WHERE holder_id = ${holderId} AND state IN ('queued', ${BLOCKED}, 'suspended')`,
  );
  return count;
}

/** Those that are not routed yet, such as this transaction's own. */
function* countArrivals(tx: Transaction, holder: Holder): Steps<number> {
  const { filter } = holder.settings;
  const named = namedTopicsOf(holder);
  const hasPattern = named.length < topicsOf(holder).length;
  const arrivals = yield* tx.rows(
    { topic: column.text, properties: column.json<Record<string, unknown>>() },
    sql`SELECT topic, ${filter ? sql`properties` : '{}'} AS properties FROM spoolgc_arrivals
        WHERE ${hasPattern ? sql`1 = 1` : sql`topic IN (${list(['', ...named])})`} AND kind = 'message'`,
  );
  return arrivals.filter(({ topic, properties }) => wants(holder, topic, properties)).length;
}

export const unsubscribe = atOnce(function* (
  store: Context,
  subscription: string,
  options: UnsubscribeOptions,
  inMemory: number = 0,
): Steps<UnsubscribeResult> {
  const name = checkName(subscription, "The subscription's name");
  const force = checkFlag(checkFields(options, 'The options', ['force', 'connection']).force, 'force');

  const { removed, dropped } = yield* awaited(
    store.reroute(options, function* (tx) {
      if (!tx.isInterruptible) yield* closeGate(tx);
      const holder = yield* subscriptionNamed(tx, name);
      const { id } = holder;
      // It would otherwise consume any later subscription of that name, and out of sequence.
      const activation = sql`SELECT 1 FROM spoolgc_catalogue WHERE kind = 'activation' AND name = ${name}`;
      if (yield* tx.fresh((own) => own.row({}, activation))) {
        throw new SpoolgcError(
          'SUBSCRIPTION_CONFLICT',
          `Subscription ${quoted(name)} has an activation. Nothing was changed.`,
          'Remove that first, with `spoolgc broker remove activation NAME`.',
        );
      }
      const here = (yield* countArrivals(tx, holder)) + (yield* countBacklog(tx, id));
      // An old snapshot misses newer messages.
      const stored = tx.hasOldSnapshot
        ? Math.max(here, yield* tx.fresh((own) => countBacklog(own, id)))
        : here;
      const backlog = stored + inMemory;
      if (backlog > 0 && !force) {
        throw new SpoolgcError(
          'WOULD_DROP_MESSAGES',
          `Unsubscribing ${quoted(name)} would drop ${counted(backlog, 'undelivered message')}. Nothing was changed.`,
          'Consume them first, or pass force: true (--force) to drop them.',
        );
      }
      yield* markRemoved(tx, id, { setsAside: !force });
      return { removed: holder, dropped: backlog };
    }),
  );
  // Whatever this leaves, and all of it after a caller's transaction, the next pass releases.
  if (options.connection === undefined) {
    yield* awaited(releaseRemovedHolder(new Run(store.db), removed.id));
    if (removed.settings.limits) yield* awaited(store.db.transaction((tx) => forgetLimits(tx, removed)));
  }
  return { name, dropped };
});
