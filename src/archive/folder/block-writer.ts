import { promisify } from 'node:util';
import { constants, gzip } from 'node:zlib';
import { MiB } from '../../core/limits.js';
import { type Digest, type NewFile, sha256 } from './files.js';
import { LineBuffer } from './line-buffer.js';
import { type Content, encodeLine, type NewMessage } from './lines.js';
import type { Block } from './manifest.js';

const compress = promisify(gzip);

/** With blocks twice as large, a backlog takes a quarter more memory. */
const BLOCK_BYTES = MiB / 2;
/** A block ends with the line that fills it. */
const BUFFER_BYTES = 1.25 * BLOCK_BYTES;
/** Blocks that are being compressed or written. The thread pool has four threads. */
const BLOCKS_AHEAD = 3;
/** Above this ratio the search for repeats finds nothing, and takes several times as long as the rest. */
const POOR_RATIO = 0.55;
const BLOCKS_PER_TRIAL = 64;

/**
 * Writes lines as a gzip file of many members. They are compressed side by side in the thread pool,
 * a reader unpacks only the one that it needs, and damage ends where the member does.
 */
export class BlockWriter {
  /** What the last trial found. A segment begins with it, since several blocks are under way before its own ends. */
  static #hasRepeats = true;
  readonly #blocks: Block[] = [];
  readonly #writes: Promise<void>[] = [];
  readonly #spare: LineBuffer[] = [];
  #buffer = new LineBuffer(BUFFER_BYTES);
  #lines = 0;
  #started = 0;

  constructor(private readonly file: NewFile) {}

  add(message: NewMessage, contents: readonly Content[]): void {
    encodeLine(this.#buffer, message, contents);
    this.#lines++;
    if (this.#buffer.length >= BLOCK_BYTES) this.#flush();
  }

  get isBehind(): boolean {
    return this.#writes.length > BLOCKS_AHEAD;
  }

  async catchUp(): Promise<void> {
    while (this.isBehind) await this.#writes.shift();
  }

  async finish(): Promise<Digest & { blocks: Block[] }> {
    if (this.#lines > 0) this.#flush();
    await this.#writes.at(-1);
    return { ...(await this.file.finish()), blocks: this.#blocks };
  }

  async close(): Promise<void> {
    await Promise.allSettled(this.#writes);
    await this.file.close();
  }

  #flush(): void {
    const write = this.#write(this.#buffer, this.#lines, this.#writes.at(-1));
    // Its failure is met later, by whoever waits for it or for the next.
    write.catch(() => undefined);
    this.#writes.push(write);
    this.#buffer = this.#spare.pop() ?? new LineBuffer(BUFFER_BYTES);
    this.#lines = 0;
  }

  async #write(lines: LineBuffer, messages: number, previous: Promise<void> | undefined): Promise<void> {
    const searches = this.#started++ % BLOCKS_PER_TRIAL === 0 || BlockWriter.#hasRepeats;
    const data = await compress(lines.bytes, {
      level: constants.Z_BEST_SPEED,
      strategy: searches ? constants.Z_DEFAULT_STRATEGY : constants.Z_HUFFMAN_ONLY,
      // Each chunk of output is a round trip to this thread, which is busy with the next lines.
      chunkSize: Math.max(lines.length, constants.Z_DEFAULT_CHUNK),
    });
    if (searches) BlockWriter.#hasRepeats = data.length < POOR_RATIO * lines.length;
    lines.length = 0;
    this.#spare.push(lines);
    await previous;
    this.#blocks.push({ messages, bytes: data.length, sha256: sha256(data) });
    await this.file.append(data);
  }
}
