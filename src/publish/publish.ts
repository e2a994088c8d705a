import { checkFields, checkName, invalid, pastLimit } from '../core/arguments.js';
import { formatId } from '../core/ids.js';
import { LIMITS } from '../core/limits.js';
import type { WriteOptions } from '../db/connection.js';
import { perform, type Steps } from '../db/steps.js';
import { whenFree } from '../db/when-free.js';
import type { Context } from '../store/context.js';
import { withDefaults } from '../store/store-settings.js';
import { checkPublish } from './checks.js';
import { type Draft, draftOf, type NewMessage } from './draft.js';
import { findRepeats, keysNeeded } from './idempotency.js';
import { readRouting, routeAll, type Routing } from './routing.js';
import { destinationOf, sourcesNeeded } from './share.js';
import { Upload } from './upload.js';
import { afterArrivals, type PublishResult, resultOf, type WriteExtras, writeMessages } from './write.js';

const isLarge = ({ content }: Draft) => !content.isRead;

function skipContent({ content }: Draft, routing: Routing): Steps<void> {
  return content.skip(withDefaults(routing.storeSettings).maxMessageSize);
}

function commit(
  store: Context,
  topic: string,
  drafts: Draft[],
  extras?: WriteExtras,
): Promise<PublishResult[]> {
  const needed = [...keysNeeded(topic, drafts), ...sourcesNeeded(store.db, drafts)];
  return afterArrivals(store, (mustYield) =>
    whenFree(store.db, needed, (tx) => writeMessages(tx, topic, drafts, { ...extras, mustYield })),
  );
}

/** A large duplicate is not uploaded: it needs no room, and the first copy may have taken the last. */
async function publishLarge(store: Context, topic: string, drafts: Draft[]): Promise<PublishResult[]> {
  const { routing, repeats } = await store.db.read(function* (tx) {
    const routing = yield* readRouting(tx, topic);
    return { routing, repeats: yield* findRepeats(tx, routing, drafts.filter(isLarge)) };
  });
  const others = drafts.filter((draft) => !repeats.has(draft));
  for (const draft of repeats.keys()) await perform(skipContent(draft, routing));
  const results = others.length > 0 ? await publishWithUploads(store, routing, others) : [];
  let next = 0;
  return drafts.map((draft) => {
    const first = repeats.get(draft);
    if (first === undefined) return results[next++] as PublishResult;
    // The first may be of this call, and have come second itself.
    return {
      ...resultOf(first, [], true),
      id: results[others.findIndex(({ id }) => id === first)]?.id ?? formatId(first),
    };
  });
}

/** Uploads the large messages first, then publishes all in one transaction. */
async function publishWithUploads(store: Context, routing: Routing, drafts: Draft[]) {
  const { topic } = routing;
  const large = drafts.filter(isLarge);
  const { routed, wanted, unwanted } = routeAll(large, routing);
  await store.db.read((tx) => checkPublish(tx, routing, routed, large));
  for (const draft of unwanted) await perform(skipContent(draft, routing));
  const uploading = wanted.map((one) => ({ ...one, upload: new Upload(store.db, one.draft) }));
  const uploads = new Map(uploading.map(({ draft, upload }) => [draft, upload]));
  let results: PublishResult[] = [];
  try {
    for (const one of uploading) await one.upload.write(topic, (tx) => checkPublish(tx, routing, [one]));
    results = await commit(store, topic, drafts, { uploads, unwanted: new Set(unwanted) });
    return results;
  } finally {
    for (const [index, draft] of drafts.entries())
      await uploads.get(draft)?.end(results[index]?.stored ?? false);
  }
}

export function wakeRecipients(store: Context, results: PublishResult[]): PublishResult[] {
  store.wakeups.wake(new Set(results.flatMap(({ subscriptions }) => subscriptions)));
  return results;
}

/** Publishes in a transaction that no other call shares. Contents that are not yet read are uploaded. */
export async function publishAlone(store: Context, topic: string, drafts: Draft[]): Promise<PublishResult[]> {
  const results = await (drafts.some(isLarge)
    ? publishLarge(store, topic, drafts)
    : commit(store, topic, drafts));
  return wakeRecipients(store, results);
}

/** Checks the arguments of a publish. */
export function draftsOf(
  store: Context,
  topic: string,
  messages: Iterable<NewMessage>,
  options: WriteOptions,
): Draft[] {
  checkName(topic, "The topic's name");
  checkFields(options, 'The options', ['connection']);
  if (typeof messages === 'string' || !(Symbol.iterator in Object(messages))) {
    throw invalid('The messages', messages, 'an array');
  }
  const drafts: Draft[] = [];
  const to = destinationOf(store, options);
  for (const message of messages) {
    if (drafts.push(draftOf(message, to)) > LIMITS.messagesPerPublish) {
      const hint = 'Publish them in several calls.';
      throw pastLimit(
        'Too many messages for one call',
        drafts.length,
        LIMITS.messagesPerPublish,
        'or more',
        hint,
      );
    }
  }
  return drafts;
}
