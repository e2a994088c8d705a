import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readBacklog, type Place } from './backlog.js';
import { retentionsFor } from './holder-lists.js';
import type { Reference } from './references.js';
import type { Covering } from './topic-patterns.js';

const oldestFirst = (a: Place, b: Place) =>
  a.available_at - b.available_at || (a.message_id < b.message_id ? -1 : 1);

/** The next references that retain messages of a subscription's topics, oldest first across all those topics. */
export function* readRetained(
  tx: Transaction,
  subscription: Covering,
  after: Place | undefined,
  limit: number,
): Steps<Reference[]> {
  let page: Reference[] = [];
  for (const { id } of yield* retentionsFor(tx, subscription)) {
    const last = page[limit - 1];
    const only = last && sql`t.available_at <= ${last.available_at}`;
    const more = yield* readBacklog(tx, { holderId: id, state: 'held', after, only, limit });
    page = [...page, ...more].sort(oldestFirst).slice(0, limit);
  }
  return page;
}
