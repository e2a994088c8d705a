import { checkFields, checkName, invalid, pastLimit } from '../core/arguments.js';
import { SpoolgcError } from '../core/errors.js';
import { LIMITS } from '../core/limits.js';
import type { WriteOptions } from '../db/connection.js';
import { refuseIfBusy } from '../db/join.js';
import { awaited, perform, type Work } from '../db/work.js';
import type { Context } from '../store/context.js';
import { draftOf, type Draft, type NewMessage } from './draft.js';
import { checkHasSubscribers, checkTypes, readRoute, recipientsOf } from './routing.js';
import { BYTES_PER_STEP, Upload } from './upload.js';
import { checkRoom, writeMessages, type PublishResult } from './write.js';

/** Uploads the large messages first, then publishes all in one transaction. */
async function publishWithUploads(store: Context, topic: string, drafts: Draft[], large: Draft[]) {
  const route = await store.db.read(function* (tx) {
    const found = yield* readRoute(tx, topic);
    checkHasSubscribers(found);
    yield* checkTypes(tx, found, large);
    yield* checkRoom(
      tx,
      found,
      large.map((draft) => ({ draft, recipients: recipientsOf(draft, found) })),
    );
    return found;
  });
  const uploads = new Map(large.map((draft) => [draft, new Upload(store.db, draft)]));
  let results: PublishResult[] = [];
  try {
    for (const [draft, upload] of uploads) {
      const routed = [{ draft, upload, recipients: recipientsOf(draft, route) }];
      await upload.write(topic, (tx) => checkRoom(tx, route, routed));
    }
    results = await store.db.transaction((tx) => writeMessages(tx, topic, drafts, uploads));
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
  const large = drafts.filter(({ content }) => !content.isRead);
  const results = await (large.length > 0
    ? publishWithUploads(store, topic, drafts, large)
    : store.db.transaction((tx) => writeMessages(tx, topic, drafts)));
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
    // A short stream is read first, and is then like any small message.
    for (const { content } of drafts) yield* content.buffer(BYTES_PER_STEP + 1);
    return wakeRecipients(
      store,
      yield* awaited(store.write(options, (tx) => writeMessages(tx, topic, drafts))),
    );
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
