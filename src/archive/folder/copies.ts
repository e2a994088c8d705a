import { sumOf } from '../../core/collections.js';
import { parseId } from '../../core/ids.js';
import { Message } from '../../store/message.js';
import { Catalogue } from './catalogue.js';
import { asDamage, Damage, damaged } from './failures.js';
import { checkFile, streamChecked } from './files.js';
import { MESSAGES, PARTS, type Root } from './layout.js';
import { inlineBytes, type Bytes, type Line, type LinePart } from './lines.js';
import { placeIn, type Entry } from './manifest.js';
import { readIds, readLines, type Numbered } from './read-segment.js';

// A writer that dies between writing and releasing archives its messages again, so one may have several copies.

export interface Copy extends Numbered {
  readonly entry: Entry;
}

const PART_FILE = new RegExp(`^${PARTS}/([\\da-f]{64})$`);

/** Every copy of a message, oldest first, and the damage that may hide one. */
export async function* copiesOf(catalogue: Catalogue, id: string): AsyncGenerator<Copy | Damage> {
  const ids = new Set([id]);
  for await (const entry of catalogue.walk(({ firstId, lastId }) => firstId <= id && id <= lastId)) {
    if (entry instanceof Damage) {
      yield entry;
      continue;
    }
    for await (const lines of readLines(catalogue.root, entry, { ids })) {
      if (!(lines instanceof Damage)) yield* lines.map((numbered) => ({ ...numbered, entry }));
      else if (await catalogue.isKept(entry.segment)) yield lines;
    }
  }
}

async function idsIn(root: Root, entry: Entry, among?: ReadonlySet<string>): Promise<string[]> {
  const ids: string[] = [];
  for await (const lines of readLines(root, entry, { ids: among }))
    if (!(lines instanceof Damage)) for (const { line } of lines) ids.push(line.id);
  return ids;
}

/** Those of a segment's messages, or of `among`, that can be read from an earlier segment. It needs no memory of the search. */
export async function seenEarlier(
  catalogue: Catalogue,
  entry: Entry,
  among: ReadonlySet<string> | undefined,
): Promise<Set<string>> {
  const { root } = catalogue;
  const overlapping = catalogue.walk(
    ({ firstId, lastId }) => firstId <= entry.lastId && entry.firstId <= lastId,
    {
      first: 1,
      last: entry.segment - 1,
    },
  );
  const seen = new Set<string>();
  let own = among;
  for await (const earlier of overlapping) {
    if (earlier instanceof Damage) continue;
    own ??= new Set((await readIds(root, entry)) ?? (await idsIn(root, entry)));
    for (const id of await idsIn(root, earlier, own)) seen.add(id);
  }
  return seen;
}

/** Checks the whole file before it gives out a byte, since what a stream has given cannot be taken back. */
async function openPart(root: Root, segment: number, part: LinePart | undefined) {
  const bytes = part && inlineBytes(part);
  if (bytes) return [bytes];
  const [file, sha256] = PART_FILE.exec(part?.file ?? '') ?? [];
  if (!part || !file || !sha256) throw damaged(placeIn(root, segment, MESSAGES), 'a part has no content');
  const place = placeIn(root, segment, file);
  await checkFile(place, sha256);
  return streamChecked(place, { bytes: part.size, sha256 });
}

async function openSoundPart(root: Root, segment: number, line: Line, partNo: number): Promise<Bytes> {
  const own = await openPart(root, segment, line.parts[partNo]).catch(asDamage);
  if (!(own instanceof Damage)) return own;
  for await (const copy of copiesOf(await Catalogue.open(root), line.id)) {
    if (copy instanceof Damage || copy.entry.segment === segment) continue;
    const other = await openPart(root, copy.entry.segment, copy.line.parts[partNo]).catch(asDamage);
    if (!(other instanceof Damage)) return other;
  }
  throw own;
}

async function* readPart(root: Root, segment: number, line: Line, partNo: number): AsyncGenerator<Buffer> {
  yield* await openSoundPart(root, segment, line, partNo);
}

export function messageOf(root: Root, { entry, line }: Copy): Message {
  const row = {
    id: parseId(line.id),
    topic: line.topic,
    size: sumOf(line.parts, ({ size }) => size),
    createdAt: Date.parse(line.publishedAt),
    orderingKey: line.orderingKey,
    properties: JSON.stringify(line.properties),
    parts: line.parts.map(({ size, contentType, name }): [number, string | null, string] => [
      size,
      contentType ?? null,
      name,
    ]),
  };
  return new Message(row, (partNo) => {
    const bytes = inlineBytes(line.parts[partNo] as LinePart);
    return bytes ? [bytes] : readPart(root, entry.segment, line, partNo);
  });
}
