import { SpoolgcError } from '../core/errors.js';
import * as column from '../db/columns.js';
import { NOW } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { anyArrival } from '../store/arrivals.js';
import { matches } from '../store/filter.js';
import { findHolders, type Holder } from '../store/holders.js';
import type { LogNumber } from '../store/ledger/ledger.js';
import { ACTIVE_LOG, logNumber } from '../store/ledger/logs.js';
import { readMessageType, type MessageType } from '../store/message-types.js';
import { SEQUENCE } from '../store/ordering/queues.js';
import type { Reliability } from '../store/reliability.js';
import type { StoreSettings, SubscriptionSettings, TopicSettings } from '../store/settings.js';
import type { Draft } from './draft.js';
import { Upload } from './upload.js';

export type Recipient = Pick<Holder, 'id' | 'kind' | 'name' | 'settings' | 'paused' | 'in_sequence'>;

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
  id: column.optionalInt,
  kind: column.nullable(column.oneOf<Holder['kind']>()),
  name: column.optionalText,
  settings: column.nullable(column.json<SubscriptionSettings>()),
  paused: column.flag,
  in_sequence: column.flag,
  has_arrivals: column.flag,
};

/** One statement, since this is half of the round trips of a publish. */
function* readRoutingHere(tx: Transaction, topic: string): Steps<Routing> {
  // In a caller's transaction, a look at the arrivals would conflict with every SERIALIZABLE publisher.
  const rows = yield* tx.rows(
    ROUTING,
    sql`SELECT ${NOW} AS now, ${tx.isInterruptible ? 1 : ACTIVE_LOG} AS log, s.settings AS store_settings,
          t.settings AS topic_settings, t.revision AS topic_revision, h.id, h.kind, h.name, h.settings,
          h.paused, h.in_sequence, ${tx.hasOldSnapshot ? 0 : anyArrival(tx)} AS has_arrivals
        FROM spoolgc_store s
        LEFT JOIN spoolgc_topics t ON t.name = ${topic}
        LEFT JOIN spoolgc_holders h ON h.topic = ${topic}`,
  );
  const [first] = rows;
  if (!first)
    throw new SpoolgcError(
      'NOT_A_STORE',
      'The table spoolgc_store is empty.',
      'Put its row back with `spoolgc init`, and open the store again.',
    );
  return {
    topic,
    now: first.now,
    log: first.log,
    storeSettings: first.store_settings,
    topicSettings: first.topic_settings ?? {},
    topicRevision: first.topic_revision ?? -1,
    hasArrivals: first.has_arrivals,
    holders: (rows.filter(({ id }) => id !== undefined) as Recipient[]).sort((a, b) => a.id - b.id),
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
      describe(here) === describe(committed) ? here.holders : yield* findHolders(tx, sql`h.topic = ${topic}`),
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
  return [storeSettings, ...holders.map(({ settings }) => settings)].some(
    ({ highThreshold }) => highThreshold,
  );
}

/** Where all want it, this is the routing's own list, so that many messages to many holders take little memory. */
export function recipientsOf(draft: Draft, { holders }: Routing): readonly Recipient[] {
  let properties: Record<string, unknown> | undefined;
  const wanting = holders.filter(
    ({ settings: { filter } }) =>
      !filter || matches(filter, (properties ??= JSON.parse(draft.properties) as Record<string, unknown>)),
  );
  return wanting.length === holders.length ? holders : wanting;
}

export interface Routed {
  readonly draft: Draft;
  readonly recipients: readonly Recipient[];
  /** The store's figures count an upload as it is written. */
  readonly upload?: Upload | undefined;
}

export function* readTopicType(tx: Transaction, { topicSettings }: Routing): Steps<MessageType | undefined> {
  const { messageType } = topicSettings;
  return messageType === undefined ? undefined : yield* readMessageType(tx, messageType);
}

export function levelOf(draft: Draft, routing: Routing): Reliability {
  return draft.reliability ?? routing.topicSettings.reliability ?? 'assured';
}
