import { checkFields, checkName, invalid, pastLimit } from '../core/arguments.js';
import { SpoolgcError } from '../core/errors.js';
import { LIMITS } from '../core/limits.js';
import type { WriteOptions } from '../db/connection.js';
import type { Operation } from '../db/database.js';
import { refuseIfBusy, unlessRolledBack } from '../db/join.js';
import { awaited, perform, type Work } from '../db/work.js';
import type { Context } from '../store/context.js';
import { withDefaults } from '../store/store-settings.js';
import { draftOf, type Draft, type NewMessage } from './draft.js';
import { findRepeats, onceKeysAreFree } from './idempotency.js';
import {
  checkDeliverable,
  checkHasSubscribers,
  checkTypes,
  readRoute,
  recipientsOf,
  type Route,
} from './routing.js';
import { BYTES_PER_STEP, Upload } from './upload.js';
import { checkRoom, resultOf, writeMessages, type PublishResult } from './write.js';

const isLarge = ({ content }: Draft) => !content.isRead;

/** Reads a stream to its end, as whoever feeds it expects of a publish that succeeds, and keeps nothing. */
function* skipContent({ content }: Draft, route: Route): Work<void> {
  while (!content.isRead) {
    content.buffered = [];
    yield* content.buffer(BYTES_PER_STEP);
    content.checkSize(withDefaults(route.storeSettings).maxMessageSize);
  }
}

/** A large duplicate is not uploaded: it needs no room, and the first copy may have taken the last. */
async function publishLarge(store: Context, topic: string, drafts: Draft[]): Promise<PublishResult[]> {
  const { route, repeats } = await store.db.read(function* (tx) {
    const route = yield* readRoute(tx, topic);
    return { route, repeats: yield* findRepeats(tx, route, drafts.filter(isLarge)) };
  });
  const others = drafts.filter((draft) => !repeats.has(draft));
  for (const draft of repeats.keys()) await perform(skipContent(draft, route));
  const results = others.length > 0 ? await publishWithUploads(store, route, others) : [];
  let next = 0;
  return drafts.map((draft) => {
    const first = repeats.get(draft);
    return first === undefined ? (results[next++] as PublishResult) : resultOf(first, [], true);
  });
}

/** Uploads the large messages first, then publishes all in one transaction. */
async function publishWithUploads(store: Context, route: Route, drafts: Draft[]) {
  const { topic } = route;
  const large = drafts.filter(isLarge);
  if (large.length > 0) checkHasSubscribers(route);
  for (const draft of large) checkDeliverable(draft, route);
  const wanted = large.filter((draft) => recipientsOf(draft, route).length > 0);
  const unwanted = new Set(large.filter((draft) => !wanted.includes(draft)));
  await store.db.read(function* (tx) {
    yield* checkTypes(tx, route, large);
    yield* checkRoom(
      tx,
      route,
      wanted.map((draft) => ({ draft, recipients: recipientsOf(draft, route) })),
    );
  });
  for (const draft of unwanted) await perform(skipContent(draft, route));
  const uploads = new Map(wanted.map((draft) => [draft, new Upload(store.db, draft)]));
  let results: PublishResult[] = [];
  try {
    for (const [draft, upload] of uploads) {
      const routed = [{ draft, upload, recipients: recipientsOf(draft, route) }];
      await upload.write(topic, (tx) => checkRoom(tx, route, routed));
    }
    results = await onceKeysAreFree(store.db, topic, drafts, (tx) =>
      writeMessages(tx, topic, drafts, uploads, unwanted),
    );
    return results;
  } finally {
    for (const [index, draft] of drafts.entries())
      await uploads.get(draft)?.end(results[index]?.stored ?? false);
  }
}

function wakeRecipients(store: Context, results: PublishResult[]): PublishResult[] {
  store.wakeups.wake(new Set(results.flatMap(({ subscriptions }) => subscriptions)));
  return results;
}

/** Publishes in a transaction that no other call shares. Contents that are not yet read are uploaded. */
export async function publishAlone(store: Context, topic: string, drafts: Draft[]): Promise<PublishResult[]> {
  const results = await (drafts.some(isLarge)
    ? publishLarge(store, topic, drafts)
    : onceKeysAreFree(store.db, topic, drafts, (tx) => writeMessages(tx, topic, drafts)));
  return wakeRecipients(store, results);
}

function* writeWithin(
  store: Context,
  topic: string,
  drafts: Draft[],
  options: WriteOptions,
): Work<PublishResult[]> {
  try {
    const lower = drafts.find(({ reliability = 'assured' }) => reliability !== 'assured')?.reliability;
    if (lower) {
      throw new SpoolgcError(
        'RELIABILITY_REFUSED',
        `A message in the caller's transaction commits or rolls back with it, so it cannot be ${lower}.`,
        'Leave out reliability, or publish without the connection.',
      );
    }
    let write: Operation<PublishResult[]> = (tx) => writeMessages(tx, topic, drafts);
    if (drafts.some(({ content }) => content.hasStream))
      write = unlessRolledBack(store.db, options.connection, write);
    // A short stream is read first, and is then like any small message.
    for (const { content } of drafts) yield* content.buffer(BYTES_PER_STEP + 1);
    return wakeRecipients(store, yield* awaited(store.write(options, write)));
  } finally {
    for (const { content } of drafts) if (!content.isRead) content.discard();
  }
}

/**
 * Publishes in the caller's transaction, whatever the topic's level. It returns a promise only if it had to
 * wait: not on a better-sqlite3 connection, unless for a stream.
 */
export function publishWithin(
  store: Context,
  topic: string,
  drafts: Draft[],
  options: WriteOptions,
): PublishResult[] | Promise<PublishResult[]> {
  return perform(writeWithin(store, topic, drafts, options));
}

/** Checks the arguments of a publish. */
export function draftsOf(topic: string, messages: Iterable<NewMessage>, options: WriteOptions): Draft[] {
  checkName(topic, "The topic's name");
  checkFields(options, 'The options', ['connection']);
  if (typeof messages === 'string' || !(Symbol.iterator in Object(messages))) {
    throw invalid('The messages', messages, 'an array');
  }
  const drafts: Draft[] = [];
  for (const message of messages) {
    if (drafts.push(draftOf(message)) > LIMITS.messagesPerPublish) {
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

export function publishSync(
  store: Context,
  topic: string,
  message: NewMessage,
  options: WriteOptions,
): PublishResult[] {
  checkName(topic, "The topic's name");
  const draft = draftOf(message);
  const { connection } = checkFields(options, 'The options', ['connection']);
  if (draft.content.hasStream || !('inTransaction' in Object(connection))) {
    throw new SpoolgcError(
      'INVALID_ARGUMENT',
      'publishSync needs a better-sqlite3 database as its connection, and a message without streams.',
      'Otherwise use publish.',
    );
  }
  refuseIfBusy(connection as object);
  return publishWithin(store, topic, [draft], options) as PublishResult[];
}
