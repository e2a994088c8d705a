import { join } from 'node:path';
import { pastLimit } from '../../core/arguments.js';
import { sumOf } from '../../core/collections.js';
import { formatId, HIGHEST_ID, LOWEST_ID } from '../../core/ids.js';
import { BlockWriter } from './block-writer.js';
import { makeFolder, NewFile, writeWhole, type Digest } from './files.js';
import { IDS, MESSAGES, SUMS } from './layout.js';
import type { NewMessage } from './lines.js';
import type { Manifest } from './manifest.js';
import { contentsAtHand, PartWriter } from './part-writer.js';

/** Writers and readers hold the ids of one segment in memory. */
export const SEGMENT_MESSAGES = 100_000;

export type Batches = AsyncIterable<readonly NewMessage[]> | Iterable<readonly NewMessage[]>;
export type Contents = Omit<Manifest, 'archive' | 'segment' | 'writtenAt'>;

class Tally {
  readonly ids = new Set<string>();
  #bytes = 0;
  #firstId = HIGHEST_ID;
  #lastId = LOWEST_ID;
  #oldest = Infinity;
  #newest = -Infinity;

  /** False if the message is there already. */
  add({ id, createdAt, parts }: NewMessage): boolean {
    if (this.ids.has(id)) return false;
    if (this.ids.add(id).size > SEGMENT_MESSAGES) {
      const hint = 'Write them as several segments.';
      throw pastLimit('The segment has too many messages', this.ids.size, SEGMENT_MESSAGES, 'messages', hint);
    }
    for (const { size } of parts) this.#bytes += size;
    if (id < this.#firstId) this.#firstId = id;
    if (id > this.#lastId) this.#lastId = id;
    this.#oldest = Math.min(this.#oldest, createdAt);
    this.#newest = Math.max(this.#newest, createdAt);
    return true;
  }

  get figures() {
    return {
      messages: this.ids.size,
      bytes: this.#bytes,
      firstId: formatId(this.#firstId),
      lastId: formatId(this.#lastId),
      oldest: new Date(this.#oldest).toISOString(),
      newest: new Date(this.#newest).toISOString(),
    };
  }
}

const ID_LINE_BYTES = formatId(LOWEST_ID).length + 1;

function idLines(ids: ReadonlySet<string>): Buffer {
  const lines = Buffer.alloc(ids.size * ID_LINE_BYTES, '\n');
  let line = 0;
  for (const id of ids) lines.write(formatId(id), line++ * ID_LINE_BYTES, 'latin1');
  return lines;
}

/** Writes, syncs and reads back all files but the manifest. Undefined if there was no message. */
export async function buildSegment(path: string, batches: Batches): Promise<Contents | undefined> {
  await makeFolder(path);
  const [tally, parts] = [new Tally(), new PartWriter(path)];
  const lines = new BlockWriter(await NewFile.create(join(path, MESSAGES)));
  try {
    for await (const batch of batches) {
      for (const message of batch) {
        if (!tally.add(message)) continue;
        const contents = contentsAtHand(message) ?? (await parts.contentsOf(message));
        lines.add(message, contents);
        if (lines.isBehind) await lines.catchUp();
      }
    }
    if (tally.ids.size === 0) return undefined;

    const ids = await writeWhole(join(path, IDS), idLines(tally.ids));
    const messages = await lines.finish();
    await parts.finish();
    const files: [string, Digest][] = [[MESSAGES, messages], [IDS, ids], ...parts.files];
    const sums = await writeWhole(
      join(path, SUMS),
      files.map(([file, { sha256 }]) => `${sha256}  ${file}\n`).join(''),
    );
    return {
      ...tally.figures,
      storedBytes: sums.bytes + sumOf(files, ([, { bytes }]) => bytes),
      idsSha256: ids.sha256,
      sumsSha256: sums.sha256,
      blocks: messages.blocks,
    };
  } finally {
    await lines.close();
  }
}
