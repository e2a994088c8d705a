import type { Id } from '../core/ids.js';
import { LinkedList } from '../core/linked-list.js';
import { LONGEST_TIMER } from '../core/time.js';
import type { Claim } from './memory.js';

/** Shared, since a process may have opened one store several times. By store, then by subscription. */
const queues = new Map<Id, Map<string, MemoryQueue>>();

/** What waits in memory for one subscription. It exists while this process has a worker that can take it. */
export class MemoryQueue {
  /** Those that handlers have. */
  readonly running = new Set<Claim>();
  private readonly due = new LinkedList<Claim>();
  private readonly retrying = new Set<Claim>();
  private readonly workers = new Set<() => void>();

  private constructor(private readonly unregister: () => void) {}

  static find(storeKey: Id, subscription: string): MemoryQueue | undefined {
    return queues.get(storeKey)?.get(subscription);
  }

  /** Adds a worker, which `wake` tells of each new delivery. */
  static join(storeKey: Id, subscription: string, wake: () => void): MemoryQueue {
    const ofStore = queues.get(storeKey) ?? new Map<string, MemoryQueue>();
    const queue =
      ofStore.get(subscription) ??
      new MemoryQueue(() => {
        ofStore.delete(subscription);
        if (ofStore.size === 0) queues.delete(storeKey);
      });
    queues.set(storeKey, ofStore.set(subscription, queue));
    queue.workers.add(wake);
    return queue;
  }

  get hasDue(): boolean {
    return this.due.first !== undefined;
  }

  /** Removes a worker. The last one gets all that is left. */
  leave(wake: () => void): Claim[] {
    this.workers.delete(wake);
    if (this.workers.size > 0) return [];
    this.unregister();
    return this.takeAll();
  }

  add(claim: Claim): void {
    const node = this.due.push(claim);
    claim.withdraw = () => {
      this.due.remove(node);
      claim.withdraw = undefined;
    };
    for (const wake of this.workers) wake();
  }

  retry(claim: Claim): void {
    const wait = claim.dueAt - performance.now();
    if (wait <= 0) {
      this.add(claim);
      return;
    }
    const timer = setTimeout(
      () => {
        claim.withdraw?.();
        this.retry(claim);
      },
      Math.min(Math.ceil(wait), LONGEST_TIMER),
    );
    this.retrying.add(claim);
    claim.withdraw = () => {
      clearTimeout(timer);
      this.retrying.delete(claim);
      claim.withdraw = undefined;
    };
  }

  /** Oldest first. */
  take(max: number): Claim[] {
    const taken: Claim[] = [];
    for (let claim = this.due.first; claim && taken.length < max; claim = this.due.first) {
      claim.withdraw?.();
      if (claim.message.hasExpired) claim.message.release('expired');
      else taken.push(claim);
    }
    return taken;
  }

  /** Also those that wait for a retry. */
  takeAll(): Claim[] {
    const retrying = [...this.retrying];
    for (const claim of retrying) claim.withdraw?.();
    return [...retrying, ...this.take(Infinity)];
  }
}
