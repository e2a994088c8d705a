import { resolve } from 'node:path';
import type { Id } from '../../core/ids.js';
import type { Batches } from './build-segment.js';
import { expireSegments, type Expired } from './expire.js';
import { asDamage } from './failures.js';
import {
  findMessages,
  getMessage,
  listSegments,
  type Archived,
  type ListOptions,
  type ReadOptions,
  type Selection,
} from './find.js';
import type { Root } from './layout.js';
import type { Segment } from './manifest.js';
import { createMarker, requireMarker, type Marker } from './marker.js';
import { readExtent, type Extent } from './marks.js';
import { verifyFolder, type Verification, type VerifyOptions } from './verify.js';
import { writeSegment, type WriteOptions } from './write.js';

export { SEGMENT_MESSAGES } from './build-segment.js';
export type { Problem } from './failures.js';
export type { NewMessage, NewPart } from './lines.js';
export { readMarker } from './marker.js';
export type { Archived, Expired, Extent, Marker, ReadOptions, Segment, Selection, Verification };

/** An archive's folder. It knows no database, and keeps nothing open between calls. */
export class ArchiveFolder {
  readonly #root: Root;

  /** @internal */
  constructor(
    readonly path: string,
    /** Undefined if it is damaged. Then the folder can be read and verified, but not changed. */
    readonly marker: Marker | undefined,
    id = marker?.id,
  ) {
    this.#root = { path, archive: id };
  }

  /** Writes one segment. When this resolves it is synced, read back and published. Undefined if there was no message. */
  write(batches: Batches, options: WriteOptions = {}): Promise<Segment | undefined> {
    return writeSegment(this.#root, batches, options);
  }

  /** Deletes, oldest first, the segments that were written before this time. */
  expire(before: number): Promise<Expired> {
    return expireSegments(this.#root, before);
  }

  /** The numbers of the segments that the folder should have. */
  extent(): Promise<Extent> {
    return readExtent(this.#root);
  }

  /** Oldest first. */
  list(options: ListOptions = {}): AsyncGenerator<Segment> {
    return listSegments(this.#root, options);
  }

  /** In the order of archiving, each message once. */
  find(selection: Selection = {}, options: ReadOptions = {}): AsyncGenerator<Archived> {
    return findMessages(this.#root, selection, options);
  }

  /** Undefined only if the message is surely not there. If damage may hide it, that is thrown. */
  get(id: Id): Promise<Archived | undefined> {
    return getMessage(this.#root, id);
  }

  /** Reads every byte. Damage is reported, not thrown. */
  verify(options: VerifyOptions = {}): Promise<Verification> {
    return verifyFolder(this.#root, options);
  }
}

/** Does nothing if the folder is this archive's already. */
export async function createFolder(
  path: string,
  archive: { id: string; name: string },
): Promise<ArchiveFolder> {
  const root = resolve(path);
  return new ArchiveFolder(root, await createMarker(root, archive));
}

/** With `id`, another archive's folder is refused. */
export async function openFolder(
  path: string,
  { id }: { id?: string | undefined } = {},
): Promise<ArchiveFolder> {
  const root = resolve(path);
  const marker = await requireMarker(root, id).catch((error: unknown) => {
    if (asDamage(error).problem.kind !== 'damaged') throw error;
    return undefined;
  });
  return new ArchiveFolder(root, marker, id);
}
