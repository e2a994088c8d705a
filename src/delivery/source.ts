import { hasCode } from '../core/errors.js';
import type { Id } from '../core/ids.js';
import type { Context } from '../store/context.js';
import { isInOrderingQueue, wakeQueues } from '../store/ordering/queues.js';
import type { Reference } from '../store/references.js';
import type { Delivery, Ending } from './delivery.js';
import type { Receipt } from './receipt.js';
import { claim } from './claim.js';
import { countAttempts, renewLeases, settle } from './settle.js';
import { beginWatch, endWatch } from './suspects.js';

export interface Exchanged {
  readonly taken: readonly Delivery[];
  /** Whether asking again at once may bring more. */
  readonly more: boolean;
  /** Deliveries whose ending came too late, since they had gone to another consumer. */
  readonly lost: readonly Delivery[];
  /** Messages that it suspended, since the lease of their last attempt had run out. */
  readonly wornOut?: readonly Id[] | undefined;
  /** True if it did not use the database. */
  readonly wasInMemory?: boolean;
}

export const NOTHING_TAKEN: Exchanged = { taken: [], more: false, lost: [] };

/** Where a worker gets its deliveries. */
export interface Source {
  /** Settles the attempts that have ended and takes up to `wanted` new deliveries and `ahead` more, in one step. */
  exchange(ended: ReadonlyMap<Delivery, Ending>, wanted: number, ahead?: number): Promise<Exchanged>;
  /** Counts the attempts of deliveries that were taken ahead, and have begun. */
  count(deliveries: readonly Delivery[]): Promise<void>;
  /** Returns those that could not be renewed. */
  renew(deliveries: readonly Delivery[]): Promise<Delivery[]>;
  /** Calls `wake` when there may be new deliveries. Returns the function that ends this. */
  watch(wake: () => void): () => void;
  /** For a delivery whose handler has acknowledged it in its own transaction. */
  acknowledged?(delivery: Delivery): void;
  /** Called once its worker has stopped. */
  close?(): Promise<void>;
}

/** Suspects are taken one at a time, so a claim that asks for more among them only reads more. */
const MOST_AMONG_SUSPECTS = 1_000;

export function storedSource(
  store: Context,
  subscription: string,
  lease: number | undefined,
  maxReaders?: number,
): Source {
  /** Taken by transactions whose commit went unanswered. No handler saw them, so they are given back. */
  let unseen: readonly Delivery[] = [];
  let suspect: Delivery | undefined;
  let hasMetSuspect = false;
  const source: Source = {
    async exchange(ended, wanted, ahead = 0) {
      const endings = new Map([...ended].map(([delivery, ending]) => [delivery.lease, ending]));
      for (const { lease } of unseen) endings.set(lease, { kind: 'not begun' });
      let taken: readonly Delivery[] = [];
      let admitted: Id | undefined;
      const max = hasMetSuspect ? Math.min(wanted, MOST_AMONG_SUSPECTS) : wanted;
      if (wanted > 0) hasMetSuspect = false;
      const admits = ({ message_id }: Reference) => {
        hasMetSuspect = true;
        if (beginWatch(source)) admitted = message_id;
        // The transaction may be running again, and have admitted it the first time.
        return message_id === admitted;
      };
      try {
        const exchanged = await store.db.transaction(function* (tx) {
          const { held, passed } = yield* settle(tx, endings);
          const lost = [...ended.keys()].filter((delivery) => passed.includes(delivery.lease));
          if (wanted === 0) return { taken: [], more: false, lost };
          const request = { subscription, max, ahead: max < wanted ? 0 : ahead, lease, admits, maxReaders };
          const { deliveries, more, wornOut, hasArrivals } = yield* claim(store, tx, request);
          // The claim has used up the wakes that settling left, before others could see these queues as free.
          yield* wakeQueues(tx, [...held.values()].filter(isInOrderingQueue));
          taken = deliveries;
          if (hasArrivals) store.bookkeeping.expectArrivals();
          return { taken, more: more || taken.length >= max, lost, wornOut };
        });
        unseen = [];
        if (endings.size > 0) store.bookkeeping.noteLogged();
        const isCleared = suspect !== undefined && ended.has(suspect);
        if (isCleared) suspect = undefined;
        suspect ??= taken.find((delivery) => delivery.lease.messageId === admitted);
        return { ...exchanged, more: exchanged.more || isCleared };
      } catch (error) {
        if (hasCode(error, 'COMMIT_UNKNOWN')) unseen = [...unseen, ...taken];
        throw error;
      } finally {
        if (!suspect) endWatch(source);
      }
    },
    acknowledged(delivery) {
      if (delivery !== suspect) return;
      suspect = undefined;
      endWatch(source);
    },
    close() {
      endWatch(source);
      return Promise.resolve();
    },
    count: (deliveries) =>
      store.db.transaction((tx) =>
        countAttempts(
          tx,
          deliveries.map((delivery) => delivery.lease),
        ),
      ),
    async renew(deliveries) {
      const lost = new Set<Receipt>(
        await renewLeases(
          store,
          deliveries.map((delivery) => delivery.lease),
        ),
      );
      return deliveries.filter((delivery) => lost.has(delivery.lease));
    },
    watch: (wake) => store.wakeups.listen(subscription, wake),
  };
  return source;
}
