import { invalid } from '../core/arguments.js';
import type { Id } from '../core/ids.js';
import { Message } from '../store/message.js';
import type { Found } from '../store/reading.js';
import type { Reference } from '../store/references.js';
import type { SubscriptionSettings } from '../store/settings.js';

export interface Lease {
  readonly storeId: Id;
  readonly messageId: Id;
  readonly holderId: number;
  /** As it was leased. What a release needs of it does not change while the token stands. */
  readonly reference: Reference;
  readonly settings: SubscriptionSettings;
  /** Decides whose delivery it is. The time only says when another may take it. */
  readonly token: number;
  /** Milliseconds. */
  readonly duration: number;
  /** By the database's clock. Until then nobody else can have been given the message. */
  until: number;
  /** True once an acknowledgement is known to have committed. */
  acknowledged: boolean;
}

/** A message, as handed to one subscription for one attempt. */
export class Delivery extends Message {
  readonly #lease: Lease;

  /** @internal */
  constructor(
    found: Found,
    readonly subscription: string,
    /** From 1. */
    readonly attempt: number,
    lease: Lease,
  ) {
    super(found.row, found.read);
    this.#lease = lease;
  }

  /** @internal */
  get lease(): Lease {
    return this.#lease;
  }
}

export function leasesOf(deliveries: Delivery | Iterable<Delivery>, storeId: Id): Lease[] {
  const isMany = Symbol.iterator in Object(deliveries) && typeof deliveries === 'object';
  const given: unknown[] = isMany ? [...(deliveries as Iterable<unknown>)] : [deliveries];
  const leases = given.map((delivery) => {
    if (delivery instanceof Delivery && delivery.lease.storeId === storeId) return delivery.lease;
    throw invalid('A delivery', delivery, 'one that receive returned from this store');
  });
  return [...new Set(leases)];
}
