import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { UPLOADS } from './holders.js';

// The store's own transactions pass a gate before they read a route. Whoever closes it has waited for all that went
// by an older one. No application's transaction ever takes part, so the gate is never in use for long.

/** Its lock is that of a row which every store has, and which nothing else changes. */
function lockGate(tx: Transaction, mode: 'shared' | 'exclusive'): Steps<void> {
  return tx.defer(tx.db.engine.dialect.lockRow('spoolgc_holders', UPLOADS, mode));
}

/** Galera shares no locks between its nodes, so there only two changes of the row conflict. */
function swing(tx: Transaction): Steps<void> {
  return tx.defer(sql`UPDATE spoolgc_holders SET revision = (revision + 1) % 1000000 WHERE id = ${UPLOADS}`);
}

/** Reads a route that stays current until the transaction ends. On Galera that is only so if it `mustHold`. */
export function* throughGate<T>(
  tx: Transaction,
  read: () => Steps<T>,
  mustHold: (route: T) => boolean,
): Steps<T> {
  if (tx.db.isCluster) {
    const route = yield* read();
    if (!mustHold(route)) return route;
    yield* swing(tx);
  } else if (!tx.db.engine.hasOneWriter) yield* lockGate(tx, 'shared');
  return yield* read();
}

/** It stays closed until the transaction ends. */
export function* closeGate(tx: Transaction): Steps<void> {
  if (tx.db.isCluster) yield* swing(tx);
  else if (!tx.db.engine.hasOneWriter) yield* lockGate(tx, 'exclusive');
}
