import { createHash } from 'node:crypto';
import { ID_BYTES, idBytes, type Id } from '../../core/ids.js';
import { LIMITS } from '../../core/limits.js';
import * as column from '../../db/columns.js';
import { onConflictKeep } from '../../db/dialect.js';
import { byIds, byKeys, type KeyList } from '../../db/key-list.js';
import { NOTHING, raw, sql, type Sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import { Transaction } from '../../db/transaction.js';
import { valueAt } from '../filter.js';
import type { Scalar, Tracking } from '../settings.js';
import { STORIES, UsageSums } from '../usage.js';

// A story is what a topic with tracking keeps of a message: this row, a key for each tracked property, and its events.

/** About how many bytes the rows of a story take besides their text, for each thing that it has. */
const WEIGHT = { story: 120, key: 50, holder: 50 };
/** A story is first looked at this much later than it could end, so that the usual one is looked at only once. */
const SLACK = 1 / 16;

const STORY = {
  message_id: column.id,
  topic: column.text,
  created_at: column.int,
  size: column.int,
  properties: column.json<Record<string, Scalar>>(),
  holders: column.json<number[]>(),
  weight: column.int,
  kept_for: column.int,
  due_at: column.int,
};

export type Story = column.Row<typeof STORY>;

const STORY_COLUMNS = raw(
  Object.keys(STORY)
    .map((name) => `t.${name}`)
    .join(', '),
);

export function storiesOf(ids: readonly Id[]): KeyList {
  return byIds('spoolgc_stories', 'message_id', ids);
}

/** The number 5 and the text "5" have the same key, so that a search for one can point to the other. */
export function keyHashOf(name: string, value: Scalar): Id {
  return createHash('sha256')
    .update(`${name}\n${String(value)}`)
    .digest('hex')
    .slice(0, 2 * ID_BYTES);
}

export type StoryKey = [keyHash: Id, messageId: Id];

export function storyKeysOf({
  message_id,
  properties,
}: Pick<Story, 'message_id' | 'properties'>): StoryKey[] {
  return Object.entries(properties).map(([name, value]) => [keyHashOf(name, value), message_id]);
}

export function storyKeysByKeys(keys: readonly StoryKey[]): KeyList {
  return byKeys('spoolgc_story_keys', { key_hash: 'id', message_id: 'id' }, keys);
}

export function insertStoryKeys(tx: Transaction, keys: readonly StoryKey[], onConflict?: Sql): Steps<void> {
  const rows = keys.map((key) => key.map(idBytes));
  return tx.insert('spoolgc_story_keys (key_hash, message_id)', rows, onConflict);
}

function trackedProperties(json: string, names: readonly string[]): Record<string, Scalar> {
  const all = names.length > 0 ? (JSON.parse(json) as Record<string, unknown>) : {};
  const isKept = (value: unknown) =>
    typeof value === 'string'
      ? value.length <= LIMITS.trackedValueLength
      : value === null || /number|boolean/.test(typeof value);
  const found = names.map((name) => [name, valueAt(all, name)] as const).filter(([, value]) => isKept(value));
  return Object.fromEntries(found) as Record<string, Scalar>;
}

export interface Published {
  readonly id: Id;
  readonly createdAt: number;
  readonly size: number;
  /** As JSON. */
  readonly properties: string;
  /** None if no filter wanted it. */
  readonly holderIds: readonly number[];
}

/** In the transaction that routes them. It adds what they weigh to `usage`. */
export function* beginStories(
  tx: Transaction,
  topic: string,
  tracking: Tracking,
  messages: readonly Published[],
  usage: UsageSums,
): Steps<void> {
  const keys: StoryKey[] = [];
  const rows = messages.map(({ id, createdAt, size, properties: all, holderIds }) => {
    const properties = trackedProperties(all, tracking.properties ?? []);
    const [json, own] = [JSON.stringify(properties), storyKeysOf({ message_id: id, properties })];
    const weight =
      WEIGHT.story + topic.length + json.length + WEIGHT.key * own.length + WEIGHT.holder * holderIds.length;
    keys.push(...own);
    usage.add(STORIES, 1, weight);
    const dueAt = createdAt + Math.ceil(tracking.for * (1 + SLACK));
    return [
      idBytes(id),
      topic,
      createdAt,
      size,
      json,
      JSON.stringify(holderIds),
      weight,
      tracking.for,
      dueAt,
    ];
  });
  // One that no filter wanted has no spool row, so after an unanswered commit it may be written again.
  const again = messages.some(({ holderIds }) => holderIds.length === 0);
  yield* tx.insert(
    `spoolgc_stories (${Object.keys(STORY).join(', ')})`,
    rows,
    again ? onConflictKeep('spoolgc_stories', 'size') : undefined,
  );
  yield* insertStoryKeys(tx, keys, again ? onConflictKeep('spoolgc_story_keys', 'key_hash') : undefined);
}

export function* readStories(tx: Transaction, ids: readonly Id[], lock = NOTHING): Steps<Story[]> {
  return ids.length === 0
    ? []
    : yield* tx.rows(STORY, sql`SELECT ${STORY_COLUMNS} FROM ${storiesOf(ids).rows} ${lock}`);
}

/** Those whose new references must have `is_tracked`. */
export function* trackedAmong(tx: Transaction, ids: readonly Id[]): Steps<Set<Id>> {
  const rows = yield* tx.rows(
    { message_id: column.id },
    sql`SELECT t.message_id FROM ${storiesOf(ids).rows}`,
  );
  return new Set(rows.map(({ message_id }) => message_id));
}
