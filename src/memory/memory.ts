import { LinkedList, type ListNode } from '../core/linked-list.js';
import type { Recipient } from '../publish/routing.js';
import type { Found } from '../store/reading.js';
import type { SpoolRow } from '../store/spool.js';
import type { Buffers } from './buffers.js';

/** One subscription's claim on a message in memory. */
export interface Claim {
  readonly message: MemoryMessage;
  readonly recipient: Recipient;
  attempts: number;
  error: string | undefined;
  /** By `performance.now()`. */
  dueAt: number;
  /** Takes it out of the queue or the timer that it waits in. Undefined while a handler has it. */
  withdraw: (() => void) | undefined;
  /** Set if its subscription may be removed while a handler has it. Only the database can then keep it. */
  mustSpill?: boolean;
}

export interface Admitted {
  readonly row: SpoolRow;
  readonly parts: readonly Buffer[];
  readonly weight: number;
  readonly isDiscardable: boolean;
  /** From `row.createdAt`, which is `admittedAt` by `performance.now()`. */
  readonly ttl: number | undefined;
  readonly admittedAt: number;
}

/** Kept once, however many subscriptions want it, and freed when the last is done. */
export class MemoryMessage implements Found {
  readonly claims: Claim[];
  /** True once it no longer counts against its buffer. */
  isFreed = false;
  private unsettled: number;
  private readonly age: ListNode<MemoryMessage> | undefined;

  constructor(
    readonly admitted: Admitted,
    recipients: readonly Recipient[],
    readonly buffers: Buffers,
    private readonly discardables: LinkedList<MemoryMessage>,
  ) {
    this.claims = recipients.map((recipient) => ({
      message: this,
      recipient,
      attempts: 0,
      error: undefined,
      dueAt: 0,
      withdraw: undefined,
    }));
    this.unsettled = recipients.length;
    this.age = admitted.isDiscardable ? discardables.push(this) : undefined;
    buffers.take(this.account, this.weight);
    buffers.counts.inMemory++;
  }

  get row(): SpoolRow {
    return this.admitted.row;
  }

  get weight(): number {
    return this.admitted.weight;
  }

  get hasExpired(): boolean {
    const { ttl, admittedAt } = this.admitted;
    return ttl !== undefined && performance.now() >= admittedAt + ttl;
  }

  private get account(): 'discardable' | 'queued' {
    return this.admitted.isDiscardable ? 'discardable' : 'queued';
  }

  readonly read = (partNo: number): Buffer[] => this.admitted.parts.slice(partNo, partNo + 1);

  /** One subscription has done with it. `dropped` says why, if it never got it. */
  release(dropped?: 'discarded' | 'expired'): void {
    if (dropped) this.buffers.counts[dropped]++;
    if (--this.unsettled === 0) this.free();
  }

  /** Drops it for every subscription that still waits for it. A running handler may finish. */
  evict(): void {
    for (const { withdraw } of this.claims) {
      if (!withdraw) continue;
      withdraw();
      this.release('discarded');
    }
    this.free();
  }

  private free(): void {
    if (this.isFreed) return;
    this.isFreed = true;
    if (this.age) this.discardables.remove(this.age);
    this.buffers.free(this.account, this.weight);
  }
}

/** The messages that one store has put in memory. */
export class Memory {
  /** Oldest first. */
  private readonly discardables = new LinkedList<MemoryMessage>();

  constructor(private readonly buffers: Buffers) {}

  /** For a best-effort message it makes room. For any other, the caller has seen to that. */
  keep(admitted: Admitted, recipients: readonly Recipient[]): MemoryMessage {
    const { bytes, limits } = this.buffers;
    while (
      admitted.isDiscardable &&
      bytes.discardable + admitted.weight > limits.discardable &&
      this.discardables.first
    ) {
      this.discardables.first.evict();
    }
    return new MemoryMessage(admitted, recipients, this.buffers, this.discardables);
  }
}
