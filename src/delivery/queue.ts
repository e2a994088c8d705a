import { HAS_BLOCKED_QUEUE } from '../collector/acknowledged.js';
import * as column from '../db/columns.js';
import { NOW } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { anyArrival } from '../store/arrivals.js';
import type { Stretch } from '../store/backlog.js';
import { readClock } from '../store/clock.js';
import {
  HOLDER,
  type Holder,
  HOLDER_COLUMNS,
  subscriptionNamed,
  unknownSubscription,
} from '../store/holders.js';
import { HAS_WAKES } from '../store/ordering/heads.js';
import { HAS_URGENT } from './urgent.js';

const NEEDS = {
  has_arrivals: column.flag,
  has_wakes: column.flag,
  is_held_up: column.flag,
  has_urgent: column.flag,
};

/** A subscription, the time, and what needs a look before a delivery is taken. A caller's transaction omits the last. */
export type Queue = Holder & { now: number } & Partial<column.Row<typeof NEEDS>>;

export function* readQueue(tx: Transaction, name: string): Steps<Queue> {
  if (tx.isInterruptible) return { ...(yield* subscriptionNamed(tx, name)), now: yield* readClock(tx) };
  const queue = yield* tx.row(
    { ...HOLDER, ...NEEDS, now: column.int },
    sql`SELECT ${HOLDER_COLUMNS}, ${NOW} AS now, ${anyArrival(tx)} AS has_arrivals, ${HAS_WAKES} AS has_wakes,
          ${HAS_BLOCKED_QUEUE} AS is_held_up, ${HAS_URGENT} AS has_urgent
        FROM spoolgc_holders h WHERE h.live_name = ${name} AND h.kind = 'subscription'`,
  );
  if (!queue) throw unknownSubscription(name);
  return queue;
}

export function dueOf(holderId: number, now: number): Stretch {
  return { holderId, state: 'queued', only: sql`t.available_at <= ${now}` };
}
