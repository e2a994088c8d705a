import { invalid } from '../core/arguments.js';
import { SpoolgcError } from '../core/errors.js';
import type { Id } from '../core/ids.js';
import type { WriteOptions } from '../db/connection.js';
import { Message } from '../store/message.js';
import type { Found } from '../store/reading.js';
import type { Reference } from '../store/references.js';
import type { SubscriptionSettings } from '../store/settings.js';
import { parseReceipt, type Receipt, receiptOf } from './receipt.js';

/** What the process that received a delivery knows of its lease, which is more than a receipt tells. */
export interface Lease extends Receipt {
  readonly storeKey: Id;
  readonly storeId: Id;
  /** As it was leased. While the token stands only its end can change, and a deadline left so goes when it is due. */
  readonly reference: Reference;
  readonly settings: SubscriptionSettings;
  /** By `performance.now()`, from before the database was asked: so never later than the lease began. */
  readonly askedAt: number;
  /** False if it was leased ahead of its handler, so that the claim did not count the attempt. */
  readonly isCounted: boolean;
  /** True once its receipt has been given out, so that another process may settle it. */
  hasReceipt?: boolean;
}

export function isLease(lease: Receipt): lease is Lease {
  return 'reference' in lease;
}

/** The receipts given out lately, in two generations. Most come back to this process, whose lease saves a read. */
let issued = [new Map<string, Lease>(), new Map<string, Lease>()] as const;
const RECEIPTS_PER_GENERATION = 2_000;

function issue(lease: Lease): string {
  if (issued[0].size >= RECEIPTS_PER_GENERATION) issued = [new Map(), issued[0]];
  const receipt = receiptOf(lease.storeId, lease);
  issued[0].set(receipt, lease);
  lease.hasReceipt = true;
  return receipt;
}

function redeem(store: { readonly id: Id; readonly key: Id }, receipt: string): Receipt {
  const lease = issued[0].get(receipt) ?? issued[1].get(receipt);
  return lease?.storeKey === store.key ? lease : parseReceipt(store.id, receipt);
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

  /** With this, any process can `ack`, `nack` or `renew` it. A worker's delivery from memory has none. */
  get receipt(): string | undefined {
    return this.inMemory ? undefined : issue(this.lease);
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

/** One delivery or several, each as the object or as its receipt. */
export type Deliveries = Delivery | string | Iterable<Delivery | string>;

export function leasesOf(
  deliveries: Deliveries,
  store: { readonly id: Id; readonly key: Id },
  { connection }: WriteOptions,
): { leases: Receipt[]; inMemory: MemoryLease[] } {
  const isMany = Symbol.iterator in Object(deliveries) && typeof deliveries === 'object';
  const given: unknown[] = isMany ? [...(deliveries as Iterable<unknown>)] : [deliveries];
  const distinct = [...new Set(given)];
  const all = distinct
    .filter((one) => typeof one !== 'string')
    .map((delivery) => {
      if (delivery instanceof Delivery && (delivery.inMemory ?? delivery.lease).storeKey === store.key)
        return delivery;
      throw invalid('A delivery', delivery, 'one that receive returned from this store, or its receipt');
    });
  const receipts = distinct.filter((one) => typeof one === 'string').map((one) => redeem(store, one));
  const inMemory = all.flatMap((delivery) => delivery.inMemory ?? []);
  if (inMemory.length > 0 && connection !== undefined) {
    throw new SpoolgcError(
      'RELIABILITY_REFUSED',
      'The message is only in memory, so its delivery cannot be part of a transaction.',
      'Use a worker with transactional: true, whose messages are always written.',
    );
  }
  const leases = all.filter((delivery) => !delivery.inMemory).map(({ lease }) => lease);
  if (receipts.length === 0) return { leases, inMemory };
  // One lease can be named in several ways, and must be released once.
  const named = [...receipts, ...leases].map(
    (one) => [`${one.messageId}/${one.holderId}/${one.token}`, one] as const,
  );
  return { leases: [...new Map(named).values()], inMemory };
}
