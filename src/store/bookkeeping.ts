import type { Borrowed } from '../db/joining.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';

/** The bookkeeping that calls put off, as the operations that depend on it see it. */
export interface Bookkeeping {
  /** Set while an arrival fails by itself, and holds up its topic. */
  readonly failure?: Error | undefined;
  /** Deals with all that has arrived and committed, or fails as a write would, or if `topic` is held up. */
  catchUp(topic?: string): Promise<void>;
  /** Waits a while for the replays that catching up has begun. */
  awaitReplays(): Promise<void>;
  /** `catchUp` for a reader, who may lack the right to write and must not wait long. It books acknowledgements too. */
  tryCatchUp(): Promise<void>;
  /** `catchUp` within a SQLite transaction that has the write lock. */
  catchUpWithin(tx: Transaction): Steps<void>;
  /** Says that a transaction which may soon commit has left arrivals. */
  expectArrivals(on?: Borrowed): void;
  /** Says that deliveries of this subscription are marked as released, or soon will be. */
  expectReleases(holderId: number): void;
  /** Says that a transaction has left a row of its own in the usage log. */
  noteLogged(): void;
}

/** For a store that is opened only to be handed a message. */
export const NO_BOOKKEEPING: Bookkeeping = {
  catchUp: () => Promise.resolve(),
  awaitReplays: () => Promise.resolve(),
  tryCatchUp: () => Promise.resolve(),
  *catchUpWithin() {},
  expectArrivals() {},
  expectReleases() {},
  noteLogged() {},
};
