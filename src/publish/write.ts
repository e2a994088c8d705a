import { chunked } from '../core/collections.js';
import { formatId, type Id } from '../core/ids.js';
import { sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { setAsideHolder, subscriptionNames } from '../store/holders.js';
import { addReferences, type NewReference } from '../store/references.js';
import { insertFragments, insertSpoolRows, spoolOf } from '../store/spool.js';
import { withDefaults } from '../store/store-settings.js';
import { EVER_UNWANTED, recordUsage, UsageSums, WHOLE_STORE } from '../store/usage.js';
import type { Draft } from './draft.js';
import { claimKeys } from './idempotency.js';
import { reservePositions } from './positions.js';
import {
  checkDeliverable,
  checkHasSubscribers,
  checkTypes,
  lineOf,
  readRoute,
  recipientsOf,
  type Recipient,
  type Route,
} from './routing.js';
import { checkThresholds } from './thresholds.js';
import { bufferedFragments, BYTES_PER_STEP, spoolRowOf, type Upload } from './upload.js';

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

interface Routed {
  readonly draft: Draft;
  readonly recipients: readonly Recipient[];
  /** The store's figures count an upload as it is written. */
  readonly upload?: Upload | undefined;
}

/** Refuses what is too large for the store, or for a threshold. Of a stream it knows what has been read. */
export function* checkRoom(tx: Transaction, route: Route, routed: readonly Routed[]): Work<void> {
  const additions = new UsageSums();
  for (const { draft, recipients, upload } of routed) {
    const { size } = draft.content;
    draft.content.checkSize(withDefaults(route.storeSettings).maxMessageSize);
    additions.add(WHOLE_STORE, upload ? 0 : 1, size - (upload?.written ?? 0));
    for (const { id } of recipients) additions.add(id, 1, size);
  }
  yield* checkThresholds(tx, route, additions);
}

function referencesFor(
  { draft, recipients }: Routed,
  route: Route,
  position: number | undefined,
): NewReference[] {
  const { id, content } = draft;
  const ttl = draft.ttl ?? route.topicSettings.ttl;
  const size = content.size;
  return recipients.map((recipient) => {
    const { id: holderId, kind } = recipient;
    const orderingKey = lineOf(draft, recipient);
    const isDelivery = kind === 'subscription';
    return {
      message_id: id,
      holder_id: holderId,
      state: !isDelivery ? 'held' : orderingKey === undefined ? 'queued' : 'parked',
      available_at: route.now + (isDelivery ? draft.delay : 0),
      // With one holder there is nothing to count.
      is_local: recipients.length === 1,
      size,
      expires_at: isDelivery && ttl !== undefined ? route.now + ttl : undefined,
      ordering_key: orderingKey,
      line_position: position,
    };
  });
}

/** Only a caller's transaction, which is never run twice, gets here with content that is not yet read. */
function* writeContent(tx: Transaction, route: Route, routed: readonly Routed[]): Work<void> {
  const drafts = routed.map(({ draft }) => draft);
  // The spool rows come first: they are what tells a purge by range that a writer is at work in it.
  yield* insertSpoolRows(
    tx,
    drafts.map((draft) => spoolRowOf(draft, route.topic, route.now)),
  );
  yield* insertFragments(tx, drafts.filter(({ content }) => content.isRead).flatMap(bufferedFragments));
  for (const draft of drafts.filter(({ content }) => !content.isRead)) {
    const { id, content } = draft;
    do {
      yield* content.buffer(BYTES_PER_STEP);
      yield* checkRoom(tx, route, routed);
      yield* insertFragments(tx, bufferedFragments(draft));
      content.buffered = [];
    } while (!content.isRead);
    yield* tx.write(
      spoolOf([id]).update(tx.db, sql`size = ${content.size}, parts = ${JSON.stringify(content.entries)}`),
    );
  }
}

/** The transaction that publishes: the messages, a reference for each holder that wants them, and the counts. */
export function* writeMessages(
  tx: Transaction,
  topic: string,
  drafts: readonly Draft[],
  uploads: ReadonlyMap<Draft, Upload> = new Map(),
  /** Large messages that nobody wanted, whose content was not kept. */
  unwanted: ReadonlySet<Draft> = new Set(),
): Work<PublishResult[]> {
  const route = yield* readRoute(tx, topic);
  const repeats = yield* claimKeys(tx, route, drafts);
  const unchecked = drafts.filter((draft) => !repeats.has(draft) && !draft.isChecked);
  if (unchecked.length > 0) checkHasSubscribers(route);
  for (const draft of unchecked) checkDeliverable(draft, route);
  yield* checkTypes(
    tx,
    route,
    drafts.filter(
      (draft) => !uploads.has(draft) && !unwanted.has(draft) && !draft.isChecked && !draft.isValidated,
    ),
  );
  const all = drafts.map((draft) => ({
    draft,
    recipients: repeats.has(draft) || unwanted.has(draft) ? [] : recipientsOf(draft, route),
    upload: uploads.get(draft),
  }));
  for (const routed of all)
    if (routed.draft.isChecked && routed.recipients.length === 0)
      routed.recipients = [yield* setAsideHolder(tx)];
  const wanted = all.filter(({ recipients }) => recipients.length > 0);
  yield* checkRoom(
    tx,
    route,
    wanted.filter(({ draft }) => !draft.isChecked),
  );

  const usage = new UsageSums();
  for (const { draft, recipients } of all)
    if (recipients.length === 0 && !repeats.has(draft)) usage.add(EVER_UNWANTED, 1, draft.content.size);
  const inline = wanted.filter(({ upload }) => !upload);
  yield* writeContent(tx, route, inline);
  for (const { draft, upload } of wanted) {
    if (upload) yield* upload.finish(tx, route.now);
    else usage.add(WHOLE_STORE, 1, draft.content.size);
  }

  const firstPosition = yield* reservePositions(tx, route.now, wanted);
  const perStep = Math.ceil(REFERENCES_PER_STEP / (route.holders.length || 1));
  for (const [step, routed] of chunked(wanted, perStep).entries()) {
    const references = routed.flatMap((one, index) =>
      referencesFor(one, route, firstPosition && firstPosition + step * perStep + index),
    );
    yield* addReferences(tx, references, {
      log: route.log,
      now: route.now,
      usage: step === 0 ? usage : undefined,
    });
  }
  if (wanted.length === 0) yield* recordUsage(tx, usage);

  return all.map(({ draft, recipients }) =>
    resultOf(repeats.get(draft) ?? draft.id, recipients, repeats.has(draft)),
  );
}
