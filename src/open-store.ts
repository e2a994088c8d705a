import { EventEmitter } from 'node:events';
import { check, type CheckOptions, type CheckResult } from './admin/check/check.js';
import { compact, type CompactOptions, type CompactResult } from './admin/compact.js';
import { type CopyOptions, type CopyResult, copyStore } from './admin/copy/copy.js';
import { unseal } from './admin/copy/seal.js';
import { type Listing, listMessages, type ListOptions } from './admin/list.js';
import { NeglectWatch } from './admin/neglect.js';
import { refcounts, type Refcounts, type RefcountsOptions } from './admin/refcounts.js';
import { report, type Report, type ReportOptions } from './admin/report.js';
import { listSubscriptions, type SubscriptionInfo } from './admin/subscriptions.js';
import { trace, type Trace, type TraceQuery } from './admin/trace.js';
import { type Explanation, why } from './admin/why.js';
import { Archives } from './archive/archives.js';
import { ArchiveReader, openReader } from './archive/reader.js';
import { Bookkeeper } from './bookkeeping/bookkeeper.js';
import { Broker } from './broker/broker.js';
import { purge, type PurgeOptions, type PurgeResult } from './collector/manual-purge.js';
import { checkCount, checkFields, checkFlag, optional, withoutEffect } from './core/arguments.js';
import { emitError } from './core/emit-error.js';
import type { SpoolgcError } from './core/errors.js';
import { guarded, guardMethods } from './core/public-methods.js';
import { type CollectorOptions, Daemon } from './daemon/daemon.js';
import { runJobOnce, type SingleRun } from './daemon/run-job.js';
import { type Connection, joined, type WriteOptions } from './db/connection.js';
import { acknowledge } from './delivery/acknowledge.js';
import { cancel, type CancelOptions, type CancelResult } from './delivery/cancel.js';
import type { Deliveries } from './delivery/delivery.js';
import { drop, type DropOptions, type DropResult } from './delivery/drop.js';
import { type ReceiveOptions, receiveOrWait } from './delivery/long-poll.js';
import { setPaused } from './delivery/pause.js';
import { type ReplayOptions, type ReplayResult, replayStored } from './delivery/replay.js';
import { giveBack, nack, type NackOptions, renew, type RenewOptions } from './delivery/settle.js';
import { subscribe, type SubscribeResult } from './delivery/subscribe.js';
import {
  discard,
  listSuspended,
  resume,
  type SuspendedDelivery,
  type SuspendedQuery,
  type SuspendedSelection,
} from './delivery/suspended.js';
import { declareTopic, listTopics, type Topic, type TopicChanges } from './delivery/topics.js';
import { unsubscribe, type UnsubscribeOptions, type UnsubscribeResult } from './delivery/unsubscribe.js';
import { type BatchHandler, workBatch, type WorkBatchOptions } from './delivery/work-batch.js';
import { type Handler, work, type WorkOptions } from './delivery/work.js';
import { Worker } from './delivery/worker.js';
import { parseAddress, type StoreAddress } from './engines/open.js';
import {
  bufferLimits,
  type BufferLimits,
  type BufferOptions,
  Buffers,
  type Stats,
} from './memory/buffers.js';
import { MemoryLevels } from './memory/levels.js';
import type { NewMessage } from './publish/draft.js';
import { Writer } from './publish/group-writer.js';
import { draftsOf } from './publish/publish.js';
import { Publisher } from './publish/publisher.js';
import { publishSync, publishWithin } from './publish/within.js';
import type { PublishResult } from './publish/write.js';
import { Context } from './store/context.js';
import { hold, type HoldOptions, release } from './store/holds.js';
import { Message, Part } from './store/message.js';
import { getMessage } from './store/reading.js';
import {
  configureStore,
  currentSettings,
  type EffectiveSettings,
  type StoreChanges,
} from './store/store-settings.js';
import type {
  ConnectionOf,
  Declarations,
  DeliveryOf,
  NewMessageOf,
  SubscribeOptionsOf,
  SubscriptionName,
  TopicName,
  Undeclared,
} from './types/declarations.js';
import type {
  BatchHandlerOf,
  HandlerOf,
  TransactionalBatchHandlerOf,
  TransactionalHandlerOf,
} from './types/handlers.js';

export type { Store };

export interface OpenOptions {
  /** Create the store, or upgrade it. Without this, an address with no store is an error. */
  migrate?: boolean;
  /** The size of the store's pool on PostgreSQL or MySQL, 10 by default. Transactional handlers have their own. */
  connections?: number;
  /** The most memory for messages below `assured`, and for cached bodies. */
  buffers?: BufferOptions;
}

async function open<D extends Declarations<D> = Undeclared>(
  address: StoreAddress,
  options: OpenOptions = {},
): Promise<Store<D>> {
  checkFields(options, 'The options', ['migrate', 'connections', 'buffers']);
  const limits = bufferLimits(options.buffers);
  const migrate = checkFlag(options.migrate, 'migrate');
  const connections = optional(options.connections, 'connections', checkCount);
  if (connections && typeof address === 'string' && parseAddress(address).engine.hasOneWriter)
    throw withoutEffect('connections', 'on a SQLite file', 'Pass it only for PostgreSQL or MySQL.');
  const context = await Context.open(address, { migrate, connections });
  return new Store<D>(context, limits);
}

/** `address` is a `postgres://` or `mysql://` URL, the path of a SQLite file, or a pool of pg or mysql2. */
export const openStore = guarded('openStore', open, 2);

/** Reads an archive from its folder alone. */
export const openArchive = guarded('openArchive', openReader, 1);

/** Whether the call runs outside the caller's transaction, and so may wait for the store's own writes. */
function isOwn(options: unknown): boolean {
  return (Object(options) as WriteOptions).connection === undefined;
}

function only(results: PublishResult[]): PublishResult {
  return results[0] as PublishResult;
}

/** Emits `error` when a write in the background fails. */
class Store<D = Undeclared> extends EventEmitter<{ error: [error: SpoolgcError] }> {
  /** Procedures that run asynchronously, message types, and conversations. */
  readonly broker: Broker;
  /** Folders that messages are written to before they are purged. */
  readonly archive: Archives;
  readonly #context: Context;
  readonly #books: Bookkeeper;
  readonly #publisher: Publisher;
  readonly #levels: MemoryLevels;
  readonly #neglect: NeglectWatch;
  #closed: Promise<void> | undefined;

  /** @internal */
  constructor(context: Context, limits: BufferLimits) {
    super();
    this.#context = context;
    context.bookkeeping = this.#books = new Bookkeeper(context);
    const buffers = new Buffers(limits, context.cache);
    const writer: Writer = new Writer(context, buffers.counts, (error) => {
      emitError(this, [error], writer.isFailing ? undefined : `${error.message} ${error.hint}`);
    });
    this.#publisher = new Publisher(context, writer);
    this.#levels = new MemoryLevels(context, this.#publisher, buffers);
    this.#neglect = new NeglectWatch(context.db);
    this.broker = new Broker(context);
    this.archive = new Archives(context, () => writer.catchUp());
  }

  /** @internal */
  get context(): Context {
    return this.#context;
  }

  /** The address, without its password. */
  get name(): string {
    return this.#context.db.name;
  }

  /** Repeating it changes nothing. With other settings it fails, unless it asks to `update`. */
  subscribe<Name extends SubscriptionName<D>>(
    name: Name,
    options: SubscribeOptionsOf<D, Name>,
    write?: WriteOptions,
  ): Promise<SubscribeResult> {
    return subscribe(this.#context, name, joined(options, write));
  }

  unsubscribe(
    name: string,
    options: UnsubscribeOptions = {},
    write?: WriteOptions,
  ): Promise<UnsubscribeResult> {
    const all = joined(options, write);
    if (!isOwn(all)) return unsubscribe(this.#context, name, all);
    return this.#levels.writeOut(name).then((inMemory) => unsubscribe(this.#context, name, all, inMemory));
  }

  publish<Name extends TopicName<D>>(
    topic: Name,
    message: NewMessageOf<D, Name>,
    options: WriteOptions = {},
  ): Promise<PublishResult> {
    const results = this.#publish(topic, [message as NewMessage], options);
    return results instanceof Promise ? results.then(only) : Promise.resolve(only(results));
  }

  /** All or none, in one transaction. */
  publishMany<Name extends TopicName<D>>(
    topic: Name,
    messages: Iterable<NewMessageOf<D, Name>>,
    options: WriteOptions = {},
  ): Promise<PublishResult[]> {
    return Promise.resolve(this.#publish(topic, messages as Iterable<NewMessage>, options));
  }

  #publish(
    topic: string,
    messages: Iterable<NewMessage>,
    options: WriteOptions,
  ): PublishResult[] | Promise<PublishResult[]> {
    const drafts = draftsOf(this.#context, topic, messages, options);
    if (drafts.length === 0) return [];
    this.#neglect.published();
    if (options.connection === undefined) return this.#publisher.publish(topic, drafts, this.#levels);
    return publishWithin(this.#context, this.#publisher.routings, topic, drafts, options.connection);
  }

  /** Waits until all that is to be written in the background has been, or fails with WRITE_FAILED. */
  flush(): Promise<void> {
    return this.#publisher.writer.flush();
  }

  /** This process's buffers, and what was discarded, spilled and cached. */
  stats(): Stats {
    return this.#levels.buffers.stats();
  }

  /** For better-sqlite3's `db.transaction(() => ...)`: the result itself, in place of a promise. */
  publishSync<Name extends TopicName<D>>(
    topic: Name,
    message: NewMessageOf<D, Name>,
    options: Required<WriteOptions>,
  ): PublishResult {
    this.#neglect.published();
    return only(publishSync(this.#context, this.#publisher.routings, topic, message as NewMessage, options));
  }

  /** Leases what is due, or with `wait` what next is. A delivery that is not acknowledged in time is delivered again. */
  receive<Name extends SubscriptionName<D>>(
    subscription: Name,
    options: ReceiveOptions = {},
    write?: WriteOptions,
  ): Promise<DeliveryOf<D, Name>[]> {
    return receiveOrWait(this.#context, subscription, joined(options, write)) as Promise<
      DeliveryOf<D, Name>[]
    >;
  }

  /** Repeating it is harmless. It fails with LEASE_LOST if a delivery has since gone to another consumer. */
  ack(deliveries: Deliveries, options: WriteOptions = {}): Promise<{ acknowledged: number }> {
    return acknowledge(this.#context, deliveries, options);
  }

  /** Ends these attempts as failed. Each is retried after a backoff, or suspended if it was the last. */
  nack(deliveries: Deliveries, options: NackOptions = {}, write?: WriteOptions): Promise<void> {
    return nack(this.#context, deliveries, joined(options, write));
  }

  /** Starts the leases anew, or fails with LEASE_LOST. */
  renew(deliveries: Deliveries, options: RenewOptions = {}): Promise<void> {
    return renew(this.#context, deliveries, options);
  }

  /** Returns deliveries whose handling never began. That costs them no attempt. */
  giveBack(deliveries: Deliveries): Promise<void> {
    return giveBack(this.#context, deliveries);
  }

  /** Runs `handler` for each delivery, until the worker is stopped or the store is closed. */
  work<Name extends SubscriptionName<D>>(
    subscription: Name,
    handler: HandlerOf<D, Name>,
    options?: WorkOptions & { transactional?: false },
  ): Worker;
  work<C extends Connection = ConnectionOf<D>, Name extends SubscriptionName<D> = SubscriptionName<D>>(
    subscription: Name,
    handler: TransactionalHandlerOf<D, Name, C>,
    options: WorkOptions & { transactional: true },
  ): Worker;
  work(subscription: string, handler: unknown, options: WorkOptions = {}): Worker {
    return work(this.#context, subscription, handler as Handler, options, {
      extend: (stored) => this.#levels.withMemory(subscription, stored),
    });
  }

  /** Like `work`, with many deliveries in each call. One that makes its batch fail ends up failing alone. */
  workBatch<Name extends SubscriptionName<D>>(
    subscription: Name,
    handler: BatchHandlerOf<D, Name>,
    options?: WorkBatchOptions & { transactional?: false },
  ): Worker;
  workBatch<C extends Connection = ConnectionOf<D>, Name extends SubscriptionName<D> = SubscriptionName<D>>(
    subscription: Name,
    handler: TransactionalBatchHandlerOf<D, Name, C>,
    options: WorkBatchOptions & { transactional: true },
  ): Worker;
  workBatch(subscription: string, handler: unknown, options: WorkBatchOptions = {}): Worker {
    return workBatch(this.#context, subscription, handler as BatchHandler, options, {
      extend: (stored) => this.#levels.withMemory(subscription, stored),
    });
  }

  /** The deliveries that ran out of attempts, oldest first. */
  suspended(query: SuspendedQuery = {}): Promise<SuspendedDelivery[]> {
    return listSuspended(this.#context, query);
  }

  /** Stops a subscription's deliveries. It goes on getting messages. Says whether that changed anything. */
  pause(subscription: string, options: WriteOptions = {}): Promise<boolean> {
    return setPaused(this.#context, subscription, true, options);
  }

  /** Lets a paused subscription deliver again. Says whether that changed anything. */
  resume(subscription: string, options?: WriteOptions): Promise<boolean>;
  /** Makes suspended deliveries due at once, with all their attempts again. */
  resume(selection: SuspendedSelection, write?: WriteOptions): Promise<{ resumed: number }>;
  resume(what: string | SuspendedSelection, write?: WriteOptions): Promise<boolean | { resumed: number }> {
    if (typeof what === 'string') return setPaused(this.#context, what, false, write ?? {});
    return resume(this.#context, joined(what, write));
  }

  /** Gives a subscription stored messages again. Without `force` it only says what that would do. */
  async replay(subscription: string, options: ReplayOptions): Promise<ReplayResult> {
    await this.#publisher.writer.catchUp();
    return replayStored(this.#context, subscription, options);
  }

  /** Withdraws a message from one subscription, or from all. */
  cancel(id: string, options: CancelOptions = {}, write?: WriteOptions): Promise<CancelResult> {
    const all = joined(options, write);
    if (!isOwn(all)) return cancel(this.#context, id, all);
    return this.#publisher.writer.catchUp().then(() => cancel(this.#context, id, all));
  }

  /** Drops suspended deliveries. */
  discard(selection: SuspendedSelection, write?: WriteOptions): Promise<{ discarded: number }> {
    return discard(this.#context, joined(selection, write));
  }

  /** Sheds part of a holder's backlog. Without `force` it only says what that would do. */
  drop(holder: string, options: DropOptions, write?: WriteOptions): Promise<DropResult> {
    return drop(this.#context, holder, joined(options, write));
  }

  /** Declares a topic, or changes its policies. */
  topic(name: string, changes: TopicChanges = {}, write?: WriteOptions): Promise<Topic> {
    return declareTopic(this.#context, name, joined(changes, write));
  }

  topics(): Promise<Topic[]> {
    return listTopics(this.#context);
  }

  /** Each with all its settings, and when it last acknowledged. */
  subscriptions(): Promise<SubscriptionInfo[]> {
    return listSubscriptions(this.#context);
  }

  /** Keeps a message under a name. Says whether the hold is new, or fails with MESSAGE_GONE. */
  hold(id: string, holder: string, options: HoldOptions = {}, write?: WriteOptions): Promise<boolean> {
    const all = joined(options, write);
    if (!isOwn(all)) return hold(this.#context, id, holder, all);
    return this.#publisher.writer.catchUp().then(() => hold(this.#context, id, holder, all));
  }

  /** Says whether there was such a hold. */
  release(id: string, holder: string, options: WriteOptions = {}): Promise<boolean> {
    return release(this.#context, id, holder, options);
  }

  get(id: string): Promise<Message | undefined> {
    return getMessage(this.#context.db, this.#books, id);
  }

  /** Deletes every message that was free when the call began. */
  purge(options: PurgeOptions = {}): Promise<PurgeResult> {
    return purge(this.#context, options);
  }

  /** What is stored, who holds it, and how the collector is doing. */
  report(options: ReportOptions = {}): Promise<Report> {
    return report(this.#context, options);
  }

  /** A page of messages. It takes no lease. */
  list(options: ListOptions = {}): Promise<Listing> {
    return listMessages(this.#context, options);
  }

  /** Who holds a message, and what has to happen before it is deleted. */
  why(id: string): Promise<Explanation> {
    return why(this.#context, id);
  }

  /** What happened to the messages of a topic with tracking, also after they were purged. */
  trace(query: TraceQuery): Promise<Trace> {
    return trace(this.#context, query);
  }

  /** The reference counts, and what waits at each stage of the collector. */
  refcounts(options: RefcountsOptions = {}): Promise<Refcounts> {
    return refcounts(this.#context, options);
  }

  /** Looks for damage, beside running writers and collectors. */
  check(options: CheckOptions = {}): Promise<CheckResult> {
    return check(this.#context, options);
  }

  /** Gives back the disk that deleted messages took. */
  compact(options: CompactOptions = {}): Promise<CompactResult> {
    return compact(this.#context.db, options);
  }

  /** Copies everything to another store, and verifies it. Safe to run again. */
  async copyTo(address: string, options: CopyOptions = {}): Promise<CopyResult> {
    await this.#publisher.writer.catchUp();
    return copyStore(this.#context, address, options);
  }

  /** Lets a store that was moved take writes again. Says whether it was sealed. */
  unseal(): Promise<boolean> {
    return unseal(this.#context);
  }

  settings(): Promise<EffectiveSettings> {
    return currentSettings(this.#context);
  }

  /** Changes the limits of the whole store. */
  configure(changes: StoreChanges, options: WriteOptions = {}): Promise<EffectiveSettings> {
    return configureStore(this.#context, changes, options);
  }

  /** Runs the daemon's jobs in this process, until it is stopped or the store is closed. */
  startCollector(options: CollectorOptions = {}): Daemon {
    this.#neglect.postpone();
    return this.#context.adopt(() => new Daemon(this.#context, this, options));
  }

  /** Runs one of the daemon's jobs, once. */
  async runJob(job: string, options: { signal?: AbortSignal } = {}): Promise<SingleRun> {
    return runJobOnce(this.#context, job, checkFields(options, 'The options', ['signal']).signal);
  }

  /** Stops the workers and collectors, writes what waits in memory, and closes the connections. */
  close(): Promise<void> {
    return (this.#closed ??= this.#context
      .close(() => this.#publisher.close().then(() => this.#books.close()))
      .catch((error: unknown) => {
        this.#closed = undefined;
        throw error;
      }));
  }
}

// Every object that a program gets from a store, with the most arguments that each method takes.
guardMethods(Store, {
  subscribe: 3,
  unsubscribe: 3,
  publish: 3,
  publishMany: 3,
  flush: 0,
  stats: { sync: 0 },
  publishSync: { sync: 3 },
  receive: 3,
  ack: 2,
  nack: 3,
  renew: 2,
  giveBack: 1,
  work: { sync: 3 },
  workBatch: { sync: 3 },
  suspended: 1,
  pause: 2,
  replay: 2,
  cancel: 3,
  subscriptions: 0,
  trace: 1,
  refcounts: 1,
  resume: 2,
  discard: 2,
  drop: 3,
  topic: 3,
  topics: 0,
  hold: 4,
  release: 3,
  get: 1,
  purge: 1,
  report: 1,
  list: 1,
  why: 1,
  check: 1,
  compact: 1,
  copyTo: 2,
  unseal: 0,
  settings: 0,
  configure: 2,
  startCollector: { sync: 1 },
  runJob: 2,
  close: 0,
});
guardMethods(Broker, {
  enable: 0,
  status: 0,
  activate: 2,
  pause: 2,
  resume: 2,
  messageType: 2,
  contract: 2,
  service: 2,
  route: 2,
  remove: 2,
  begin: 2,
  send: 3,
  end: 3,
  conversations: 1,
  events: 1,
  rejected: 1,
  retryRejected: 1,
  discardRejected: 1,
});
guardMethods(Archives, { create: 2, list: 0, remove: 2, verify: 2, restore: 2, locate: 1, open: 1 });
guardMethods(ArchiveReader, { list: { sync: 1 }, find: { sync: 2 }, get: 1, verify: 1 });
guardMethods(Worker, { stop: 0 });
guardMethods(Daemon, { listen: 2, stop: 0 });
guardMethods(Message, { part: { sync: 1 }, bytes: 0, text: 0, json: 0, stream: { sync: 0 } });
guardMethods(Part, { bytes: 0, text: 0, json: 0, stream: { sync: 0 } });
