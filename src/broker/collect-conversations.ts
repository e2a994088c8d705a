import type { Run } from '../batch/run.js';
import { sweep } from '../batch/sweep.js';
import { idBytes, type Id } from '../core/ids.js';
import { MINUTE } from '../core/time.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE_SKIP_LOCKED, onIndex, sortsAfter } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import { readUnread } from './conversations.js';
import { END, ERROR, handOver, transmit } from './dialog.js';
import { endpointsOf, farHandle, NEVER, readEndpoints, updateEndpoint, type Endpoint } from './endpoints.js';
import { refusalOf } from './refusals.js';

const PAGE = 100;
const TIMED_OUT = { type: ERROR, body: 'The conversation has timed out.' };

interface Due {
  readonly due_at: number;
  readonly handle: Id;
}

/**
 * Takes a locked endpoint one step towards its end, and says whether it is gone.
 *
 * It goes only once both sides have said that they end. Each side's messages arrive in order, so by then no
 * repeat of an earlier one can come and begin the conversation anew.
 */
function* advance(tx: Transaction, endpoint: Endpoint, now: number): Steps<boolean> {
  const { handle, closed, far_closed, expires_at, created_at } = endpoint;
  const lookAgainAt = (time: number) => updateEndpoint(tx, handle, sql`due_at = ${time}`);
  if (!far_closed) {
    if (closed) yield* lookAgainAt(NEVER);
    else if (expires_at <= now) {
      yield* handOver(tx, endpoint, TIMED_OUT);
      yield* transmit(tx, endpoint, TIMED_OUT);
    }
    return false;
  }
  // Whoever reads what is left may still answer, and must find the conversation.
  if ((yield* readUnread(tx, endpoint, 1)).ids.length > 0) {
    yield* lookAgainAt(now + Math.min(10 * MINUTE, Math.floor((now - created_at) / 10)));
    return false;
  }
  if (!closed) yield* transmit(tx, endpoint, { type: END, body: '' });
  yield* tx.defer(endpointsOf([handle]).remove);
  return true;
}

function* advanceAll(tx: Transaction, due: Due[]) {
  const now = yield* readClock(tx);
  let collected = 0;
  for (const { handle } of due) {
    const pair = yield* readEndpoints(tx, [handle, farHandle(handle)], FOR_UPDATE_SKIP_LOCKED);
    const endpoint = pair.get(handle);
    if (!endpoint) continue;
    const needsFar = !endpoint.is_remote && !endpoint.closed && !pair.has(farHandle(handle));
    if (needsFar && (yield* readEndpoints(tx, [farHandle(handle)])).size > 0) continue;
    // Refused only while the route is missing, which the next run finds again.
    yield* refusalOf(tx, function* () {
      collected += Number(yield* advance(tx, endpoint, now));
    });
  }
  return { locked: [], collected };
}

/** Ends the conversations that have timed out, and deletes those that are over. Says how many endpoints went. */
export async function collectConversations(run: Run): Promise<number> {
  let collected = 0;
  // One side's going makes the other's due.
  for (let before = -1; collected > before;) {
    before = collected;
    const now = await run.db.read(readClock);
    await sweep(run, {
      pageSize: PAGE,
      page: (tx, after: Due | undefined) =>
        tx.rows(
          { due_at: column.int, handle: column.id },
          sql`SELECT due_at, handle FROM ${onIndex('spoolgc_conversations', 'spoolgc_conversations_by_due')}
              WHERE due_at <= ${now} AND ${after ? sortsAfter({ ...after, handle: idBytes(after.handle) }) : sql`1 = 1`}
              ORDER BY due_at, handle LIMIT ${PAGE}`,
        ),
      work: advanceAll,
      committed: (result) => (collected += result.collected),
    });
    if (before > 0) break;
  }
  return collected;
}
