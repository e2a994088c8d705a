import { damaged, type Place } from './failures.js';
import { MANIFEST, segmentPath, type Root } from './layout.js';
import { readSealed } from './sealed-json.js';

/** The ranges of ids and of publishing times in a segment or a group. */
export interface Span {
  readonly firstId: string;
  readonly lastId: string;
  readonly oldest: string;
  readonly newest: string;
}

/** One member of the gzip file. */
export interface Block {
  readonly messages: number;
  readonly bytes: number;
  readonly sha256: string;
}

/** A manifest without its blocks, which is small enough to keep many of. */
export interface Entry extends Span {
  readonly archive: string;
  readonly segment: number;
  readonly writtenAt: string;
  readonly messages: number;
  readonly bytes: number;
  readonly storedBytes: number;
  readonly idsSha256: string;
  readonly sumsSha256: string;
}

export interface Manifest extends Entry {
  readonly blocks: readonly Block[];
}

export interface Segment {
  /** From 1, without gaps. */
  readonly number: number;
  /** Relative to the folder. */
  readonly path: string;
  readonly writtenAt: Date;
  readonly messages: number;
  /** Bytes of all parts of its messages. */
  readonly bytes: number;
  /** Bytes of its files, without the manifest. */
  readonly storedBytes: number;
  readonly firstId: string;
  readonly lastId: string;
  /** When its oldest and its newest message were published. */
  readonly oldest: Date;
  readonly newest: Date;
}

export function describe(entry: Entry): Segment {
  const { segment, messages, bytes, storedBytes, firstId, lastId } = entry;
  return {
    number: segment,
    path: segmentPath(segment),
    writtenAt: new Date(entry.writtenAt),
    messages,
    bytes,
    storedBytes,
    firstId,
    lastId,
    oldest: new Date(entry.oldest),
    newest: new Date(entry.newest),
  };
}

export function placeIn(root: Root, segment: number, file: string): Place {
  return { root: root.path, file: segmentPath(segment, file), segment };
}

export async function readManifest(
  root: Root,
  segment: number,
  place = placeIn(root, segment, MANIFEST),
): Promise<Manifest> {
  const manifest = await readSealed<Manifest>(place, root.archive);
  if (manifest.segment !== segment) throw damaged(place, `it is that of segment ${manifest.segment}`);
  return manifest;
}
