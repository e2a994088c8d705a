import { checkName, invalid, pastLimit } from '../core/arguments.js';
import { escaped, splitAt } from './escapes.js';
import type { SubscriptionSettings } from './settings.js';

// Which topics a subscription covers. One with a single topic has it in its column `topic`. Any other has its list in
// its settings, and in the column a key by which a publish finds it: a mark, and the start that all its topics share.

const MOST_TOPICS = 100;

/** Of calls, services and routes. Only a pattern that starts with one of these covers such topics. */
const BROKER_PREFIXES = ['call:', 'service:', 'route:'];

/** A control character, so that no topic has the name of a key. */
const KEY_MARK = '\u0001';
/** A key ends after one of the first few separators, so that a topic has few keys to look up. */
const KEY_ENDS = /[.:/_-]/g;
const KEY_LEVELS = 4;
/** In UTF-16 units, so that a key fits the column. */
const LONGEST_KEY = 80;

/** A subscription or a retention. */
export interface Covering {
  readonly topic?: string | undefined;
  readonly settings: Pick<SubscriptionSettings, 'topics'>;
}

/** How `subscribe` is given exactly this topic, whatever stars it has. */
export function literalTopic(name: string): string {
  return escaped(name, '*');
}

/** The one topic that this stands for, or undefined if it is a pattern. */
function nameIn(pattern: string): string | undefined {
  const pieces = splitAt(pattern, '*');
  return pieces.length === 1 ? pieces[0] : undefined;
}

/** The `topic` of `subscribe`, as a list without repeats. */
export function checkTopics(value: unknown): string[] {
  const given: unknown[] = Array.isArray(value) ? value : [value];
  if (given.length === 0) throw invalid('topic', value, 'a name, a pattern or a list of one or more');
  if (given.length > MOST_TOPICS) {
    const hint = 'Cover them with a pattern, such as doc.*.';
    throw pastLimit('The subscription has too many topics', given.length, MOST_TOPICS, 'topics', hint);
  }
  // Escapes do not count towards the length, or the longest names could not be written.
  for (const one of given)
    checkName(typeof one === 'string' ? splitAt(one, '*').join('*') : one, "The topic's name");
  return [...new Set(given as string[])];
}

/** Its topics and patterns, as `subscribe` takes them. */
export function topicsOf({ topic, settings }: Covering): string[] {
  return settings.topics ?? (topic ? [literalTopic(topic)] : []);
}

/** The same as the option `topic`: a list only if there are several. */
export function topicOptionOf(holder: Covering): string | string[] {
  const topics = topicsOf(holder);
  return topics.length > 1 ? topics : (topics[0] ?? '');
}

/** The topics that it names outright, without its patterns. */
export function namedTopicsOf(holder: Covering): string[] {
  return topicsOf(holder).flatMap((pattern) => nameIn(pattern) ?? []);
}

/** Takes each piece at the first place where it fits, and never goes back. */
function fits(pattern: string, topic: string): boolean {
  const [first = '', ...others] = splitAt(pattern, '*');
  const last = others.pop();
  if (last === undefined) return topic === first;
  if (!topic.startsWith(first)) return false;
  if (BROKER_PREFIXES.some((prefix) => topic.startsWith(prefix) && !first.startsWith(prefix))) return false;
  let end = first.length;
  for (const piece of others) {
    const start = topic.indexOf(piece, end);
    if (start < 0) return false;
    end = start + piece.length;
  }
  return topic.length - last.length >= end && topic.endsWith(last);
}

/** Whether the holder gets the messages of this topic, its filter aside. */
export function coversTopic(holder: Covering, topic: string): boolean {
  return holder.settings.topics?.some((pattern) => fits(pattern, topic)) ?? holder.topic === topic;
}

function patternKeys(start: string): string[] {
  const keys = [KEY_MARK];
  for (const { index } of start.slice(0, LONGEST_KEY).matchAll(KEY_ENDS)) {
    if (keys.push(KEY_MARK + start.slice(0, index + 1)) > KEY_LEVELS) break;
  }
  return keys;
}

export function isPatternKey(column: string): boolean {
  return column.startsWith(KEY_MARK);
}

/** Every holder that covers the topic has one of these in its column `topic`. */
export function keysOfTopic(topic: string): string[] {
  return [topic, ...patternKeys(topic)];
}

/** What the column `topic` and the settings of a subscription to these topics hold. */
export function storedTopics(topics: string[]): { key: string; topics?: string[] } {
  const name = topics.length === 1 ? nameIn(topics[0] as string) : undefined;
  if (name !== undefined) return { key: name };
  const [first = [], ...others] = topics.map((pattern) => patternKeys(splitAt(pattern, '*')[0] as string));
  return { key: first.findLast((key) => others.every((keys) => keys.includes(key))) as string, topics };
}
