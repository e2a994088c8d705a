import { checkFields, optional } from '../core/arguments.js';
import { parseSize, type Size } from '../core/units.js';
import type { Draft } from '../publish/draft.js';
import type { MessageCache } from '../store/message-cache.js';

export interface BufferOptions {
  /** For best-effort messages. 40 MB by default. */
  discardable?: Size;
  /** For the other levels' unwritten messages, and for cached bodies. 10 MB by default. */
  cached?: Size;
}

/** What one open store has in memory, and has counted since it was opened. */
export interface Stats {
  discardable: { bytes: number; limit: number };
  /** `bytes` is the sum of what waits for a worker, what waits to be written, and cached bodies. */
  cached: { bytes: number; limit: number; queued: number; unwritten: number; bodies: number };
  /** Messages that were handed to workers in memory. */
  inMemory: number;
  /** Best-effort deliveries that were dropped. */
  discarded: number;
  /** Deliveries whose time to live ran out in memory. */
  expired: number;
  /** Messages of a memory level that were written. One that leaves memory counts for each subscription. */
  spilled: number;
  /** Attempts to write in the background that failed. */
  failedWrites: number;
  /** Transactions that wrote a group of messages. */
  groupCommits: number;
  cacheHits: number;
  cacheMisses: number;
}

export interface BufferLimits {
  readonly discardable: number;
  readonly cached: number;
}

/** The rest of the cached buffer is kept for what overflows, so that it can be written without waiting. */
const QUEUED_SHARE = 3 / 4;
/** Of the objects that describe a message, one of its parts, and one of its deliveries. */
const OVERHEAD_BYTES = { message: 600, part: 400, delivery: 200 };

export function bufferLimits(options: BufferOptions = {}): BufferLimits {
  checkFields(options, 'The buffers', ['discardable', 'cached']);
  return {
    discardable: optional(options.discardable, 'buffers.discardable', parseSize) ?? 40_000_000,
    cached: optional(options.cached, 'buffers.cached', parseSize) ?? 10_000_000,
  };
}

/** About how many bytes of memory a message takes. */
export function weightOf({ content, properties }: Draft, deliveries: number): number {
  const { message, part, delivery } = OVERHEAD_BYTES;
  return content.size + 2 * properties.length + message + part * content.partCount + delivery * deliveries;
}

/** The accounts of the two buffers. Cached bodies give way to everything else. */
export class Buffers {
  readonly bytes = { discardable: 0, queued: 0, unwritten: 0 };
  readonly counts = { inMemory: 0, discarded: 0, expired: 0, spilled: 0, failedWrites: 0, groupCommits: 0 };

  constructor(
    readonly limits: BufferLimits,
    private readonly cache: MessageCache,
  ) {
    cache.room = () => this.roomToWrite;
  }

  get roomToWrite(): number {
    return this.limits.cached - this.bytes.queued - this.bytes.unwritten;
  }

  get roomToQueue(): number {
    return Math.min(this.roomToWrite, this.limits.cached * QUEUED_SHARE - this.bytes.queued);
  }

  take(account: keyof Buffers['bytes'], weight: number): void {
    this.bytes[account] += weight;
    if (this.cache.bytes > Math.max(0, this.roomToWrite)) this.cache.trim();
  }

  free(account: keyof Buffers['bytes'], weight: number): void {
    this.bytes[account] -= weight;
  }

  stats(): Stats {
    const { discardable, queued, unwritten } = this.bytes;
    const { bytes: bodies, hits, misses } = this.cache;
    return {
      discardable: { bytes: discardable, limit: this.limits.discardable },
      cached: { bytes: queued + unwritten + bodies, limit: this.limits.cached, queued, unwritten, bodies },
      ...this.counts,
      cacheHits: hits,
      cacheMisses: misses,
    };
  }
}
