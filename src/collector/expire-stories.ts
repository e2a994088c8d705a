import { Run } from '../batch/run.js';
import { chunked, groupBy, sumOf } from '../core/collections.js';
import { idBytes, type Id } from '../core/ids.js';
import { SECOND } from '../core/time.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE, onIndex, onPrimaryKey } from '../db/dialect.js';
import { KEYS_PER_LIST } from '../db/key-list.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import { messageIds } from '../store/references.js';
import { storedAmong } from '../store/spool.js';
import { bucketOf, eventsByKeys, HAS_STORY } from '../store/tracking/events.js';
import {
  readStories,
  storiesOf,
  storyKeysByKeys,
  storyKeysOf,
  type Story,
} from '../store/tracking/stories.js';
import { recordUsage, STORIES, UsageSums } from '../store/usage.js';

// A story lasts while its message is stored, and for its topic's time after its last event.

const STORIES_PER_BATCH = 500;

const EVENT_ROW = { lowest_id: column.id, id: column.id, highest_id: column.id, occurred_at: column.int };
type EventRow = column.Row<typeof EVENT_ROW>;

/** Those that may list any of the ids, which are in order and of one bucket. */
function readEventRows(tx: Transaction, ids: readonly Id[]): Steps<EventRow[]> {
  const [first = '', last = ''] = [ids[0], ids.at(-1)];
  return tx.rows(
    EVENT_ROW,
    sql`SELECT lowest_id, id, highest_id, occurred_at FROM ${onPrimaryKey('spoolgc_story_events')}
        WHERE lowest_id >= ${idBytes(bucketOf(first).lowest)} AND lowest_id <= ${idBytes(last)} AND highest_id >= ${idBytes(first)}`,
  );
}

/** Deletes those of the rows that list no message with a story. */
export function* deleteOrphanEvents(
  tx: Transaction,
  rows: readonly { lowest_id: Id; id: Id }[],
): Steps<void> {
  for (const batch of chunked(rows, KEYS_PER_LIST)) {
    const orphans = yield* tx.rows(
      { lowest_id: column.id, id: column.id },
      sql`SELECT t.lowest_id, t.id FROM ${eventsByKeys(batch).rows} WHERE NOT ${HAS_STORY}`,
    );
    if (orphans.length > 0) yield* tx.defer(eventsByKeys(orphans).remove);
  }
}

function* expireBatch(tx: Transaction, now: number): Steps<{ seen: number; expired: number }> {
  const due = yield* tx.rows(
    { message_id: column.id },
    sql`SELECT message_id FROM ${onIndex('spoolgc_stories', 'spoolgc_stories_by_due')} WHERE due_at <= ${now}
        ORDER BY due_at LIMIT ${STORIES_PER_BATCH}`,
  );
  // Collectors take turns, since they begin with the same rows. Otherwise each could leave a row of events to the other.
  const stories = (yield* readStories(tx, messageIds(due).sort(), FOR_UPDATE)).filter(
    ({ due_at }) => due_at <= now,
  );
  if (stories.length === 0) return { seen: due.length, expired: 0 };
  const stored = yield* storedAmong(tx, messageIds(stories));
  const [ended, touched, later] = [[] as Story[], [] as EventRow[], [] as { id: Id; dueAt: number }[]];
  for (const neighbours of groupBy(stories, ({ message_id }) => bucketOf(message_id).lowest).values()) {
    const rows = yield* readEventRows(tx, messageIds(neighbours));
    const newestFirst = rows.toSorted((a, b) => b.occurred_at - a.occurred_at);
    const before = ended.length;
    for (const story of neighbours) {
      const { message_id: id, kept_for } = story;
      const last = newestFirst.find((row) => row.lowest_id <= id && id <= row.highest_id)?.occurred_at ?? 0;
      const dueAt = (stored.has(id) ? now : last) + kept_for;
      if (dueAt > now) later.push({ id, dueAt: Math.ceil(dueAt / SECOND) * SECOND });
      else ended.push(story);
    }
    if (ended.length > before) for (const row of rows) touched.push(row);
  }
  for (const [dueAt, alike] of groupBy(later, (one) => one.dueAt))
    yield* tx.defer(storiesOf(alike.map(({ id }) => id)).update(tx.db, sql`due_at = ${dueAt}`));
  if (ended.length > 0) {
    yield* tx.defer(storiesOf(messageIds(ended)).remove);
    for (const keys of chunked(ended.flatMap(storyKeysOf), KEYS_PER_LIST))
      yield* tx.defer(storyKeysByKeys(keys).remove);
    yield* deleteOrphanEvents(tx, touched);
    yield* recordUsage(
      tx,
      new UsageSums().add(STORIES, -ended.length, -sumOf(ended, ({ weight }) => weight)),
    );
  }
  return { seen: due.length, expired: ended.length };
}

/** Says how many stories it has deleted. */
export async function expireStories(run: Run): Promise<number> {
  const now = await run.db.read(readClock);
  for (let expired = 0; ;) {
    const batch = await run.batch((tx) => expireBatch(tx, now));
    expired += batch?.expired ?? 0;
    if (!batch || batch.seen < STORIES_PER_BATCH) return expired;
  }
}
