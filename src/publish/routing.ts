import { SpoolgcError } from '../core/errors.js';
import * as column from '../db/columns.js';
import { NOW } from '../db/dialect.js';
import { list, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { anyArrival } from '../store/arrivals.js';
import { matches } from '../store/filter.js';
import { holdersOfTopic, kindOf } from '../store/holders.js';
import type { LogNumber } from '../store/ledger/ledger.js';
import { ACTIVE_LOG, logNumber } from '../store/ledger/logs.js';
import { readMessageType, type MessageType } from '../store/message-types.js';
import { SEQUENCE } from '../store/ordering/queues.js';
import type { Reliability } from '../store/reliability.js';
import type { StoreSettings, TopicSettings } from '../store/settings.js';
import { keysOfTopic } from '../store/topic-patterns.js';
import type { Draft } from './draft.js';
import { FilterIndex } from './filter-index.js';
import {
  areCurrent,
  BY_TOPIC,
  currentVersions,
  FEW_HOLDERS,
  groupsOf,
  KEYED_ROW,
  KnownHolders,
  STAMP,
  type Group,
  type Recipient,
} from './known-holders.js';
import type { Upload } from './upload.js';

export type { Recipient };

/** All that a publish to one topic has to know. */
export interface Routing {
  readonly topic: string;
  readonly now: number;
  readonly log: LogNumber;
  readonly storeSettings: StoreSettings;
  readonly topicSettings: TopicSettings;
  readonly topicRevision: number;
  readonly holders: readonly Recipient[];
  readonly hasArrivals: boolean;
}

const ROUTING = {
  now: column.int,
  log: logNumber,
  store_settings: column.json<StoreSettings>(),
  topic_settings: column.nullable(column.json<TopicSettings>()),
  topic_revision: column.optionalInt,
  has_arrivals: column.flag,
  versions: column.optionalText,
  ...KEYED_ROW,
};

function isAmong(keys: readonly string[]): (column: Sql) => Sql {
  // No holder has an empty topic.
  return (name) => sql`${name} IN (${list(keys.length > 0 ? keys : [''])})`;
}

/** A long value is sent beside only the first of the holders `h` that are under these keys. */
function inOneRow(value: Sql, keys: readonly string[]): Sql {
  const first = sql`SELECT MIN(f.id) FROM ${BY_TOPIC('f')} WHERE ${isAmong(keys)(sql`f.topic`)}`;
  return sql`CASE WHEN h.id IS NULL OR h.id = (${first}) THEN ${value} END`;
}

/** One statement, since this is half of the round trips of a publish. It takes a second if `kept` is out of date. */
function* readRoutingHere(tx: Transaction, topic: string, kept?: readonly Group[]): Steps<Routing> {
  const [known, keys] = [KnownHolders.of(tx.db), keysOfTopic(topic)];
  kept ??= known.under(keys);
  const keptKeys = kept.map(({ key }) => key);
  const unread = keys.filter((key) => !keptKeys.includes(key));
  // In a caller's transaction, a look at the arrivals would conflict with every SERIALIZABLE publisher.
  const rows = yield* tx.rows(
    ROUTING,
    sql`SELECT ${NOW} AS now, ${tx.isInterruptible ? 1 : ACTIVE_LOG} AS log, s.settings AS store_settings,
          t.settings AS topic_settings, t.revision AS topic_revision, h.id, ${kindOf('h')} AS kind, h.name,
          h.settings, h.topic AS topic_key, h.paused, h.in_sequence, ${STAMP} AS stamp,
          ${kept.length > 0 ? inOneRow(currentVersions(isAmong(keptKeys)), unread) : sql`NULL`} AS versions,
          ${tx.hasOldSnapshot ? 0 : anyArrival(tx)} AS has_arrivals
        FROM spoolgc_store s
        LEFT JOIN spoolgc_topics t ON t.name = ${topic}
        LEFT JOIN ${BY_TOPIC('h')} ON ${isAmong(unread)(sql`h.topic`)}`,
  );
  const [first] = rows;
  if (!first)
    throw new SpoolgcError(
      'NOT_A_STORE',
      'The table spoolgc_store is empty.',
      'Put its row back with `spoolgc init`, and open the store again.',
    );
  const listed = rows.find(({ versions }) => versions !== undefined)?.versions;
  if (!areCurrent(kept, listed)) return yield* readRoutingHere(tx, topic, []);
  const groups = groupsOf(rows);
  // What a caller's transaction sees may be old, or be rolled back.
  const mayKeep = !tx.isInterruptible && !tx.hasOldSnapshot;
  if (mayKeep) known.replace(unread, groups);
  return {
    topic,
    now: first.now,
    log: first.log,
    storeSettings: first.store_settings,
    topicSettings: first.topic_settings ?? {},
    topicRevision: first.topic_revision ?? -1,
    hasArrivals: first.has_arrivals,
    holders: known.covering(topic, [...kept, ...groups], mayKeep),
  };
}

export function* readRouting(tx: Transaction, topic: string): Steps<Routing> {
  const here = yield* readRoutingHere(tx, topic);
  if (!tx.hasOldSnapshot) return here;
  // The caller's snapshot may be old, and the store's own connection cannot see what the caller has changed.
  const committed = yield* tx.fresh((own) => readRoutingHere(own, topic));
  const describe = ({ holders }: Routing) =>
    JSON.stringify(holders.map(({ id, settings, in_sequence }) => [id, settings, in_sequence]));
  return {
    ...committed,
    topicSettings: (here.topicRevision > committed.topicRevision ? here : committed).topicSettings,
    holders:
      here.holders === committed.holders || describe(here) === describe(committed)
        ? here.holders
        : yield* holdersOfTopic(tx, topic),
  };
}

/** The key of the ordering queue that the message joins for this recipient. */
export function queueKeyOf(draft: Draft, recipient: Recipient): string | undefined {
  return recipient.in_sequence ? SEQUENCE : draft.orderingKey;
}

export function isOrdered(drafts: readonly Draft[], { holders }: Routing): boolean {
  return (
    drafts.some(({ orderingKey }) => orderingKey !== undefined) ||
    holders.some(({ in_sequence }) => in_sequence)
  );
}

export function hasThreshold({ storeSettings, holders }: Routing): boolean {
  return Boolean(storeSettings.highThreshold) || holders.some(({ settings }) => settings.highThreshold);
}

const indexes = new WeakMap<readonly Recipient[], FilterIndex<Recipient> | undefined>();

/** An index costs more than testing every filter once, so a list gets one when it is used again. */
function indexOf(holders: readonly Recipient[]): FilterIndex<Recipient> | undefined {
  if (holders.length <= FEW_HOLDERS) return undefined;
  const index = indexes.get(holders) ?? (indexes.has(holders) ? new FilterIndex(holders) : undefined);
  indexes.set(holders, index);
  return index;
}

/** Where all want it, this is the routing's own list, so that many messages to many holders take little memory. */
export function recipientsOf(draft: Draft, { holders }: Routing): readonly Recipient[] {
  if (draft.recipientsAmong) return draft.recipientsAmong(holders);
  if (!holders.some(({ settings }) => settings.filter)) return holders;
  const properties = JSON.parse(draft.properties) as Record<string, unknown>;
  const wanting =
    indexOf(holders)?.wanting(properties) ??
    holders.filter(({ settings: { filter } }) => !filter || matches(filter, properties));
  return wanting.length === holders.length ? holders : wanting;
}

/** About how many references these make. Among many holders, each message is often for a few. */
export function countReferences(drafts: readonly Draft[], routing: Routing): number {
  const { length } = routing.holders;
  if (length <= FEW_HOLDERS) return drafts.length * length;
  return drafts.reduce((sum, draft) => sum + recipientsOf(draft, routing).length, 0);
}

export interface Routed {
  readonly draft: Draft;
  readonly recipients: readonly Recipient[];
  /** The store's figures count an upload as it is written. */
  readonly upload?: Upload | undefined;
}

/** Each draft with its recipients, then those of them that have any, and the drafts that have none. */
export function routeAll(
  drafts: readonly Draft[],
  routing: Routing,
): { routed: Routed[]; wanted: Routed[]; unwanted: Draft[] } {
  const routed = drafts.map((draft) => ({ draft, recipients: recipientsOf(draft, routing) }));
  return {
    routed,
    wanted: routed.filter(({ recipients }) => recipients.length > 0),
    unwanted: routed.flatMap(({ draft, recipients }) => (recipients.length === 0 ? draft : [])),
  };
}

export function* readTopicType(tx: Transaction, { topicSettings }: Routing): Steps<MessageType | undefined> {
  const { messageType } = topicSettings;
  return messageType === undefined ? undefined : yield* readMessageType(tx, messageType);
}

export function levelOf(draft: Draft, routing: Routing): Reliability {
  return draft.reliability ?? routing.topicSettings.reliability ?? 'assured';
}
