import { isPlainObject } from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { formatId, HIGHEST_ID, idBytes, type Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import type { Operation } from '../db/database.js';
import { onPrimaryKey } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import { Transaction } from '../db/transaction.js';
import { checkFilter, matches } from '../store/filter.js';
import { messageIds } from '../store/references.js';
import type { Scalar } from '../store/settings.js';
import { readTopicSettings } from '../store/topics.js';
import { keyHashOf, readStories, type Story } from '../store/tracking/stories.js';

/** The most stories that one search reads. It can be continued. */
const MOST_EXAMINED = 10_000;
const STORIES_PER_READ = 200;
/** Of several conditions, the one with the fewest stories is used. They are counted up to this. */
const MOST_COUNTED = 1_000;
const MOST_VALUES = 100;

export interface FoundStories {
  readonly stories: Story[];
  readonly next?: Id | undefined;
  readonly reason?: string | undefined;
}

/** A property, and the keys of the values that it may have. */
type Lookup = readonly [name: string, keyHashes: readonly Id[]];

function lookupsIn(filter: object): Lookup[] {
  return Object.entries(filter).flatMap(([name, condition]: [string, unknown]) => {
    const { equals, oneOf } = isPlainObject(condition) ? condition : { equals: condition, oneOf: undefined };
    const values = (equals === undefined ? oneOf : [equals]) as Scalar[] | undefined;
    if (!values || values.length > MOST_VALUES || values.some((value) => Array.isArray(value))) return [];
    return [[name, [...new Set(values.map((value) => keyHashOf(name, value)))]] as const];
  });
}

/** The newest ids below `before` that have one of the keys. */
function* readIds(tx: Transaction, [, keyHashes]: Lookup, before: Id, limit: number): Steps<Id[]> {
  const ids: Id[] = [];
  for (const keyHash of keyHashes) {
    const rows = yield* tx.rows(
      { message_id: column.id },
      sql`SELECT message_id FROM ${onPrimaryKey('spoolgc_story_keys')}
          WHERE key_hash = ${idBytes(keyHash)} AND message_id < ${idBytes(before)} ORDER BY message_id DESC LIMIT ${limit}`,
    );
    ids.push(...messageIds(rows));
  }
  return ids.sort().reverse().slice(0, limit);
}

/** As the message had them, for the filter. */
function nested(tracked: Record<string, Scalar>): Record<string, unknown> {
  const all = Object.assign(Object.create(null), tracked) as Record<string, unknown>;
  for (const [path, value] of Object.entries(tracked)) {
    const names = path.split('.');
    const last = names.pop() ?? '';
    const inner = (outer: Record<string, unknown>, name: string) =>
      (outer[name] = isPlainObject(outer[name]) ? outer[name] : Object.create(null)) as Record<
        string,
        unknown
      >;
    names.reduce(inner, all)[last] = value;
  }
  return all;
}

function* explainNone(
  tx: Transaction,
  lookups: readonly Lookup[],
  example: Story | undefined,
): Steps<string> {
  if (example)
    return `The closest is ${formatId(example.message_id)}, with ${JSON.stringify(example.properties)}. Text never equals a number, and only tracked properties can match.`;
  const topics = [...(yield* readTopicSettings(tx)).values()];
  const tracked = new Set(topics.flatMap(({ tracking }) => tracking?.properties ?? []));
  if (lookups.some(([name]) => tracked.has(name)))
    return 'No such message was published while its topic had tracking, or its story has expired.';
  const others = tracked.size > 0 ? ` Those that are tracked: ${[...tracked].slice(0, 20).join(', ')}.` : '';
  return `No topic tracks the property ${quoted(lookups[0]?.[0])}.${others}`;
}

/** Checks the filter, and returns the search. It finds the newest first. */
export function searchStories(
  given: unknown,
  page: { limit: number; after: Id | undefined },
): Operation<FoundStories> {
  const [filter, lookups] = [checkFilter(given), lookupsIn(given as object)];
  if (!filter || lookups.length === 0) {
    throw new SpoolgcError(
      'INVALID_ARGUMENT',
      'The filter gives no value of a property, so there is nothing to look up.',
      `Give one, as in {"orderId": 1042}, or up to ${MOST_VALUES} with oneOf. For other searches of stored messages, use list.`,
    );
  }
  return function* (tx) {
    let [before, best, fewest] = [page.after ?? HIGHEST_ID, lookups[0] as Lookup, Infinity];
    for (const lookup of lookups.length > 1 ? lookups : []) {
      const { length } = yield* readIds(tx, lookup, before, MOST_COUNTED);
      if (length > 0 && length < fewest) [best, fewest] = [lookup, length];
    }
    const stories: Story[] = [];
    let example: Story | undefined;
    for (let examined = 0; examined < MOST_EXAMINED; examined += STORIES_PER_READ) {
      const ids = yield* readIds(tx, best, before, STORIES_PER_READ);
      for (const story of yield* readStories(tx, ids)) {
        if (!matches(filter, nested(story.properties))) example ??= story;
        else if (stories.length < page.limit) stories.push(story);
        else return { stories, next: stories.at(-1)?.message_id };
      }
      if (ids.length < STORIES_PER_READ)
        return {
          stories,
          reason: stories.length > 0 || page.after ? undefined : yield* explainNone(tx, lookups, example),
        };
      before = ids.at(-1) ?? before;
    }
    return { stories, next: before };
  };
}
