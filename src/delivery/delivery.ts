import { invalid } from '../core/arguments.js';
import { SpoolgcError } from '../core/errors.js';
import type { Id } from '../core/ids.js';
import type { WriteOptions } from '../db/connection.js';
import { Message } from '../store/message.js';
import type { Found } from '../store/reading.js';
import type { Reference } from '../store/references.js';
import type { SubscriptionSettings } from '../store/settings.js';

export interface Lease {
  readonly storeKey: Id;
  readonly messageId: Id;
  readonly holderId: number;
  /** As it was leased. While the token stands only its end can change, and a deadline left so goes when it is due. */
  readonly reference: Reference;
  readonly settings: SubscriptionSettings;
  /** Decides whose delivery it is. The time only says when another may take it. */
  readonly token: number;
  /** Milliseconds. */
  readonly duration: number;
  /** By the database's clock. Until then nobody else can have been given the message. */
  until: number;
  /** By `performance.now()`, from before the database was asked: so never later than the lease began. */
  readonly askedAt: number;
  /** False if it was leased ahead of its handler, so that the claim did not count the attempt. */
  readonly isCounted: boolean;
  /** True once an acknowledgement is known to have committed. */
  acknowledged: boolean;
  /** True once one has been sent whose commit this process did not see: in a caller's transaction, or unanswered. */
  mayBeAcknowledged?: boolean;
  /** A worker's. If it ran out, it can be taken back for as long as no other consumer is at work on the message. */
  readonly isReclaimable: boolean;
}

/** How an attempt ended. One that was never begun does not count. */
export type Ending = { kind: 'done' } | { kind: 'not begun' } | Failure;

export interface Failure {
  kind: 'failed';
  error: string;
  delay?: number | undefined;
  isPermanent?: boolean;
}

/** Of a message in memory. It needs no renewal, since nobody else can take the message. */
export interface MemoryLease {
  readonly storeKey: Id;
  readonly settings: SubscriptionSettings;
  /** False if the attempt had ended before. */
  end(ending: Ending): boolean;
}

/** A message, as handed to one subscription for one attempt. */
export class Delivery extends Message {
  readonly #lease: Lease | MemoryLease;

  /** @internal */
  constructor(
    found: Found,
    readonly subscription: string,
    /** From 1. */
    readonly attempt: number,
    lease: Lease | MemoryLease,
  ) {
    super(found.row, found.read, found.db);
    this.#lease = lease;
  }

  /** @internal Only for one that is not `inMemory`. */
  get lease(): Lease {
    return this.#lease as Lease;
  }

  /** @internal Its subscription's. */
  get settings(): SubscriptionSettings {
    return this.#lease.settings;
  }

  /** @internal */
  get inMemory(): MemoryLease | undefined {
    return 'end' in this.#lease ? this.#lease : undefined;
  }
}

export function leasesOf(
  deliveries: Delivery | Iterable<Delivery>,
  storeKey: Id,
  { connection }: WriteOptions,
): { leases: Lease[]; inMemory: MemoryLease[] } {
  const isMany = Symbol.iterator in Object(deliveries) && typeof deliveries === 'object';
  const given: unknown[] = isMany ? [...(deliveries as Iterable<unknown>)] : [deliveries];
  const all = [...new Set(given)].map((delivery) => {
    if (delivery instanceof Delivery && (delivery.inMemory ?? delivery.lease).storeKey === storeKey)
      return delivery;
    throw invalid('A delivery', delivery, 'one that receive returned from this store');
  });
  const inMemory = all.flatMap((delivery) => delivery.inMemory ?? []);
  if (inMemory.length > 0 && connection !== undefined) {
    throw new SpoolgcError(
      'RELIABILITY_REFUSED',
      'The message is only in memory, so its delivery cannot be part of a transaction.',
      'Use a worker with transactional: true, whose messages are always written.',
    );
  }
  return { leases: all.filter((delivery) => !delivery.inMemory).map(({ lease }) => lease), inMemory };
}
