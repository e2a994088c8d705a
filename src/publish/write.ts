import { chunked } from '../core/collections.js';
import { formatId, type Id } from '../core/ids.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { Context } from '../store/context.js';
import { withTerms, writeTerms } from '../store/delivery-terms.js';
import { setAsideHolder, subscriptionNames } from '../store/holders.js';
import { reservePositions } from '../store/ordering/positions.js';
import { BLOCKED } from '../store/ordering/queues.js';
import { insertFragments } from '../store/parts.js';
import { addReferences, type NewReference } from '../store/references.js';
import { throughGate } from '../store/routing-gate.js';
import { insertPins } from '../store/sharing/pins.js';
import { type DeliveryTerms, insertSpoolRows } from '../store/spool.js';
import { beginStories, type Published } from '../store/tracking/stories.js';
import { EVER_UNWANTED, recordUsage, UsageSums, WHOLE_STORE } from '../store/usage.js';
import { checkPublish } from './checks.js';
import { delayOf, type Draft } from './draft.js';
import { claimKeys } from './idempotency.js';
import {
  hasThreshold,
  isOrdered,
  queueKeyOf,
  readRouting,
  type Recipient,
  recipientsOf,
  type Routed,
  type Routing,
} from './routing.js';
import { takeShares } from './share.js';
import { bufferedFragments, spoolRowOf, type Upload } from './upload.js';

/** The most references that are in memory at once, give or take one message's. */
const REFERENCES_PER_STEP = 20_000;

export interface PublishResult {
  id: string;
  /** Whether it is in the database, or on its way there. Not if nobody wanted it, it is a duplicate, or it is in memory. */
  stored: boolean;
  /** True if the idempotency key had been used; `id` is then that of the first message. */
  duplicate: boolean;
  /** The subscriptions that this call gave the message to. */
  subscriptions: string[];
  /** Of a best-effort message: the subscriptions that miss it, since no worker here could take it. */
  discarded?: string[];
}

export function resultOf(id: Id, recipients: readonly Recipient[], duplicate = false): PublishResult {
  return {
    id: formatId(id),
    stored: recipients.length > 0,
    duplicate,
    subscriptions: subscriptionNames(recipients),
  };
}

function referencesFor(
  { draft, recipients }: Routed,
  routing: Routing,
  position: number | undefined,
): NewReference[] {
  const { id, content, arrivedAt: publishedAt = routing.now } = draft;
  const delay = delayOf(draft, publishedAt);
  const { ttl: topicTtl = Infinity } = routing.topicSettings;
  // One that has been accepted must not expire before it is due, because of a ttl that the topic has got since.
  const ttl = draft.ttl ?? (topicTtl > delay ? routing.topicSettings.ttl : undefined);
  const size = content.size;
  return recipients.map((recipient) => {
    const { id: holderId, kind } = recipient;
    const orderingKey = queueKeyOf(draft, recipient);
    const isDelivery = kind === 'subscription';
    return {
      message_id: id,
      holder_id: holderId,
      state: !isDelivery ? 'held' : orderingKey === undefined ? 'queued' : BLOCKED,
      available_at: publishedAt + (isDelivery ? delay : 0),
      created_at: publishedAt,
      // With one holder there is nothing to count.
      is_local: recipients.length === 1,
      is_tracked: routing.topicSettings.tracking !== undefined,
      priority: draft.priority,
      size,
      expires_at: isDelivery && ttl !== undefined ? publishedAt + ttl : undefined,
      ordering_key: orderingKey,
      line_position: position,
    };
  });
}

function publishedOf({ draft, recipients }: Routed, { now }: Routing): Published {
  const { id, arrivedAt = now, content, properties } = draft;
  return {
    id,
    createdAt: arrivedAt,
    size: content.size,
    properties,
    holderIds: recipients.map((one) => one.id),
  };
}

function termsOf({ draft, recipients }: Routed, now: number, position: number | undefined): DeliveryTerms {
  const isInQueue = recipients.some((recipient) => queueKeyOf(draft, recipient) !== undefined);
  return {
    delay: delayOf(draft, draft.arrivedAt ?? now) || undefined,
    position: isInQueue ? position : undefined,
    priority: draft.priority,
    traceContext: draft.traceContext,
  };
}

/** The ordering queues that they join, each once. */
function queuesOf(routed: readonly Routed[]): [holderId: number, key: string][] {
  const queues = new Map<string, [number, string]>();
  for (const { draft, recipients } of routed) {
    for (const recipient of recipients) {
      const key = queueKeyOf(draft, recipient);
      if (key !== undefined) queues.set(`${recipient.id}/${key}`, [recipient.id, key]);
    }
  }
  return [...queues.values()];
}

export interface WriteExtras {
  /** The drafts whose bytes are written already. */
  readonly uploads?: ReadonlyMap<Draft, Upload>;
  /** Messages that nobody wanted, whose content was not kept. */
  readonly unwanted?: ReadonlySet<Draft>;
  /** Only for `afterArrivals`. */
  readonly mustYield?: boolean;
}

class ArrivalsFirst extends Error {
  constructor(readonly topic: string) {
    super('What has arrived must be routed first.');
  }
}

/** Runs a transaction that publishes. If its order or a threshold depends on arrivals, it runs again after them. */
export async function afterArrivals<T>(
  { bookkeeping }: Context,
  write: (mustYield: boolean) => Promise<T>,
): Promise<T> {
  const result = await write(true).catch(async (error: unknown) => {
    if (!(error instanceof ArrivalsFirst)) throw error;
    await bookkeeping.catchUp(error.topic);
    return write(false);
  });
  bookkeeping.noteLogged();
  return result;
}

/** The transaction that publishes: the messages, a reference for each holder that wants them, and the counts. */
export function* writeMessages(
  tx: Transaction,
  topic: string,
  drafts: readonly Draft[],
  { uploads = new Map(), unwanted = new Set(), mustYield = false }: WriteExtras = {},
): Steps<PublishResult[]> {
  const isRetained = ({ holders }: Routing) => holders.some(({ kind }) => kind === 'retention');
  const routing = yield* throughGate(tx, () => readRouting(tx, topic), isRetained);
  if (mustYield && routing.hasArrivals && (isOrdered(drafts, routing) || hasThreshold(routing)))
    throw new ArrivalsFirst(topic);
  const repeats = yield* claimKeys(tx, routing, drafts);
  const all = drafts.map((draft) => ({
    draft,
    recipients: repeats.has(draft) || unwanted.has(draft) ? [] : recipientsOf(draft, routing),
    upload: uploads.get(draft),
  }));
  yield* checkPublish(
    tx,
    routing,
    all.filter(({ draft }) => !draft.isChecked && !repeats.has(draft)),
    drafts.filter(
      (draft) => !uploads.has(draft) && !unwanted.has(draft) && !draft.isChecked && !draft.isValidated,
    ),
  );
  // Their publishers were told that they are stored.
  const orphans = all.filter(
    ({ draft, recipients }) =>
      draft.isChecked && recipients.length === 0 && !repeats.has(draft) && !unwanted.has(draft),
  );
  const aside = orphans.length > 0 ? [yield* setAsideHolder(tx)] : [];
  for (const routed of orphans) routed.recipients = aside;
  const wanted = all.filter(({ recipients }) => recipients.length > 0);
  const usage = new UsageSums();
  for (const { draft, recipients } of all)
    if (recipients.length === 0 && !repeats.has(draft)) usage.add(EVER_UNWANTED, 1, draft.content.size);
  const firstPosition = yield* reservePositions(tx, routing.now, wanted.length, queuesOf(wanted));
  const terms = new Map(
    wanted.map((one, index) => [
      one.draft,
      termsOf(one, routing.now, firstPosition && firstPosition + index),
    ]),
  );
  const sharing = wanted.flatMap(({ draft }) => (draft.content.hasShares ? draft : []));
  yield* takeShares(tx, sharing);
  const inline = wanted.flatMap(({ draft, upload }) => (upload ? [] : draft));
  // The spool rows come first: they are what tells a purge by range that a writer is at work in it.
  yield* insertSpoolRows(
    tx,
    inline.map((draft) => {
      const row = spoolRowOf(draft, topic, draft.arrivedAt ?? routing.now);
      return { ...row, parts: withTerms(row.parts, terms.get(draft) ?? {}) };
    }),
  );
  yield* insertFragments(tx, inline.flatMap(bufferedFragments));
  yield* insertPins(
    tx,
    sharing.map(({ id }) => id),
  );
  for (const { draft, upload } of wanted) {
    if (upload) yield* upload.finish(tx, draft.arrivedAt ?? routing.now);
    else usage.add(WHOLE_STORE, 1, draft.content.ownSize);
    if (upload) yield* writeTerms(tx, { id: draft.id, parts: draft.content.entries }, terms.get(draft) ?? {});
  }

  const { tracking } = routing.topicSettings;
  if (tracking) {
    const published = all.filter(({ draft }) => !repeats.has(draft)).map((one) => publishedOf(one, routing));
    yield* beginStories(tx, topic, tracking, published, usage);
  }
  const widest = wanted.reduce((most, { recipients }) => Math.max(most, recipients.length), 1);
  const perStep = Math.ceil(REFERENCES_PER_STEP / widest);
  for (const [step, routed] of chunked(wanted, perStep).entries()) {
    const references = routed.flatMap((one, index) =>
      referencesFor(one, routing, firstPosition && firstPosition + step * perStep + index),
    );
    yield* addReferences(tx, references, {
      log: routing.log,
      now: routing.now,
      usage: step === 0 ? usage : undefined,
    });
  }
  if (wanted.length === 0) yield* recordUsage(tx, usage);

  return all.map(({ draft, recipients }) =>
    resultOf(repeats.get(draft) ?? draft.id, recipients, repeats.has(draft)),
  );
}
