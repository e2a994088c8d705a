import { checkCount, checkFields, checkName, invalid, optional } from '../core/arguments.js';
import { formatId, type Id } from '../core/ids.js';
import type { Connection } from '../db/connection.js';
import type { Delivery, Ending } from '../delivery/delivery.js';
import { retryPolicy } from '../delivery/policy.js';
import { QueueScans } from '../delivery/queue-scans.js';
import { retryDelay } from '../delivery/settle.js';
import { type Exchanged, NOTHING_TAKEN, type Source } from '../delivery/source.js';
import { LEASE_RAN_OUT } from '../delivery/suspend.js';
import { type BatchHandler, workBatch, type WorkBatchOptions } from '../delivery/work-batch.js';
import { type Handler, work } from '../delivery/work.js';
import type { Worker } from '../delivery/worker.js';
import type { Store } from '../open-store.js';
import { Context } from '../store/context.js';
import { subscriptionNamed } from '../store/holders.js';
import type { ConnectionOf, DeliveryOf, SubscriptionName } from '../types/declarations.js';
import type {
  BatchHandlerOf,
  HandlerOf,
  TransactionalBatchHandlerOf,
  TransactionalHandlerOf,
} from '../types/handlers.js';
import { readWaiting, skipWait } from './skip-time.js';

export interface DrainOptions {
  /** The most attempts to make. By default 1,000 more than the messages that wait at the start may take. */
  limit?: number;
}

export type DrainBatchesOptions = DrainOptions & Pick<WorkBatchOptions, 'size'>;

export interface DrainResult<T = Delivery> {
  /** In the order in which that happened. */
  acknowledged: T[];
  /** Every attempt that failed, with what the handler threw. */
  failed: { delivery: T; error: unknown }[];
  /** The messages that ran out of attempts, with the error's text as the store keeps it. */
  suspended: { id: string; error: string }[];
  /** Messages that still wait, other than suspended ones. */
  remaining: number;
  /** Why some remain. `blocked` means behind a suspended message with the same ordering key. */
  stoppedBy?: 'paused' | 'blocked' | 'limit';
}

/** For the messages that handlers publish meanwhile. */
const SPARE_ATTEMPTS = 1_000;
/** So that a subscription that retries for ever still comes to an end. */
const MOST_ATTEMPTS_EACH = 100;
/** Looks in a row that bring nothing though a delivery is due, as when an open transaction has locked it. */
const MOST_EMPTY_LOOKS = 50;

/** Stands between a real worker and its subscription. Where the worker would wait, it skips the time. */
class Drain {
  readonly outcomes: Pick<DrainResult, 'acknowledged' | 'failed' | 'suspended'> = {
    acknowledged: [],
    failed: [],
    suspended: [],
  };
  attemptsLeft = 0;
  private readonly unsettled = new Set<Delivery>();
  private readonly errors = new Map<Delivery, unknown>();

  constructor(
    private readonly store: Pick<Store, 'context' | 'flush'>,
    private readonly subscription: string,
  ) {}

  async run(start: (wrap: (source: Source) => Source) => Worker): Promise<void> {
    let worker: Worker | undefined;
    await new Promise<void>((finish, fail) => {
      worker = start((source) => ({
        ...source,
        exchange: (ended, wanted) => this.exchange(source, ended, wanted, finish),
        acknowledged: (delivery) => {
          source.acknowledged?.(delivery);
          this.note(delivery, { kind: 'done' });
        },
        async close() {
          finish();
          await source.close?.();
        },
      }));
      worker.on('error', (error, delivery) => {
        if (delivery) this.errors.set(delivery, error);
        else fail(error instanceof Error ? error : new Error(String(error)));
      });
    }).finally(() => worker?.stop());
  }

  private async exchange(
    source: Source,
    ended: ReadonlyMap<Delivery, Ending>,
    wanted: number,
    finish: () => void,
  ): Promise<Exchanged> {
    if (ended.size > 0) {
      const { lost } = await source.exchange(ended, 0);
      for (const [delivery, ending] of ended)
        this.note(delivery, lost.includes(delivery) ? { kind: 'not begun' } : ending);
    }
    if (wanted === 0 || this.unsettled.size > 0) return NOTHING_TAKEN;
    const taken =
      this.attemptsLeft > 0 ? await this.takeNext(source, Math.min(wanted, this.attemptsLeft)) : [];
    if (taken.length === 0) finish();
    this.attemptsLeft -= taken.length;
    for (const delivery of taken) this.unsettled.add(delivery);
    return { ...NOTHING_TAKEN, taken };
  }

  private async takeNext(source: Source, wanted: number): Promise<readonly Delivery[]> {
    const { context } = this.store;
    for (let emptyLooks = 0; emptyLooks < MOST_EMPTY_LOOKS;) {
      QueueScans.of(context, (await this.catchUp()).id).rewind();
      const { taken, more, wornOut = [] } = await source.exchange(new Map(), wanted);
      this.noteWornOut(wornOut);
      if (taken.length > 0) return taken;
      if (more) continue;
      const isSecondLook = emptyLooks > 0;
      const outcome = await context.db.transaction((tx) => skipWait(tx, this.subscription, isSecondLook));
      if (outcome === 'nothing to wait for') break;
      emptyLooks = outcome === 'skipped' ? 0 : emptyLooks + 1;
    }
    return [];
  }

  /** Waits until all that has been published has reached the subscription, and reads that. */
  async catchUp() {
    const { db, bookkeeping } = this.store.context;
    await this.store.flush();
    await bookkeeping.catchUp();
    const queue = await db.read((tx) => subscriptionNamed(tx, this.subscription));
    if (queue.replaying) await bookkeeping.awaitReplays();
    return queue;
  }

  private note(delivery: Delivery, ending: Ending): void {
    this.unsettled.delete(delivery);
    if (ending.kind === 'done') this.outcomes.acknowledged.push(delivery);
    if (ending.kind !== 'failed') return;
    this.outcomes.failed.push({ delivery, error: this.errors.get(delivery) });
    if (retryDelay(delivery.settings, delivery.attempt, ending) === undefined)
      this.outcomes.suspended.push({ id: delivery.id, error: ending.error });
  }

  private noteWornOut(ids: readonly Id[]): void {
    for (const id of ids) this.outcomes.suspended.push({ id: formatId(id), error: LEASE_RAN_OUT });
  }
}

async function drainWith(
  store: Pick<Store, 'context' | 'flush'>,
  subscription: string,
  limit: number | undefined,
  start: (wrap: (source: Source) => Source) => Worker,
): Promise<DrainResult> {
  if (!((store as Partial<Store> | undefined)?.context instanceof Context))
    throw invalid('The store', store, 'one that createTestStore or openStore returned');
  const run = new Drain(store, checkName(subscription, "The subscription's name"));
  const given = optional(limit, 'limit', checkCount);
  const { db } = store.context;
  const { id, settings } = await run.catchUp();
  const attemptsEach = Math.min(retryPolicy(settings).attempts, MOST_ATTEMPTS_EACH);
  const countWaiting = async () => (await db.read((tx) => readWaiting(tx, id))).length;
  run.attemptsLeft = given ?? SPARE_ATTEMPTS + attemptsEach * (await countWaiting());
  await run.run(start);
  const { paused } = await run.catchUp();
  const remaining = await countWaiting();
  if (remaining === 0) return { ...run.outcomes, remaining };
  return {
    ...run.outcomes,
    remaining,
    stoppedBy: paused ? 'paused' : run.attemptsLeft > 0 ? 'blocked' : 'limit',
  };
}

/** Runs `handler` as `store.work` would, one delivery at a time, until nothing more can be delivered. */
export function drain<D, Name extends SubscriptionName<D>>(
  store: Store<D>,
  subscription: Name,
  handler: HandlerOf<D, Name>,
  options?: DrainOptions & { transactional?: false },
): Promise<DrainResult<DeliveryOf<D, Name>>>;
export function drain<D, Name extends SubscriptionName<D>, C extends Connection = ConnectionOf<D>>(
  store: Store<D>,
  subscription: Name,
  handler: TransactionalHandlerOf<D, Name, C>,
  options: DrainOptions & { transactional: true },
): Promise<DrainResult<DeliveryOf<D, Name>>>;
export async function drain(
  store: Store,
  subscription: string,
  handler: unknown,
  options: DrainOptions & { transactional?: boolean } = {},
): Promise<DrainResult> {
  const { limit, ...rest } = checkFields(options, 'The options', ['limit', 'transactional']);
  return drainWith(store, subscription, limit, (wrap) =>
    work(store.context, subscription, handler as Handler, rest, { wrap }),
  );
}

/** The same for a handler of `store.workBatch`, one batch at a time. */
export function drainBatches<D, Name extends SubscriptionName<D>>(
  store: Store<D>,
  subscription: Name,
  handler: BatchHandlerOf<D, Name>,
  options?: DrainBatchesOptions & { transactional?: false },
): Promise<DrainResult<DeliveryOf<D, Name>>>;
export function drainBatches<D, Name extends SubscriptionName<D>, C extends Connection = ConnectionOf<D>>(
  store: Store<D>,
  subscription: Name,
  handler: TransactionalBatchHandlerOf<D, Name, C>,
  options: DrainBatchesOptions & { transactional: true },
): Promise<DrainResult<DeliveryOf<D, Name>>>;
export async function drainBatches(
  store: Store,
  subscription: string,
  handler: unknown,
  options: DrainBatchesOptions & { transactional?: boolean } = {},
): Promise<DrainResult> {
  const { limit, ...rest } = checkFields(options, 'The options', ['limit', 'size', 'transactional']);
  return drainWith(store, subscription, limit, (wrap) =>
    workBatch(store.context, subscription, handler as BatchHandler, rest, { wrap }),
  );
}
