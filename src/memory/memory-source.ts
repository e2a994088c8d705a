import { clipError } from '../core/limits.js';
import { SECOND, settlesWithin } from '../core/time.js';
import { Delivery, type Ending } from '../delivery/delivery.js';
import { retryDelay } from '../delivery/settle.js';
import { type Exchanged, NOTHING_TAKEN, type Source } from '../delivery/source.js';
import type { Writer } from '../publish/group-writer.js';
import { Context } from '../store/context.js';
import { holdersNamed } from '../store/holders.js';
import { MemoryQueue } from './memory-queue.js';
import type { Claim } from './memory.js';

/** How often a worker that is busy with memory looks at a database that had nothing, in milliseconds. */
const STORED_POLL = 100;
/** How long a pause by another process can go unnoticed. */
const PAUSE_POLL = SECOND;
/** How long a stopping worker waits for its spills. They are written even so. */
const SPILL_GRACE = 2 * SECOND;

/** Moves a delivery to the database, or discards it if it is best-effort. Its memory is freed once it is there. */
export function spill(store: Context, writer: Writer, claim: Claim, isSuspended = false): void {
  const { message, recipient, attempts, error, dueAt } = claim;
  const { row, parts, ttl, isDiscardable } = message.admitted;
  if (isDiscardable) {
    message.release('discarded');
    return;
  }
  const wait = isSuspended ? 0 : Math.max(0, Math.round(dueAt - performance.now()));
  const expiresAt = ttl === undefined ? undefined : row.createdAt + ttl;
  const moved = {
    row,
    parts,
    holderId: recipient.id,
    isSuspended,
    attempts,
    error,
    wait,
    expiresAt,
  };
  const settle = () => {
    message.buffers.counts.spilled++;
    message.release();
    store.wakeups.wake([recipient.name]);
  };
  writer.add({
    topic: row.topic,
    drafts: [],
    spill: moved,
    bytes: row.size,
    references: 1,
    isPromised: true,
    resolve: settle,
    reject: settle,
  });
}

/** A worker's source, with what waits in memory added. While both have work, each gets about half of the time. */
export class MemorySource implements Source {
  private readonly queue: MemoryQueue;
  private readonly handling = new Map<Delivery, Claim>();
  private wake: (() => void) | undefined;
  private readonly onDue = () => this.wake?.();
  /** By `performance.now()`. */
  private storedTurnAt = 0;
  private storedHadWork = false;
  private isMemoryOwed = false;
  private isClosed = false;
  private pauseLook = { at: performance.now(), version: Context.routingVersion };

  constructor(
    private readonly store: Context,
    private readonly writer: Writer,
    private readonly subscription: string,
    private readonly stored: Source,
  ) {
    this.queue = MemoryQueue.join(store.key, subscription, this.onDue);
  }

  async exchange(ended: ReadonlyMap<Delivery, Ending>, wanted: number, ahead = 0): Promise<Exchanged> {
    const storedEndings = new Map<Delivery, Ending>();
    for (const [delivery, ending] of ended) {
      if (delivery.inMemory) this.end(delivery, ending);
      else storedEndings.set(delivery, ending);
    }
    const { at, version } = this.pauseLook;
    const mayBePaused = version !== Context.routingVersion || performance.now() >= at + PAUSE_POLL;
    if (mayBePaused && wanted > 0 && this.queue.hasDue) await this.spillIfPaused();
    const isEarly = performance.now() < this.storedTurnAt;
    const isMemoryTurn = this.queue.hasDue && (isEarly || this.isMemoryOwed);
    const wasInMemory = storedEndings.size === 0 && (isMemoryTurn || (isEarly && ended.size > 0));
    const { taken, more, lost, wornOut } = wasInMemory
      ? NOTHING_TAKEN
      : await this.askStored(storedEndings, isMemoryTurn ? 0 : wanted, this.queue.hasDue ? 0 : ahead);

    const own = this.queue
      .take(this.isClosed ? 0 : Math.max(0, wanted - taken.length))
      .map((claim) => this.deliver(claim));
    if (wanted > 0) this.isMemoryOwed = taken.length > 0 && own.length === 0;
    const wasStoredPassedOver = (wasInMemory || isMemoryTurn) && this.storedHadWork;
    return { taken: taken.concat(own), more: more || wasStoredPassedOver, lost, wornOut, wasInMemory };
  }

  count(deliveries: readonly Delivery[]): Promise<void> {
    return this.stored.count(deliveries);
  }

  renew(deliveries: readonly Delivery[]): Promise<Delivery[]> {
    return this.stored.renew(deliveries);
  }

  watch(wake: () => void): () => void {
    this.wake = wake;
    return this.stored.watch(() => {
      this.storedHadWork = true;
      this.storedTurnAt = Math.min(this.storedTurnAt, performance.now() + 1);
      wake();
    });
  }

  async close(): Promise<void> {
    // An exchange may still be waiting for a silent database.
    this.isClosed = true;
    const error = 'Its worker stopped before the handler had finished.';
    for (const delivery of this.handling.keys()) this.end(delivery, { kind: 'failed', error, delay: 0 });
    const left = this.queue.leave(this.onDue);
    for (const claim of left) spill(this.store, this.writer, claim);
    if (this.writer.promised > 0) await settlesWithin(this.writer.catchUp(), SPILL_GRACE);
    await this.stored.close?.();
  }

  private async spillIfPaused(): Promise<void> {
    const version = Context.routingVersion;
    // A database that is down must not stop memory.
    const holders = await this.store.db.read((tx) => holdersNamed(tx, this.subscription)).catch(() => []);
    this.pauseLook = { at: performance.now(), version };
    if (this.isClosed || !holders.some(({ paused }) => paused)) return;
    for (const claim of this.queue.takeAll()) spill(this.store, this.writer, claim);
  }

  private async askStored(
    ended: ReadonlyMap<Delivery, Ending>,
    wanted: number,
    ahead: number,
  ): Promise<Exchanged> {
    if (wanted === 0) return this.stored.exchange(ended, 0);
    const asked = performance.now();
    let exchanged = NOTHING_TAKEN;
    try {
      return (exchanged = await this.stored.exchange(ended, wanted, ahead));
    } finally {
      const now = performance.now();
      this.storedHadWork = exchanged.more || exchanged.taken.length > 0;
      this.storedTurnAt = now + (this.storedHadWork ? now - asked : STORED_POLL);
      // A database that is down must not keep memory from its turn.
      this.isMemoryOwed = true;
    }
  }

  private deliver(claim: Claim): Delivery {
    const end = (ending: Ending) => this.end(delivery, ending);
    const delivery: Delivery = new Delivery(claim.message, this.subscription, ++claim.attempts, {
      storeKey: this.store.key,
      settings: claim.recipient.settings,
      end,
    });
    this.handling.set(delivery, claim);
    this.queue.running.add(claim);
    return delivery;
  }

  /** False if the attempt had ended before. */
  private end(delivery: Delivery, ending: Ending): boolean {
    const claim = this.handling.get(delivery);
    if (!claim) return false;
    this.handling.delete(delivery);
    this.queue.running.delete(claim);
    if (ending.kind === 'done') claim.message.release();
    else if (claim.message.isFreed) claim.message.release('discarded');
    else if (ending.kind === 'not begun') {
      claim.attempts--;
      if (claim.mustSpill) spill(this.store, this.writer, claim);
      else this.queue.add(claim);
    } else {
      const wait = retryDelay(claim.recipient.settings, claim.attempts, ending);
      claim.error = clipError(ending.error);
      claim.dueAt = performance.now() + (wait ?? 0);
      if (wait === undefined || claim.mustSpill) spill(this.store, this.writer, claim, wait === undefined);
      else this.queue.retry(claim);
    }
    return true;
  }
}
