import { rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { asDamage, Damage, onDisk } from './failures.js';
import { namesIn, syncFolder } from './files.js';
import { GROUP_NAME, groupPath, MARKS, padded, SEGMENT_NAME, SEGMENTS, type Root } from './layout.js';
import { readManifest } from './manifest.js';

// Two marks say which segments there should be: those after the last `expired` one, up to the `newest`.
// Each is that segment's manifest under another name. The number is in the name and the highest counts,
// so that a slow writer cannot move a mark back.

export type MarkKind = 'newest' | 'expired';

export interface Extent {
  readonly first: number;
  /** Below `first` if there are no segments. */
  readonly last: number;
}

function markPath(kind: MarkKind, number: number): string {
  return `${MARKS}/${kind}-${padded(number)}.json`;
}

/** Ascending, by their names alone. */
async function markNumbers(root: Root, kind: MarkKind): Promise<number[]> {
  const names = await namesIn(join(root.path, MARKS), new RegExp(`^${kind}-\\d{9}\\.json$`));
  return names.map((name) => Number(name.replace(/\D/g, '')));
}

export async function highestMark(root: Root, kind: MarkKind): Promise<number> {
  return (await markNumbers(root, kind)).at(-1) ?? 0;
}

/** The highest sound mark, or 0, and the damage of the others. */
export async function readMarks(root: Root, kind: MarkKind): Promise<{ number: number; damage: Damage[] }> {
  const found = { number: 0, damage: [] as Damage[] };
  const numbers = await markNumbers(root, kind);
  for (const number of numbers) {
    const place = { root: root.path, file: markPath(kind, number) };
    const mark = await readManifest(root, number, place).catch(asDamage);
    if (!(mark instanceof Damage)) found.number = number;
    else if ((await markNumbers(root, kind)).includes(number)) found.damage.push(mark);
    // A higher one has just replaced it.
    else return readMarks(root, kind);
  }
  return found;
}

/** Moves `manifest` into place. That needs no free space, so segments can expire on a full disk. */
export async function setMark(root: Root, kind: MarkKind, number: number, manifest: string): Promise<void> {
  const path = join(root.path, markPath(kind, number));
  await onDisk('create', path, () => rename(manifest, path));
  await syncFolder(join(root.path, MARKS));
  const numbers = await markNumbers(root, kind);
  for (const lower of numbers.filter((other) => other < number)) {
    const old = join(root.path, markPath(kind, lower));
    await onDisk('delete', old, () => rm(old, { force: true }));
  }
}

export async function groupsIn(root: Root): Promise<number[]> {
  return (await namesIn(join(root.path, SEGMENTS), GROUP_NAME)).map(Number);
}

export async function segmentsIn(root: Root, group: number): Promise<number[]> {
  return (await namesIn(join(root.path, groupPath(group)), SEGMENT_NAME)).map(Number);
}

/** The highest number that was ever used. A writer that was killed may have left the newest mark behind. */
export async function lastNumber(root: Root): Promise<number> {
  let highest: number | undefined;
  for (const group of (await groupsIn(root)).reverse()) {
    highest = (await segmentsIn(root, group)).at(-1);
    if (highest !== undefined) break;
  }
  return Math.max(highest ?? 0, await highestMark(root, 'newest'), await highestMark(root, 'expired'));
}

export async function readExtent(root: Root): Promise<Extent> {
  const first = (await readMarks(root, 'expired')).number + 1;
  return { first, last: await lastNumber(root) };
}
