import {
  checkFields,
  checkFlag,
  checkName,
  isPlainObject,
  optional,
  withoutEffect,
} from '../core/arguments.js';
import { groupBy } from '../core/collections.js';
import type { Time } from '../core/dates.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { MiB } from '../core/limits.js';
import { letOthersRun } from '../core/time.js';
import { perform } from '../db/steps.js';
import { draftOf, type Draft } from '../publish/draft.js';
import { findRepeats } from '../publish/idempotency.js';
import { publishAlone } from '../publish/publish.js';
import { readRouting, type Recipient } from '../publish/routing.js';
import { BYTES_PER_STEP } from '../publish/upload.js';
import type { Context } from '../store/context.js';
import { matches } from '../store/filter.js';
import { subscriptionNamed } from '../store/holders.js';
import { BODY, type Message, type Part } from '../store/message.js';
import type { Filter } from '../store/settings.js';
import { checkFolder } from './create.js';
import { openFolder, type ArchiveFolder } from './folder/index.js';
import { checkQuery } from './reader.js';
import { openNamed, readRecord } from './records.js';

export interface RestoreOptions {
  /** This one message, even if the subscription's filter excludes it. */
  id?: string;
  /** Those published from this time on: a Date, an age such as `'2h'`, or a date. */
  since?: Time;
  /** Those published before this time. */
  until?: Time;
  filter?: Filter;
  /** Every message. */
  all?: boolean;
  /** Gives them to this subscription alone, under their own topics. */
  subscription?: string;
  /** Publishes them to this topic. The archive that they come from does not get them again. */
  topic?: string;
  /** Also those that were restored to the same place within the topic's idempotency window. */
  again?: boolean;
  /** Without this nothing changes, and the result says what would. */
  force?: boolean;
}

export interface RestoreResult {
  folder: string;
  subscription?: string | undefined;
  topic?: string | undefined;
  /** Those that are restored, or would be. */
  messages: number;
  bytes: number;
  /** `messages` with `force`, and otherwise 0. */
  restored: number;
  /** Those that were chosen and are left out. `unwanted` are those that no recipient's topics and filter cover. */
  skipped: { alreadyRestored: number; unwanted: number };
  /** Of the message that `id` names, once it is restored. */
  newId?: string | undefined;
}

/** The property that has the id under which a restored message was archived. */
const RESTORED_FROM = 'restoredFrom';
const BATCH = { messages: 500, bytes: 4 * MiB };

/** Where restored messages go. */
interface Target {
  /** Undefined if each keeps its own. */
  readonly topic: string | undefined;
  /** Tells this target from others in an idempotency key. */
  readonly key: string;
  includes(holder: Recipient): boolean;
  readonly heedsFilters: boolean;
}

function refuse(message: string, hint: string): SpoolgcError {
  return new SpoolgcError('INVALID_ARGUMENT', message, hint);
}

function checkOptions(options: RestoreOptions) {
  const fields = [
    'id',
    'since',
    'until',
    'filter',
    'all',
    'subscription',
    'topic',
    'again',
    'force',
  ] as const;
  const { id, since, until, filter } = checkFields(options, 'The options', fields);
  const range = (['since', 'until', 'filter'] as const).find((field) => options[field] !== undefined);
  if (id !== undefined && range) throw withoutEffect(range, 'beside id, which names one message');
  // An id that was lost by mistake must never mean "all".
  if (checkFlag(options.all, 'all') === (id !== undefined || range !== undefined))
    throw refuse(
      'Say which messages to restore.',
      'Pass either an id, or since, until and filter, or all: true (--all).',
    );
  const subscription = optional(options.subscription, 'subscription', checkName);
  const topic = optional(options.topic, 'topic', checkName);
  if ((subscription === undefined) === (topic === undefined))
    throw refuse('Say where to restore the messages to.', 'Pass either a subscription or a topic.');
  return {
    selection: checkQuery({ id, since, until, filter }),
    subscription,
    topic,
    again: checkFlag(options.again, 'again'),
    force: checkFlag(options.force, 'force'),
  };
}

async function openSource({ db }: Context, source: string | { folder: string }): Promise<ArchiveFolder> {
  if (isPlainObject(source))
    return openFolder(checkFolder(checkFields(source, 'The source', ['folder']).folder, 'folder'));
  return (await openNamed(db, source)).folder;
}

async function toSubscription({ db }: Context, name: string, heedsFilters: boolean): Promise<Target> {
  const { id } = await db.read((tx) => subscriptionNamed(tx, name));
  return { topic: undefined, key: String(id), includes: (holder) => holder.id === id, heedsFilters };
}

/** A copy in its own archive would outlive `keep`, and the same selection would then restore both. */
async function toTopic({ db }: Context, topic: string, { marker }: ArchiveFolder): Promise<Target> {
  const source = marker && (await db.read((tx) => readRecord(tx, marker.id)));
  const includes = ({ id }: Recipient) => !source?.in_use || id !== source.holder_id;
  if ((await db.read((tx) => readRouting(tx, topic))).holders.some(includes))
    return { topic, key: 'topic', includes, heedsFilters: true };
  throw new SpoolgcError(
    'NO_SUBSCRIBERS',
    `Topic ${quoted(topic)} has no subscription and no retention, so nothing was restored.`,
    "Check the topic's name, or subscribe first with `spoolgc subscribe NAME --topic TOPIC`.",
  );
}

/** Publishes a batch at a time. Each message has an idempotency key, so a restore that was killed can be run again. */
class Restore {
  readonly figures = { messages: 0, bytes: 0, skipped: { alreadyRestored: 0, unwanted: 0 } };
  lastId: string | undefined;
  private batch: Message[] = [];
  private batchBytes = 0;

  constructor(
    private readonly store: Context,
    private readonly target: Target,
    private readonly mode: { again: boolean; force: boolean },
  ) {}

  async add(message: Message): Promise<void> {
    const bytes = message.size + JSON.stringify(message.properties).length;
    if (this.batch.length >= BATCH.messages || this.batchBytes + bytes > BATCH.bytes) await this.flush();
    this.batch.push(message);
    this.batchBytes += bytes;
  }

  async flush(): Promise<void> {
    const { batch } = this;
    [this.batch, this.batchBytes] = [[], 0];
    // One publish has one topic. Messages that have ordering keys must not pass each other for that.
    const isOrdered = batch.some(({ orderingKey }) => orderingKey !== undefined);
    const topicOf = (message: Message) => this.target.topic ?? message.topic;
    let [turn, previous] = [0, ''];
    const groups = groupBy(batch, (message) => {
      if (isOrdered && topicOf(message) !== previous) [turn, previous] = [turn + 1, topicOf(message)];
      return `${turn} ${topicOf(message)}`;
    });
    for (const messages of groups.values()) await this.publish(topicOf(messages[0] as Message), messages);
    await letOthersRun();
  }

  private async publish(topic: string, messages: readonly Message[]): Promise<void> {
    const { store, figures } = this;
    const routing = await store.db.read((tx) => readRouting(tx, topic));
    const wanted = messages
      .map((message) => ({ message, head: this.headOf(message) }))
      .filter(({ head }) => head.recipientsAmong(routing.holders).length > 0);
    const heads = wanted.map(({ head }) => head);
    const repeats = await store.db.read((tx) => findRepeats(tx, routing, heads));
    const due = wanted.filter(({ head }) => !repeats.has(head));
    figures.skipped.unwanted += messages.length - wanted.length;
    figures.skipped.alreadyRestored += repeats.size;
    const drafts: Draft[] = [];
    try {
      if (this.mode.force) for (const { message, head } of due) drafts.push(await withContent(head, message));
      const results = drafts.length > 0 ? await publishAlone(store, topic, drafts) : [];
      for (const [index, { message }] of due.entries()) {
        const { stored = true, duplicate = false, id } = results[index] ?? {};
        if (duplicate) figures.skipped.alreadyRestored++;
        else if (!stored) figures.skipped.unwanted++;
        else {
          figures.messages++;
          figures.bytes += message.size;
          this.lastId = id;
        }
      }
    } finally {
      for (const { content } of drafts) if (!content.isRead) content.discard();
    }
  }

  /** The new message, without its bytes. */
  private headOf(message: Message) {
    const { target, mode } = this;
    const properties = { ...message.properties, [RESTORED_FROM]: message.id };
    const wants = ({ settings: { filter } }: Recipient) =>
      !target.heedsFilters || !filter || matches(filter, properties);
    return {
      ...draftOf({}),
      // Past the checks, since the one more property must not make a message too large to restore.
      properties: JSON.stringify(properties),
      orderingKey: message.orderingKey,
      idempotencyKey: mode.again ? undefined : `spoolgc:restore:${target.key}:${message.id}`,
      recipientsAmong: (holders: readonly Recipient[]) =>
        holders.filter((one) => target.includes(one) && wants(one)),
    };
  }
}

async function withContent(head: Draft, message: Message): Promise<Draft> {
  const dataOf = async (part: Part) => (message.size > BYTES_PER_STEP ? part.stream() : await part.bytes());
  const typeOf = ({ contentType }: Part) => contentType !== undefined && { contentType };
  const parts = [];
  for (const part of message.parts.slice(1))
    parts.push({ name: part.name, ...typeOf(part), data: await dataOf(part) });
  const body = message.part(BODY);
  const { content } = draftOf({ body: await dataOf(body), ...typeOf(body), parts });
  await perform(content.buffer(1 + BYTES_PER_STEP));
  return { ...head, content };
}

export async function restore(
  store: Context,
  source: string | { folder: string },
  options: RestoreOptions,
): Promise<RestoreResult> {
  const { selection, subscription, topic, ...mode } = checkOptions(options);
  const { id } = options;
  const folder = await openSource(store, source);
  const target = await (subscription === undefined
    ? toTopic(store, topic ?? '', folder)
    : toSubscription(store, subscription, id === undefined));
  const run = new Restore(store, target, mode);
  const found = id === undefined ? undefined : await folder.get(selection.ids?.[0] ?? '');
  if (id !== undefined && !found) {
    const hint = 'Check the id. A message that is still stored can be delivered again with `spoolgc replay`.';
    throw new SpoolgcError('MESSAGE_GONE', `The archive in ${folder.path} has no message ${id}.`, hint);
  }
  try {
    // What is archived while it runs is left out, so that it ends.
    const chosen = found ? [found] : folder.find({ ...selection, lastSegment: (await folder.extent()).last });
    for await (const { message } of chosen) await run.add(message);
  } finally {
    // Damage is thrown after all that is sound, and that is restored all the same.
    await run.flush();
  }
  const { figures } = run;
  if (found && subscription !== undefined && figures.skipped.unwanted > 0) {
    throw refuse(
      `Message ${found.message.id} was published to ${quoted(found.message.topic)}, which ${quoted(subscription)} does not subscribe to.`,
      'Check the id and the name, or restore it to a topic of that subscription.',
    );
  }
  const restored = mode.force ? figures.messages : 0;
  return { folder: folder.path, subscription, topic, ...figures, restored, newId: found && run.lastId };
}
