import { isPlainObject } from '../core/arguments.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { formatId, HIGHEST_ID, idBytes, type Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import type { Operation } from '../db/database.js';
import { onPrimaryKey } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { checkFilter, isAlternatives, isNegation, matches } from '../store/filter.js';
import { messageIds } from '../store/references.js';
import type { Filter, Scalar } from '../store/settings.js';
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

/**
 * Whether a story passes a filter. A story knows nothing of a property that is not tracked, not even that it was
 * absent, so where the answer depends on one, this returns its name.
 */
function judge(filter: Filter, story: Story, tracked: readonly string[]): boolean | string {
  const undecided = (verdicts: (boolean | string)[]) => verdicts.find((one) => typeof one === 'string');
  const all = Object.entries(filter).map(([name, condition]) => {
    if (isAlternatives(name, condition)) {
      const any = condition.map((one) => judge(one, story, tracked));
      return any.includes(true) || (undecided(any) ?? false);
    }
    if (isNegation(name, condition)) {
      const inner = judge(condition as Filter, story, tracked);
      return typeof inner === 'string' ? inner : !inner;
    }
    const isKept = Object.hasOwn(story.properties, name);
    if (!isKept && !tracked.includes(name)) return name;
    return matches({ value: condition }, isKept ? { value: story.properties[name] } : {});
  });
  return !all.includes(false) && (undecided(all) ?? true);
}

/** A story that was looked up and did not pass, and the untracked property that it may have failed for. */
type Miss = readonly [story: Story, untracked: string | false];

function explainNone(tracked: ReadonlySet<string>, [name]: Lookup, miss: Miss | undefined): string {
  if (miss) {
    const [{ message_id, properties, topic }, untracked] = miss;
    const cause =
      untracked === false
        ? 'Text never equals a number.'
        : `Its topic ${quoted(topic)} does not track ${quoted(untracked)}, so leave that out of the filter.`;
    return `The closest is ${formatId(message_id)}, with ${JSON.stringify(properties)}. ${cause}`;
  }
  if (tracked.has(name))
    return 'No such message was published while its topic had tracking, or its story has expired.';
  const others = tracked.size > 0 ? ` Those that are tracked: ${[...tracked].slice(0, 20).join(', ')}.` : '';
  return `No topic tracks the property ${quoted(name)}.${others}`;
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
      if (length < fewest) [best, fewest] = [lookup, length];
    }
    const stories: Story[] = [];
    const topics = yield* readTopicSettings(tx);
    const trackedBy = (topic: string) => topics.get(topic)?.tracking?.properties ?? [];
    let miss: Miss | undefined;
    for (let examined = 0; examined < MOST_EXAMINED; examined += STORIES_PER_READ) {
      const ids = yield* readIds(tx, best, before, STORIES_PER_READ);
      const found = yield* readStories(tx, ids);
      for (const story of found.toSorted((a, b) => (a.message_id < b.message_id ? 1 : -1))) {
        const verdict = judge(filter, story, trackedBy(story.topic));
        if (verdict !== true) miss ??= [story, verdict];
        else if (stories.length < page.limit) stories.push(story);
        else return { stories, next: stories.at(-1)?.message_id };
      }
      if (ids.length < STORIES_PER_READ) {
        if (stories.length > 0 || page.after) return { stories };
        return { stories, reason: explainNone(new Set([...topics.keys()].flatMap(trackedBy)), best, miss) };
      }
      before = ids.at(-1) ?? before;
    }
    return { stories, next: before };
  };
}
