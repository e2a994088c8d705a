import { promisify } from 'node:util';
import { gunzip } from 'node:zlib';
import { KiB } from '../../core/limits.js';
import { asDamage, Damage, damaged, type Place } from './failures.js';
import { LARGEST_WHOLE, readBytes, readChecked, sha256 } from './files.js';
import { IDS, MESSAGES, type Root } from './layout.js';
import type { Line } from './lines.js';
import { placeIn, readManifest, type Block, type Entry } from './manifest.js';

const decompress = promisify(gunzip);

/** A line and its number in the segment, from 1. */
export interface Numbered {
  readonly line: Line;
  readonly lineNo: number;
}

/** The ids in the order of the lines. Undefined if the index is damaged, which costs only time. */
export async function readIds(root: Root, entry: Entry): Promise<string[] | undefined> {
  const data = await readChecked(placeIn(root, entry.segment, IDS), entry.idsSha256).catch(asDamage);
  return data instanceof Damage ? undefined : data.toString('latin1').split('\n', entry.messages);
}

async function readBlock(place: Place, block: Block, start: number, before: number): Promise<Buffer> {
  const data = await readBytes(place, start, block.bytes);
  if (sha256(data) !== block.sha256)
    throw damaged(place, `the checksum of lines ${before + 1} to ${before + block.messages} does not match`);
  return decompress(data, { chunkSize: 256 * KiB, maxOutputLength: LARGEST_WHOLE });
}

/**
 * A segment's lines, a block at a time, and the damage of the blocks that cannot be read.
 * With `ids` it gives only those, and leaves the messages' file closed if the index has none of them.
 */
export async function* readLines(
  root: Root,
  entry: Entry,
  { ids, after = 0 }: { ids?: ReadonlySet<string> | undefined; after?: number } = {},
): AsyncGenerator<Numbered[] | Damage> {
  const index = ids && (await readIds(root, entry));
  const isWanted = (lineNo: number) => lineNo > after && (!index || ids.has(index[lineNo - 1] as string));
  if (index && !index.some((id) => ids.has(id))) return;
  const manifest = await readManifest(root, entry.segment).catch(asDamage);
  if (manifest instanceof Damage) {
    yield manifest;
    return;
  }

  const place = placeIn(root, entry.segment, MESSAGES);
  let [offset, passed] = [0, 0];
  for (const block of manifest.blocks) {
    const [start, before] = [offset, passed];
    [offset, passed] = [start + block.bytes, before + block.messages];
    let lineNo = before + 1;
    while (lineNo <= passed && !isWanted(lineNo)) lineNo++;
    if (lineNo > passed) continue;

    const text = await readBlock(place, block, start, before).catch(asDamage);
    if (text instanceof Damage) {
      yield text;
      if (text.problem.kind === 'missing') return;
      continue;
    }
    const lines: Numbered[] = [];
    for (let at = 0, lineNo = before + 1; lineNo <= passed; lineNo++) {
      const end = text.indexOf(0x0a, at);
      const line = isWanted(lineNo) && (JSON.parse(text.toString('utf8', at, end)) as Line);
      if (line && (ids?.has(line.id) ?? true)) lines.push({ line, lineNo });
      at = end + 1;
    }
    yield lines;
  }
}
