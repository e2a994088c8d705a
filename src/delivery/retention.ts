import { idBytes } from '../core/ids.js';
import { sortsAfter } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import { breathe, type Work } from '../db/work.js';
import { RELEASE_PAGE, releaseBacklog } from '../collector/release.js';
import type { Run } from '../collector/run.js';
import { readBacklog } from '../store/backlog.js';
import { readClock } from '../store/clock.js';
import { readHolders, type Holder } from '../store/holders.js';
import type { Reference } from '../store/references.js';
import { readUsage } from '../store/usage.js';
import { readTopicSettings } from './topics.js';

export function readRetentions(tx: Transaction): Work<Holder[]> {
  return readHolders(tx, sql`h.topic IS NOT NULL AND h.kind = 'retention'`);
}

/** The newest reference that has to go for the holder to fit `limit`. Call it in a snapshot. */
function* findNewestSurplus(tx: Transaction, holderId: number, limit: number): Work<Reference | undefined> {
  let surplus = (yield* readUsage(tx)).usage.of(holderId).bytes - limit;
  let newest: Reference | undefined;
  while (surplus > 0) {
    const page = yield* readBacklog(tx, { holderId, state: 'held', after: newest, limit: RELEASE_PAGE });
    // The figure has drifted: better to keep too much than to release what the limit allows.
    if (page.length === 0) return undefined;
    for (const reference of page) {
      if (surplus <= 0) break;
      surplus -= reference.size;
      newest = reference;
    }
    yield* breathe();
  }
  return newest;
}

/** Releases the retained messages that are past their topic's age or size, and says how many. */
export async function applyRetention(run: Run): Promise<number> {
  const { topics, holders, now } = await run.db.read(function* (tx) {
    return {
      topics: yield* readTopicSettings(tx),
      holders: yield* readRetentions(tx),
      now: yield* readClock(tx),
    };
  });
  let released = 0;
  for (const { id, topic = '' } of holders) {
    const release = async (only: Sql) =>
      (released += (await releaseBacklog(run, id, { only, states: ['held'] })).messages);
    const { age, bytes } = topics.get(topic)?.retention ?? {};
    if (age !== undefined) await release(sql`t.available_at <= ${now - age}`);
    // A boundary rather than an amount, so that two runs at once release no more than one.
    const newest = bytes !== undefined && (await run.db.snapshot((tx) => findNewestSurplus(tx, id, bytes)));
    if (!newest) continue;
    const kept = sortsAfter({
      't.available_at': newest.available_at,
      't.message_id': idBytes(newest.message_id),
    });
    await release(sql`t.available_at <= ${newest.available_at} AND NOT ${kept}`);
  }
  return released;
}
