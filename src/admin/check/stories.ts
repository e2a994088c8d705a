import { deleteOrphanEvents } from '../../collector/expire-stories.js';
import { chunked } from '../../core/collections.js';
import { idBytes, type Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import { FOR_UPDATE, onConflictKeep, onPrimaryKey, sortsAfter } from '../../db/dialect.js';
import { KEYS_PER_LIST } from '../../db/key-list.js';
import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { messageIds } from '../../store/references.js';
import { HAS_STORY } from '../../store/tracking/events.js';
import {
  insertStoryKeys,
  readStories,
  storyKeysByKeys,
  storyKeysOf,
  trackedAmong,
  type Story,
  type StoryKey,
} from '../../store/tracking/stories.js';
import type { Damage } from './findings.js';

const ROWS_PER_STEP = 200;

/** Finds the stories that a search by their properties would miss. */
export function* examineStories(
  tx: Transaction,
  after: Id | undefined,
): Steps<{ damage: Damage[]; next: Id | undefined }> {
  const rows = yield* tx.rows(
    { message_id: column.id, properties: column.text },
    sql`SELECT message_id, properties FROM ${onPrimaryKey('spoolgc_stories')}
        WHERE message_id > ${idBytes(after ?? '')} ORDER BY message_id LIMIT ${ROWS_PER_STEP}`,
  );
  const missing: StoryKey[] = [];
  const keys = rows.flatMap(({ message_id, properties }) =>
    storyKeysOf({ message_id, properties: JSON.parse(properties) as Story['properties'] }),
  );
  for (const batch of chunked(keys, KEYS_PER_LIST)) {
    const found = yield* tx.rows(
      { key_hash: column.id, message_id: column.id },
      sql`SELECT t.key_hash, t.message_id FROM ${storyKeysByKeys(batch).rows}`,
    );
    const present = new Set(found.map(({ key_hash, message_id }) => key_hash + message_id));
    missing.push(...batch.filter((key) => !present.has(key.join(''))));
  }
  const ids = [...new Set(missing.map(([, id]) => id))];
  function* mend(own: Transaction): Steps<void> {
    const still = new Set(messageIds(yield* readStories(own, ids, FOR_UPDATE)));
    const wanted = missing.filter(([, id]) => still.has(id));
    yield* insertStoryKeys(own, wanted, onConflictKeep('spoolgc_story_keys', 'key_hash'));
  }
  return {
    damage: [{ kind: 'unlisted-story', count: ids.length, ids, mend }],
    next: rows[ROWS_PER_STEP - 1]?.message_id,
  };
}

/** Finds the keys that no expiry would ever delete. */
export function* examineStoryKeys(
  tx: Transaction,
  after: StoryKey | undefined,
): Steps<{ damage: Damage[]; next: StoryKey | undefined }> {
  const rest = after
    ? sortsAfter({ key_hash: idBytes(after[0]), message_id: idBytes(after[1]) })
    : sql`1 = 1`;
  const rows = yield* tx.rows(
    { key_hash: column.id, message_id: column.id },
    sql`SELECT key_hash, message_id FROM ${onPrimaryKey('spoolgc_story_keys')} WHERE ${rest}
        ORDER BY key_hash, message_id LIMIT ${KEYS_PER_LIST}`,
  );
  const keys = rows.map(({ key_hash, message_id }): StoryKey => [key_hash, message_id]);
  const tracked = yield* trackedAmong(tx, messageIds(rows));
  const orphans = keys.filter(([, id]) => !tracked.has(id));
  const mend = (own: Transaction) => own.defer(storyKeysByKeys(orphans).remove);
  return {
    damage: [{ kind: 'orphan-story-row', count: orphans.length, mend }],
    next: keys[KEYS_PER_LIST - 1],
  };
}

type EventKey = { lowest_id: Id; id: Id };

/** The same for the events. */
export function* examineStoryEvents(
  tx: Transaction,
  after: EventKey | undefined,
): Steps<{ damage: Damage[]; next: EventKey | undefined }> {
  const rest = after
    ? sortsAfter({ lowest_id: idBytes(after.lowest_id), id: idBytes(after.id) })
    : sql`1 = 1`;
  const rows = yield* tx.rows(
    { lowest_id: column.id, id: column.id, has_story: column.flag },
    sql`SELECT lowest_id, id, ${HAS_STORY} AS has_story FROM ${onPrimaryKey('spoolgc_story_events', 't')} WHERE ${rest}
        ORDER BY lowest_id, id LIMIT ${KEYS_PER_LIST}`,
  );
  const orphans = rows.filter(({ has_story }) => !has_story);
  const mend = (own: Transaction) => deleteOrphanEvents(own, orphans);
  return {
    damage: [{ kind: 'orphan-story-row', count: orphans.length, mend }],
    next: rows[KEYS_PER_LIST - 1],
  };
}
