import type { Run } from '../batch/run.js';
import { idBytes } from '../core/ids.js';
import { sortsAfter } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import { breathe, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readBacklog, type Stretch } from '../store/backlog.js';
import { readClock } from '../store/clock.js';
import { readRetentions } from '../store/holder-lists.js';
import type { Reference } from '../store/references.js';
import { readTopicSettings } from '../store/topics.js';
import { readUsage, type Usage } from '../store/usage.js';
import { RELEASE_PAGE, releaseStretches } from './release.js';

/** The newest reference that has to go for the holder to fit `limit`. */
function* findNewestSurplus(
  tx: Transaction,
  holderId: number,
  held: Usage,
  limit: number,
): Steps<Reference | undefined> {
  let surplus = held.bytes - limit;
  let newest: Reference | undefined;
  // As many as would do at their average size, and more each time that this falls short.
  let wanted = Math.max(1, Math.ceil((held.messages * surplus) / held.bytes));
  for (; surplus > 0; wanted *= 2) {
    const range = { holderId, state: 'held', after: newest, limit: Math.min(wanted, RELEASE_PAGE) } as const;
    const page: Reference[] = yield* readBacklog(tx, range);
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

/** A boundary rather than an amount, so that two runs at once release no more than one. */
function upTo({ available_at, message_id }: Reference): Sql {
  const kept = sortsAfter({ 't.available_at': available_at, 't.message_id': idBytes(message_id) });
  return sql`t.available_at <= ${available_at} AND NOT ${kept}`;
}

/** What each topic retains past its age or size. One with nothing costs no statement. Call it in a snapshot. */
function* findSurplus(tx: Transaction, run: Run): Steps<Stretch[]> {
  const retentions = yield* readRetentions(tx);
  if (retentions.length === 0) return [];
  const topics = yield* readTopicSettings(tx);
  const bySize = retentions.filter(({ topic }) => topics.get(topic)?.retention?.bytes !== undefined);
  const sizes =
    bySize.length > 0
      ? (yield* readUsage(
          tx,
          bySize.map(({ id }) => id),
        )).usage
      : undefined;
  const now = yield* readClock(tx);

  const stretches: Stretch[] = [];
  for (const { id: holderId, topic, oldest } of retentions) {
    if (run.isOver()) break;
    const { age = Infinity, bytes = Infinity } = topics.get(topic)?.retention ?? {};
    const newest = sizes && (yield* findNewestSurplus(tx, holderId, sizes.of(holderId), bytes));
    if (newest && newest.available_at > now - age)
      stretches.push({ holderId, state: 'held', only: upTo(newest) });
    else if (oldest <= now - age)
      stretches.push({ holderId, state: 'held', only: sql`t.available_at <= ${now - age}` });
  }
  return stretches;
}

/** Releases the retained messages that are past their topic's age or size, and says how many. */
export async function applyRetention(run: Run): Promise<number> {
  return (
    await releaseStretches(run, await run.db.snapshot((tx) => findSurplus(tx, run)), { ending: 'released' })
  ).messages;
}
