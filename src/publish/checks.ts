import { quoted, SpoolgcError } from '../core/errors.js';
import { spellDuration } from '../core/units.js';
import type { Steps } from '../db/steps.js';
import { Transaction } from '../db/transaction.js';
import type { MessageType } from '../store/message-types.js';
import { withDefaults } from '../store/store-settings.js';
import { UsageSums, WHOLE_STORE } from '../store/usage.js';
import { delayOf, type Draft } from './draft.js';
import { checkBody } from './message-types.js';
import { hasThreshold, readTopicType, type Routed, type Routing } from './routing.js';
import { fetchSharedBody } from './share.js';
import { checkThresholds } from './thresholds.js';

// Everything for which a publish is refused, on whichever way it is written.

function checkHasSubscribers({ topic, holders, topicSettings }: Routing): void {
  if (holders.length > 0 || topicSettings.allowNoSubscribers) return;
  throw new SpoolgcError(
    'NO_SUBSCRIBERS',
    `Topic ${quoted(topic)} has no subscription and no retention, so nothing was published.`,
    "Check the topic's name, or subscribe first with `spoolgc subscribe NAME --topic TOPIC`.",
  );
}

/** A time to live counts from the publish, so a delivery that is delayed for as long would only ever expire. */
function checkDeliverable(draft: Draft, { topic, topicSettings, now }: Routing): void {
  const [delay, own] = [delayOf(draft, now), draft.ttl];
  const ttl = own ?? topicSettings.ttl ?? Infinity;
  if (delay < ttl) return;
  const whose = own === undefined ? `the ttl of topic ${quoted(topic)}` : 'its ttl';
  throw new SpoolgcError(
    'INVALID_ARGUMENT',
    `The message would expire before it is due: its delay is ${spellDuration(delay)}, and ${whose} is ${spellDuration(ttl)}.`,
    'Nothing was published. Give the message a ttl that is longer than its delay.',
  );
}

export function checkType(routing: Routing, type: MessageType | undefined, drafts: readonly Draft[]): void {
  if (!type) return;
  for (const { content } of drafts) checkBody(content, routing.topicSettings.messageType ?? '', type);
}

/** The checks that need no statement. Of a stream they know what has been read. */
export function checkDrafts(
  routing: Routing,
  type: MessageType | undefined,
  drafts: readonly Draft[],
  unvalidated = drafts,
): void {
  if (drafts.length > 0) checkHasSubscribers(routing);
  for (const draft of drafts) checkDeliverable(draft, routing);
  checkType(routing, type, unvalidated);
  const { maxMessageSize } = withDefaults(routing.storeSettings);
  for (const { content } of drafts) content.checkSize(maxMessageSize);
}

/** All the checks. `unvalidated` are those whose bodies are yet to be held against the topic's type. */
export function* checkPublish(
  tx: Transaction,
  routing: Routing,
  routed: readonly Routed[],
  unvalidated: readonly Draft[] = [],
): Steps<void> {
  const type = unvalidated.length > 0 ? yield* readTopicType(tx, routing) : undefined;
  if (type && type.validation !== 'none')
    for (const { content } of unvalidated) yield* fetchSharedBody(tx, content);
  checkDrafts(
    routing,
    type,
    routed.map(({ draft }) => draft),
    unvalidated,
  );
  if (!hasThreshold(routing)) return;
  const additions = new UsageSums();
  for (const { draft, recipients, upload } of routed.filter((one) => one.recipients.length > 0)) {
    const { size, ownSize } = draft.content;
    additions.add(WHOLE_STORE, upload ? 0 : 1, ownSize - (upload?.written ?? 0));
    for (const { id } of recipients) additions.add(id, 1, size);
  }
  yield* checkThresholds(tx, routing, additions);
}
