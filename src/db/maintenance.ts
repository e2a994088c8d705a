import type { Operation } from './database.js';
import type { Steps } from './steps.js';
import type { Transaction } from './transaction.js';

export interface Disk {
  /** The SQLite file with its WAL, or the store's tables on a server. */
  fileBytes: number;
  /** About what `compact` would give back. */
  reclaimableBytes: number;
  /** True if `fileBytes` comes from the server's statistics, for lack of the PROCESS privilege or of a file for each table. */
  isEstimate: boolean;
}

export interface CompactPlan {
  fileBytes: number;
  /** About what will be given back. */
  reclaimableBytes: number;
  /** About how much free disk it takes, for a while. */
  roomNeeded: number;
  /** What is rebuilt, in order. On PostgreSQL some may be indexes. */
  tables: string[];
  /** True if writers have to wait: on a SQLite file that was not made by `init`. */
  blocksWriters: boolean;
  /** On PostgreSQL: the longest that writers wait for each table that is rewritten. */
  longestPauseMs?: number;
  /** On PostgreSQL: about how much free room stays inside the files, where new messages reuse it. */
  keptBytes?: number;
  /** Set if dead rows cannot be removed now. Their room is in none of the figures above but `fileBytes`. */
  deadRowsKeptBy?: VacuumBlocker | undefined;
}

/** What may still need deleted rows, so that the database cannot remove them. */
export interface VacuumBlocker {
  kind: 'transaction' | 'prepared-transaction' | 'replication-slot' | 'standby';
  /** A process id, or the name of the prepared transaction or the slot. */
  name: string;
  user?: string | undefined;
  application?: string | undefined;
  database?: string | undefined;
  /** How long it has lasted. Where the server does not say, about how long by the daemon's history, up to a day. */
  ageMs?: number | undefined;
  /** How many transactions on the server have written since. */
  transactions: number;
  /** Names it, in words that stay the same while it lasts. */
  description: string;
  /** What to do about it. */
  remedy: string;
}

/** Rows that were deleted or replaced, and are still in the tables. */
export interface DeadRows {
  /** By the server's statistics, which lag by some seconds. */
  count: number;
  /** The oldest blocker, once it is older than ordinary transactions get. */
  keptBy?: VacuumBlocker | undefined;
}

/** Why collecting must wait. */
export interface Pause {
  readonly reason: string;
  /** Whether it should end by itself, once the collector leaves off. */
  readonly isPassing: boolean;
}

/** What a store holds, by its usage figures. */
export interface Contents {
  readonly messages: number;
  readonly bytes: number;
  readonly references: number;
}

/** A run of bounded transactions, as far as an engine needs one. */
export interface Batches {
  readonly purged: { readonly messages: number; readonly bytes: number };
  readonly batchSize: { readonly rows: number };
  isOver(): boolean;
  batch<T>(operation: Operation<T>): Promise<T | undefined>;
}

/** Watches whatever the collector's writes could overwhelm. */
export interface LagWatch {
  look(): Promise<Pause | undefined>[];
  close(): Promise<unknown>;
}

export interface Trigger {
  readonly name: string;
  readonly event: string;
  readonly table: string;
}

/** The schema, the disk and the replicas. */
export interface Maintenance {
  /** A path on the database's disk, if that is known. */
  readonly volume: string | undefined;
  migrate(statements: readonly string[]): Promise<void>;
  afterOpening(): Promise<void>;
  /** `reusableBytes` is the room inside the files, which new messages fill before the disk. */
  readDisk(tx: Transaction, contents: Contents): Steps<Disk & { reusableBytes: number }>;
  /** If the engine counts them. */
  readDeadRows?(tx: Transaction): Steps<DeadRows>;
  planCompaction(tx: Transaction, contents: Contents): Steps<CompactPlan>;
  rebuild(plan: CompactPlan): Promise<void>;
  /** Gives free room back to the disk, where that needs no rebuild. */
  shrink(run: Batches, options: { keepsSpare: boolean }): Promise<void>;
  /** Makes a trigger that fails with `text`, unless it exists. */
  createRefusal(tx: Transaction, trigger: Trigger, text: string): Steps<void>;
  dropRefusal(tx: Transaction, trigger: Trigger): Steps<void>;
  /** Runs last in a copy, which has inserted rows with the ids that the engine would otherwise generate. */
  afterCopy?(tx: Transaction): Steps<void>;
  /** `maxLag` is in milliseconds. */
  watchLag(replicas: readonly string[], maxLag: number): LagWatch;
  /** Whether reading this file in this process would drop the store's locks. */
  isOwnFile(path: string): boolean;
}
