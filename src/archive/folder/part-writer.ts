import { rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { quoted } from '../../core/errors.js';
import type { Id } from '../../core/ids.js';
import { KiB, MiB } from '../../core/limits.js';
import { onDisk } from './failures.js';
import { makeFolder, NewFile, syncFolder, type Digest } from './files.js';
import { PARTS } from './layout.js';
import { unfitMessage, type Content, type NewMessage, type NewPart } from './lines.js';

/** A larger part gets a file, which costs a sync. */
const INLINE_PART_BYTES = 256 * KiB;
/** Of all the parts in one line, which readers hold whole. */
const INLINE_MESSAGE_BYTES = MiB;

function fitsLine({ size, key }: NewPart, inlined: number): boolean {
  return key === undefined && size <= INLINE_PART_BYTES && inlined + size <= INLINE_MESSAGE_BYTES;
}

async function* piecesOf(id: Id, { name, size, data }: NewPart): AsyncGenerator<Buffer> {
  let bytes = 0;
  for await (const piece of typeof data === 'function' ? data() : [data]) {
    if ((bytes += piece.length) > size) break;
    yield piece;
  }
  if (bytes !== size) {
    const how = `its part ${quoted(name)} has ${bytes > size ? 'more' : 'fewer'} than its ${size} bytes`;
    throw unfitMessage(id, how);
  }
}

/** The usual case, which needs no waiting: every part is small and at hand. */
export function contentsAtHand({ parts }: NewMessage): Buffer[] | undefined {
  const contents: Buffer[] = [];
  let inlined = 0;
  for (const part of parts) {
    if (typeof part.data === 'function' || part.data.length !== part.size || !fitsLine(part, inlined))
      return undefined;
    inlined += part.size;
    contents.push(part.data);
  }
  return contents;
}

/** Writes the large and the shared parts of one segment as files, each under its checksum. */
export class PartWriter {
  /** By their paths in the segment. */
  readonly files = new Map<string, Digest>();
  readonly #fileOfKey = new Map<string, string>();

  constructor(private readonly segment: string) {}

  async contentsOf({ id, parts }: NewMessage): Promise<Content[]> {
    const contents: Content[] = [];
    let inlined = 0;
    for (const part of parts) {
      if (fitsLine(part, inlined)) {
        const pieces = [];
        for await (const piece of piecesOf(id, part)) pieces.push(piece);
        contents.push(Buffer.concat(pieces));
        inlined += part.size;
      } else contents.push(await this.#fileOf(id, part));
    }
    return contents;
  }

  async finish(): Promise<void> {
    if (this.files.size > 0) await syncFolder(join(this.segment, PARTS));
  }

  async #fileOf(id: Id, part: NewPart): Promise<string> {
    if (part.key === undefined) return this.#write(id, part);
    const key = `${part.size} ${part.key}`;
    const file = this.#fileOfKey.get(key) ?? (await this.#write(id, part));
    this.#fileOfKey.set(key, file);
    return file;
  }

  async #write(id: Id, part: NewPart): Promise<string> {
    if (this.files.size === 0) await makeFolder(join(this.segment, PARTS));
    const path = join(this.segment, PARTS, 'next');
    const draft = await NewFile.create(path);
    try {
      for await (const piece of piecesOf(id, part)) await draft.append(piece);
      const file = `${PARTS}/${draft.digest.sha256}`;
      if (this.files.has(file)) await onDisk('delete', path, () => rm(path));
      else {
        this.files.set(file, await draft.finish());
        await onDisk('rename', path, () => rename(path, join(this.segment, file)));
      }
      return file;
    } finally {
      await draft.close();
    }
  }
}
