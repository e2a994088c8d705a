import { Readable } from 'node:stream';
import { quoted, SpoolgcError } from '../core/errors.js';
import { formatId, type Id } from '../core/ids.js';
import type { TraceContext } from '../core/telemetry.js';
import type { Database } from '../db/database.js';
import type { Origin, SpoolRow } from './spool.js';

export const BODY = 'body';

/** Yields all the bytes of a part, or throws. */
export type PartReader = (partNo: number, size: number) => AsyncIterable<Buffer> | Iterable<Buffer>;

/** A part of a stored message, as a new message needs to know it to share it. */
export interface StoredPart {
  readonly db: Database;
  /** The message that it was read from. */
  readonly source: Id;
  readonly origin: Origin;
}

/** A named part of a message. Its bytes are read when they are asked for. As a new message's data, it is shared. */
export class Part {
  readonly #read: () => AsyncIterable<Buffer> | Iterable<Buffer>;
  readonly #stored: StoredPart | undefined;

  /** @internal */
  constructor(
    readonly name: string,
    readonly contentType: string | undefined,
    readonly size: number,
    read: () => AsyncIterable<Buffer> | Iterable<Buffer>,
    stored?: StoredPart,
  ) {
    this.#read = read;
    this.#stored = stored;
  }

  /** @internal Undefined if it is in memory, or in an archive. */
  get stored(): StoredPart | undefined {
    return this.#stored;
  }

  /** @internal They may be shared with other readers. */
  get fragments(): AsyncIterable<Buffer> | Iterable<Buffer> {
    return this.#read();
  }

  async bytes(): Promise<Buffer> {
    const whole = Buffer.allocUnsafe(this.size);
    let filled = 0;
    const fragments = this.#read();
    if (Symbol.iterator in fragments)
      for (const fragment of fragments) filled += fragment.copy(whole, filled);
    else for await (const fragment of fragments) filled += fragment.copy(whole, filled);
    return whole;
  }

  async text(): Promise<string> {
    return (await this.bytes()).toString();
  }

  async json<T>(): Promise<T> {
    return JSON.parse(new TextDecoder().decode(await this.bytes())) as T;
  }

  /** It fails, rather than ends early, if the message is purged meanwhile. */
  stream(): Readable {
    const fragments = this.#read();
    // Fragments that are at hand may be shared with other readers.
    const own = Symbol.iterator in fragments ? Array.from(fragments, (data) => Buffer.from(data)) : fragments;
    return Readable.from(own, { objectMode: false });
  }
}

export class Message {
  readonly id: string;
  readonly topic: string;
  readonly properties: Record<string, unknown>;
  readonly orderingKey: string | undefined;
  /** Bytes of all parts. */
  readonly size: number;
  readonly publishedAt: Date;
  /** Undefined for the usual message, whose priority is 0. */
  declare readonly priority?: number;
  /** The headers of the trace that it was published in, such as `traceparent`. */
  declare readonly traceContext?: TraceContext;
  /** All parts. The first is the body. */
  readonly parts: readonly Part[];

  /** @internal */
  constructor(row: Omit<SpoolRow, 'state'>, read: PartReader, db?: Database) {
    this.id = formatId(row.id);
    this.topic = row.topic;
    this.properties = JSON.parse(row.properties) as Record<string, unknown>;
    this.orderingKey = row.orderingKey;
    this.size = row.size;
    this.publishedAt = new Date(row.createdAt);
    const { priority, traceContext } = row.parts[0]?.[3] ?? {};
    if (priority) this.priority = priority;
    if (traceContext) this.traceContext = traceContext;
    this.parts = row.parts.map(([size, contentType, name = BODY, , origin], partNo) => {
      const stored = db && { db, source: row.id, origin: origin ?? ([row.id, partNo] as const) };
      return new Part(name, contentType ?? undefined, size, () => read(partNo, size), stored);
    });
  }

  /** The body's content type. */
  get contentType(): string | undefined {
    return this.part(BODY).contentType;
  }

  part(name: string): Part {
    const part = this.parts.find((candidate) => candidate.name === name);
    if (part) return part;
    const names = this.parts.slice(0, 10).map((other) => quoted(other.name));
    throw new SpoolgcError(
      'UNKNOWN_PART',
      `Message ${this.id} has no part named ${quoted(name)}.`,
      `Its parts are ${names.join(', ')}${this.parts.length > names.length ? ' and more' : ''}.`,
    );
  }

  bytes(): Promise<Buffer> {
    return this.part(BODY).bytes();
  }

  text(): Promise<string> {
    return this.part(BODY).text();
  }

  json<T>(): Promise<T> {
    return this.part(BODY).json<T>();
  }

  stream(): Readable {
    return this.part(BODY).stream();
  }
}
