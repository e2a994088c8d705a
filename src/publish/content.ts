import { Readable } from 'node:stream';
import { invalid, pastLimit } from '../core/arguments.js';
import { sumOf } from '../core/collections.js';
import { messageOf, quoted, SpoolgcError } from '../core/errors.js';
import { FRAGMENT_BYTES } from '../core/limits.js';
import { awaited, type Steps } from '../db/steps.js';
import { BODY, Part, type StoredPart } from '../store/message.js';
import type { Fragment } from '../store/parts.js';
import type { Origin, PartEntry } from '../store/spool.js';

type Stream = AsyncIterable<Uint8Array | string>;

export type Data = string | Uint8Array | ArrayBuffer | Stream | Part;

export interface PartSource {
  readonly name: string;
  readonly contentType: string | undefined;
  /** Empty if the part is shared. */
  readonly data: Uint8Array | Stream;
  /** Set if it was given as the part of another message. */
  readonly given?: Part;
  /** Set if it is shared. */
  readonly origin?: Origin | undefined;
}

const NO_BYTES = new Uint8Array();

/** The data for a copy of another message's part. */
export function copyOf(given: Part): Pick<PartSource, 'data' | 'given' | 'origin'> {
  const { fragments } = given;
  return {
    given,
    data: Symbol.iterator in fragments ? Buffer.concat([...fragments]) : fragments,
    origin: undefined,
  };
}

export function shareOf(given: Part): Pick<PartSource, 'data' | 'given' | 'origin'> {
  return { given, data: NO_BYTES, origin: given.stored?.origin };
}

export type Piece = Omit<Fragment, 'messageId'>;

export function isStream(data: unknown): data is Stream {
  return typeof data === 'object' && data !== null && Symbol.asyncIterator in data;
}

function* cutBytes(data: Uint8Array): Generator<Uint8Array> {
  for (let start = 0; start < data.length; start += FRAGMENT_BYTES)
    yield data.subarray(start, start + FRAGMENT_BYTES);
}

export function fragmentsOf(parts: readonly Uint8Array[]): Piece[] {
  return parts.flatMap((part, partNo) =>
    Array.from(cutBytes(part), (data, fragmentNo) => ({ partNo, fragmentNo, data })),
  );
}

/** Copies as it goes, since a source may reuse its buffer. */
async function* cutStream(stream: Stream, { name, given }: PartSource): AsyncGenerator<Uint8Array> {
  const fragment = Buffer.allocUnsafe(FRAGMENT_BYTES);
  let filled = 0;
  try {
    for await (const chunk of stream) {
      const bytes = typeof chunk === 'string' && chunk.isWellFormed() ? Buffer.from(chunk) : chunk;
      if (!(bytes instanceof Uint8Array)) throw invalid('Each chunk', bytes, 'bytes or well-formed text');
      for (let used = 0; used < bytes.length;) {
        const piece = bytes.subarray(used, used + FRAGMENT_BYTES - filled);
        fragment.set(piece, filled);
        used += piece.length;
        filled = (filled + piece.length) % FRAGMENT_BYTES;
        if (filled === 0) yield Buffer.from(fragment);
      }
    }
  } catch (cause) {
    if (given && cause instanceof SpoolgcError) throw cause;
    const message = `The stream of part ${quoted(name)} failed: ${messageOf(cause).replace(/\.$/, '')}.`;
    throw new SpoolgcError('STREAM_FAILED', message, 'Nothing was published. Publish it again.', { cause });
  }
  if (filled > 0) yield Buffer.from(fragment.subarray(0, filled));
}

function sizeKnown({ data, given, origin }: PartSource): number {
  if (given && origin) return given.size;
  return isStream(data) ? 0 : data.length;
}

/** The bytes of a new message, cut into fragments as they are needed. */
export class Content {
  /** Fragments that were read and are not yet written. */
  buffered: Piece[] = [];
  /** The bytes of a shared body, once they have been read to be validated. */
  fetchedBody: Uint8Array | undefined;
  private sizes: number[];
  private partNo = 0;
  private fragmentNo = 0;
  private cutter: Generator<Uint8Array> | AsyncGenerator<Uint8Array> | undefined;

  constructor(private parts: readonly PartSource[]) {
    this.sizes = parts.map(sizeKnown);
    // A stream may fail before its turn. Reading it reports that; unheard, it would end the process.
    for (const { data } of parts) if (data instanceof Readable) data.on('error', () => undefined);
  }

  /** Parts that lie one after another in `data`, which is empty if their bytes are elsewhere. */
  static of(entries: readonly PartEntry[], data: Uint8Array): Content {
    let end = 0;
    const parts = entries.map(([size, contentType, name = BODY, , origin]) => ({
      name,
      contentType: contentType ?? undefined,
      data: data.subarray(end, (end += origin ? 0 : size)),
      origin,
    }));
    const content = new Content(parts);
    content.sizes = entries.map(([size]) => size);
    content.buffered = fragmentsOf(parts.map((part) => part.data));
    content.partNo = parts.length;
    return content;
  }

  /** Whether every fragment has been read. */
  get isRead(): boolean {
    return this.partNo === this.parts.length;
  }

  get partCount(): number {
    return this.parts.length;
  }

  get hasStream(): boolean {
    return this.parts.some(({ data }) => isStream(data));
  }

  /** Of streams, this counts what has been read. */
  get size(): number {
    return sumOf(this.sizes, (size) => size);
  }

  /** The same without the parts that are shared: the bytes that it adds to the store. */
  get ownSize(): number {
    return this.sizes.reduce((sum, size, partNo) => (this.parts[partNo]?.origin ? sum : sum + size), 0);
  }

  get bodySize(): number {
    return this.sizes[0] ?? 0;
  }

  get hasShares(): boolean {
    return this.parts.some(({ origin }) => origin);
  }

  /** The parts whose shares are yet to be taken. An arrival has its own already. */
  get shared(): StoredPart[] {
    return this.parts.flatMap(({ given, origin }) => (origin && given?.stored) ?? []);
  }

  get sharedBody(): StoredPart | undefined {
    return this.parts[0]?.origin && this.parts[0].given?.stored;
  }

  /** Before anything is read: makes copies of the parts that were to be shared. */
  unshare(): void {
    this.parts = this.parts.map((part) =>
      part.origin && part.given ? { ...part, ...copyOf(part.given) } : part,
    );
    this.sizes = this.parts.map(sizeKnown);
  }

  get entries(): PartEntry[] {
    return this.parts.map(({ name, contentType, origin }, partNo) => {
      const size = this.sizes[partNo] ?? 0;
      if (origin) return [size, contentType ?? null, name, null, origin];
      if (partNo > 0) return [size, contentType ?? null, name];
      return contentType === undefined ? [size] : [size, contentType];
    });
  }

  /** Undefined for a stream that is not all in hand. */
  wholeBody(): Uint8Array | undefined {
    if (this.parts[0]?.origin) return this.fetchedBody;
    const data = this.parts[0]?.data;
    if (!isStream(data)) return data;
    const body = Buffer.concat(this.buffered.filter(({ partNo }) => partNo === 0).map((piece) => piece.data));
    return this.partNo > 0 && body.length === this.sizes[0] ? body : undefined;
  }

  checkSize(limit: number): void {
    if (this.size <= limit) return;
    const hint = "Publish less, or raise the store's maxMessageSize.";
    throw pastLimit(
      'The message is too large',
      this.size,
      limit,
      this.hasStream ? 'bytes so far' : 'bytes',
      hint,
    );
  }

  /** Reads on until `bytes` are buffered or all is read. It pauses only for a stream. */
  *buffer(bytes: number): Steps<void> {
    let held = sumOf(this.buffered, ({ data }) => data.length);
    for (let part = this.parts[this.partNo]; part && held < bytes; part = this.parts[this.partNo]) {
      this.cutter ??= isStream(part.data) ? cutStream(part.data, part) : cutBytes(part.data);
      const next = yield* awaited(this.cutter.next());
      if (next.done) {
        [this.partNo, this.fragmentNo, this.cutter] = [this.partNo + 1, 0, undefined];
        continue;
      }
      this.buffered.push({ partNo: this.partNo, fragmentNo: this.fragmentNo++, data: next.value });
      held += next.value.length;
      if (isStream(part.data)) this.sizes[this.partNo] = (this.sizes[this.partNo] ?? 0) + next.value.length;
    }
  }

  /** Reads to the end, as whoever feeds a stream expects of a publish that succeeds, and keeps nothing. */
  *skip(limit: number): Steps<void> {
    while (!this.isRead) {
      this.buffered = [];
      yield* this.buffer(FRAGMENT_BYTES);
      this.checkSize(limit);
    }
  }

  /** The bytes of each part, once all is read. Not from Node's pool, where a small buffer pins a large one. */
  copy(): Buffer[] {
    const copies = this.sizes.map((size) => Buffer.allocUnsafeSlow(size));
    for (const { partNo, fragmentNo, data } of this.buffered)
      copies[partNo]?.set(data, fragmentNo * FRAGMENT_BYTES);
    return copies;
  }

  /** Lets go of the caller's buffers, which it may use again. */
  detach(): void {
    const copies = this.copy();
    this.parts = this.parts.map((part, partNo) => ({ ...part, data: copies[partNo] as Buffer }));
    this.buffered = fragmentsOf(copies);
  }

  /** Closes the streams that were not read to their end. */
  discard(): void {
    for (const { data } of this.parts.slice(this.partNo)) if (data instanceof Readable) data.destroy();
    Promise.resolve(this.cutter?.return(undefined)).catch(() => undefined);
  }
}
