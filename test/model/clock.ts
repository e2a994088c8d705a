import { readClock } from '../../src/store/clock.js';
import { MARKED, replayingNames } from './bookkeeping.js';
import type { Real } from './command.js';
import type { Model } from './model.js';

/** Waits for the database's next millisecond, so that what follows is later there too. */
export async function nextMoment(model: Model, { store }: Real) {
  const start = await store.context.db.read(readClock);
  while ((await store.context.db.read(readClock)) <= start);
  model.now += 1;
}

/** Makes everything in the store older, as if that much time had passed. */
export async function letPass(model: Model, real: Real, ms: number) {
  const { db, store } = real;
  // A replayed delivery's age counts from the replay.
  if ((await replayingNames(real)).length > 0) await store.context.bookkeeping.catchUp();
  const earlier = (...columns: string[]) => columns.map((name) => `${name} = ${name} - ${ms}`).join(', ');
  await db.query(`UPDATE spoolgc_refs SET ${earlier('created_at', 'expires_at')}`);
  await db.query(`UPDATE spoolgc_refs SET ${earlier('available_at')} WHERE lease_token <> ${MARKED}`);
  for (const table of ['arrivals', 'spool', 'holders'])
    await db.query(`UPDATE spoolgc_${table} SET ${earlier('created_at')}`);
  for (const { id, header } of await db.query(
    "SELECT id, header FROM spoolgc_arrivals WHERE kind = 'references'",
  )) {
    const { holderId, changed } = JSON.parse(String(header));
    const moved = { holderId, changed: changed.map(([message, end]) => [message, end && end - ms]) };
    await db.query('UPDATE spoolgc_arrivals SET header = ? WHERE id = ?', [JSON.stringify(moved), id]);
  }
  await db.query(`UPDATE spoolgc_deadlines SET ${earlier('expires_at')}`);
  await db.query(`UPDATE spoolgc_idempotency_keys SET ${earlier('expires_at')}`);
  // A lease carries a copy of its reference.
  for (const { delivery } of model.deliveries) {
    const reference = delivery.lease.reference as { expires_at?: number };
    if (reference.expires_at !== undefined) reference.expires_at -= ms;
  }
  model.now += ms;
}
