import type { Store } from '../../src/index.js';
import { idsIn, storedIds } from '../support/collecting.js';
import type { Real } from './command.js';

/** The `lease_token` of a reference that its holder has let go of, until the bookkeeping deletes it. */
export const MARKED = -2;

/** As if its process ended after each commit. The bookkeeping then wait for a command, and a seed repeats its run. */
export function withoutBackground(store: Store): Store {
  Object.assign(store.context.bookkeeping, { expectArrivals() {}, expectReleases() {}, noteLogged() {} });
  return store;
}

/** What a removed holder has is left for the collector. */
export async function areBooksBehind({ db }: Real): Promise<boolean> {
  const [{ n }] = await db.query(
    `SELECT (SELECT COUNT(*) FROM spoolgc_arrivals) + (SELECT COUNT(*) FROM spoolgc_spool WHERE size < 0)
       + (SELECT COUNT(*) FROM spoolgc_refs r JOIN spoolgc_holders h ON h.id = r.holder_id
          WHERE h.live_name IS NOT NULL AND (r.size < 0 OR r.lease_token = ${MARKED})) AS n`,
  );
  return Number(n) > 0;
}

/** The messages of finished calls that are not routed yet. */
export async function arrivedIds({ db }: Real): Promise<string[]> {
  const rows = await db.query(
    `SELECT a.id FROM spoolgc_arrivals a JOIN spoolgc_arrivals t ON t.id = COALESCE(a.ticket, a.id)
     WHERE a.kind = 'message' AND t.ticket IS NULL`,
  );
  return rows.flatMap(({ id }) => idsIn(id));
}

/** Routed or not. */
export async function presentIds(real: Real): Promise<string[]> {
  return [...new Set([...(await storedIds(real.db)), ...(await arrivedIds(real))])].sort();
}

/** The subscriptions that are yet to be given what their topic retains. */
export async function replayingNames({ db }: Real): Promise<string[]> {
  const rows = await db.query(
    'SELECT name FROM spoolgc_holders WHERE replaying = 1 AND live_name IS NOT NULL',
  );
  return rows.map(({ name }) => String(name));
}

export async function haveRemovedHoldersReferences({ db }: Real): Promise<boolean> {
  const rows = await db.query(
    'SELECT 1 FROM spoolgc_refs r JOIN spoolgc_holders h ON h.id = r.holder_id WHERE h.live_name IS NULL LIMIT 1',
  );
  return rows.length > 0;
}
