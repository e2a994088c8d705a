import type { Run } from '../batch/run.js';
import { settlesWithin } from '../core/time.js';
import * as column from '../db/columns.js';
import { sql } from '../db/sql.js';
import { arrivalsInOrder } from '../store/arrivals.js';
import type { Bookkeeping } from '../store/bookkeeping.js';

/** How long the routing may go without progress, in milliseconds, before it counts as locked. */
const STALL = 5_000;
const LOOK_INTERVAL = 50;

/** Has the arrivals routed, as a part of a run. The routing itself goes on if the run is stopped. */
export async function catchUpFor(run: Run, bookkeeping: Bookkeeping): Promise<void> {
  const oldest = async () =>
    (await run.db.read((tx) => tx.row({ id: column.id }, sql`SELECT id FROM ${arrivalsInOrder(tx)} LIMIT 1`)))
      ?.id;
  let seen = await oldest();
  if (seen === undefined || run.isOver()) return;
  const routed = bookkeeping.catchUp();
  for (let since = performance.now(); !(await settlesWithin(routed, LOOK_INTERVAL));) {
    if (run.isOver()) return;
    if (performance.now() - since < STALL) continue;
    const now = await oldest();
    if (now === seen) {
      run.leftLocked('what has arrived');
      return;
    }
    [seen, since] = [now, performance.now()];
  }
  await routed;
}
