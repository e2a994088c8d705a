import { checkFields, checkFlag, checkName, invalid, optional, withoutEffect } from '../core/arguments.js';
import { sumOf } from '../core/collections.js';
import type { Time } from '../core/dates.js';
import { quoted, SpoolgcError } from '../core/errors.js';
import { formatId, idBytes, LOWEST_ID, parseId, type Id } from '../core/ids.js';
import { idsOfRange, parseTimeRange, timeOfId } from '../core/time-range.js';
import { isoTime } from '../core/time.js';
import * as column from '../db/columns.js';
import { onPrimaryKey } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import { breathe, perform, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import { checkFilter, matches } from '../store/filter.js';
import { subscriptionNamed, type Holder } from '../store/holders.js';
import type { Filter } from '../store/settings.js';
import { messageGone } from '../store/spool.js';
import { coversTopic } from '../store/topic-patterns.js';
import { deliverAgain, planDeliveries, type Plan } from './deliver-again.js';
import { wants } from './wanted.js';

export interface ReplayOptions {
  /** Those published from this time on: a Date, an age such as `'2h'`, or a date. */
  since?: Time;
  /** Those published before this time. */
  until?: Time;
  /** Those whose properties pass this, as well as the subscription's own filter. */
  filter?: Filter;
  /** This one message, even if the subscription's filter excludes it or it was cancelled. */
  id?: string;
  /** Without this nothing changes, and the result says what would. */
  force?: boolean;
}

export interface ReplayResult {
  subscription: string;
  /** How many deliveries were added: `messages` with `force`, and otherwise 0. */
  replayed: number;
  /** Those that it is given, or would be. */
  messages: number;
  bytes: number;
  /** Those of them that are not due yet, and wait until they are. */
  delayed: number;
  /** Those that were chosen and are left out. */
  skipped: { pending: number; cancelled: number };
  /** The range that was searched. Passing it again leaves out what has been published since. */
  since?: string | undefined;
  until?: string | undefined;
  /** True if the message that `id` names does not pass the subscription's filter. */
  outsideFilter?: boolean;
}

const MESSAGES_PER_BATCH = 500;

const CANDIDATE = {
  id: column.id,
  is_stored: column.flag,
  topic: column.text,
  properties: column.json<Record<string, unknown>>(),
};

function readCandidates(tx: Transaction, condition: Sql) {
  return tx.rows(
    CANDIDATE,
    sql`SELECT id, state = 'stored' AS is_stored, topic, properties FROM ${onPrimaryKey('spoolgc_spool')}
        WHERE ${condition} ORDER BY id LIMIT ${MESSAGES_PER_BATCH}`,
  );
}

function* readNewestId(tx: Transaction): Steps<Id> {
  const statement = sql`SELECT id FROM ${onPrimaryKey('spoolgc_spool')} ORDER BY id DESC LIMIT 1`;
  return (yield* tx.row({ id: column.id }, statement))?.id ?? LOWEST_ID;
}

function checkOptions(options: ReplayOptions) {
  checkFields(options, 'The options', ['since', 'until', 'filter', 'id', 'force']);
  const id = optional(options.id, 'id', parseId);
  const range = (['since', 'until', 'filter'] as const).find((field) => options[field] !== undefined);
  if (id !== undefined && range) throw withoutEffect(range, 'beside id, which names one message');
  // An id that was lost by mistake must never mean "all".
  if ('id' in options && id === undefined && !range)
    throw invalid('id', id, 'a message id', 'To replay every stored message, leave the field out.');
  return {
    id,
    filter: optional(options.filter, 'filter', checkFilter),
    force: checkFlag(options.force, 'force'),
  };
}

/** Adds up the batches of one replay. Each is a transaction of its own, so a kill keeps those that are done. */
class Replay {
  readonly result: ReplayResult;

  constructor(
    private readonly store: Context,
    private readonly subscription: Holder,
    private readonly force: boolean,
  ) {
    const figures = { replayed: 0, messages: 0, bytes: 0, delayed: 0 };
    this.result = { subscription: subscription.name, ...figures, skipped: { pending: 0, cancelled: 0 } };
  }

  /** The operator has named it, so the filter has no say. A handler cannot be expected to know other topics. */
  async one(id: Id): Promise<ReplayResult> {
    const { store, subscription } = this;
    const hint =
      'It was purged, or never published. A topic keeps messages for a replay if it has retention.';
    const [message] = await store.db.read((tx) => readCandidates(tx, sql`id = ${idBytes(id)}`));
    if (!message?.is_stored) throw messageGone(id, hint);
    if (!coversTopic(subscription, message.topic)) {
      throw new SpoolgcError(
        'INVALID_ARGUMENT',
        `Message ${formatId(id)} was published to ${quoted(message.topic)}, which ${quoted(subscription.name)} does not subscribe to.`,
        'Check the id and the name, or publish its content to a topic of that subscription.',
      );
    }
    await this.give([id], true);
    const { messages, skipped } = this.result;
    if (messages + skipped.pending === 0) throw messageGone(id, hint);
    return { ...this.result, outsideFilter: !wants(subscription, message.topic, message.properties) };
  }

  async range(
    times: Pick<ReplayOptions, 'since' | 'until'>,
    filter: Filter | undefined,
  ): Promise<ReplayResult> {
    const { store, subscription } = this;
    const now = await store.db.read(readClock);
    const { since, until: asked = Infinity } = parseTimeRange(times, now);
    // What is published while it runs reaches the subscription by itself, and would then be given twice.
    const newest = await store.db.read(readNewestId);
    const until = Math.min(asked, Math.max(now, timeOfId(newest) + 1, (since ?? 0) + 1));
    const { after: first = LOWEST_ID, last: end = newest } = idsOfRange({ since, until });
    const last = idBytes(end < newest ? end : newest);
    for (let after: Id | undefined = first; after !== undefined;) {
      const rest = sql`id > ${idBytes(after)} AND id <= ${last}`;
      const page: column.Row<typeof CANDIDATE>[] = await store.db.read((tx) => readCandidates(tx, rest));
      const chosen = page.filter(
        ({ is_stored, topic, properties }) =>
          is_stored && wants(subscription, topic, properties) && (!filter || matches(filter, properties)),
      );
      await this.give(chosen.map(({ id }) => id));
      after = page[MESSAGES_PER_BATCH - 1]?.id;
      await perform(breathe());
    }
    return { ...this.result, since: since === undefined ? since : isoTime(since), until: isoTime(until) };
  }

  private async give(ids: readonly Id[], isNamed = false): Promise<void> {
    const { store, subscription, force } = this;
    if (ids.length === 0) return;
    const batch = { subscription, ids, evenIfCancelled: isNamed };
    this.count(
      await (force
        ? store.db.transaction((tx) => deliverAgain(tx, batch))
        : store.db.read((tx) => planDeliveries(tx, batch))),
    );
    if (!force) return;
    store.bookkeeping.noteLogged();
    store.wakeups.wake([subscription.name]);
  }

  private count({ given, pending, cancelled, now }: Plan): void {
    const { result } = this;
    result.messages += given.length;
    result.bytes += sumOf(given, ({ size }) => size);
    result.delayed += given.filter(({ dueAt }) => dueAt > now).length;
    result.skipped.pending += pending;
    result.skipped.cancelled += cancelled;
    if (this.force) result.replayed = result.messages;
  }
}

/** Gives one subscription stored messages again, whatever keeps them. */
export async function replayStored(
  store: Context,
  name: string,
  options: ReplayOptions,
): Promise<ReplayResult> {
  checkName(name, "The subscription's name");
  const { id, filter, force } = checkOptions(options);
  await store.bookkeeping.catchUp();
  await store.bookkeeping.awaitReplays();
  const run = new Replay(store, await store.db.read((tx) => subscriptionNamed(tx, name)), force);
  return id === undefined ? run.range(options, filter) : run.one(id);
}
