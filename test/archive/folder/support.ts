import { createHash } from 'node:crypto';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createFolder } from '../../../src/archive/folder/index.js';
import { tempDir } from '../../support/temp-dir.js';

export const START = Date.UTC(2026, 0, 1);
export const ARCHIVE = { id: 'archive-1', name: 'audit' };

export const idOf = (n: number) => n.toString(16).padStart(32, '0');
export const numberOf = ({ message }) => parseInt(message.id.replaceAll('-', ''), 16);
export const range = (first: number, last: number) =>
  Array.from({ length: last - first + 1 }, (_, n) => first + n);
export const noise = (bytes: number, label = '') =>
  createHash('shake128', { outputLength: bytes }).update(label).digest();

export function part(name: string, content: string | Buffer, more = {}) {
  const data = Buffer.from(content);
  return { name, contentType: undefined, size: data.length, data, ...more };
}

/** Message n is published n seconds after START. */
export function message(n: number, more = {}) {
  const [createdAt, parts] = [START + 1000 * n, [part('body', `body ${n}`)]];
  return {
    id: idOf(n),
    topic: 'orders',
    createdAt,
    orderingKey: undefined,
    properties: `{"n":${n}}`,
    parts,
    ...more,
  };
}

/** A folder with a segment for each list of messages or their numbers. */
export async function folderWith(...segments) {
  const folder = await createFolder(join(tempDir(), 'archive'), ARCHIVE);
  for (const messages of segments)
    await folder.write([messages.map((n) => (typeof n === 'number' ? message(n) : n))]);
  return folder;
}

export async function all(items) {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

export const numbersIn = async (folder, selection?, options?) =>
  (await all(folder.find(selection, options))).map(numberOf);

export function filesIn(path: string): string[] {
  const names = readdirSync(path, { recursive: true }) as string[];
  return names.filter((name) => statSync(join(path, name)).isFile()).sort();
}

export const inSegment = (folder, number: number, file = '') =>
  join(folder.path, 'segments/000000', String(number).padStart(9, '0'), file);

/** Doing it again undoes it. A negative bit counts from the end. */
export function flip(path: string, bit: number): void {
  const data = readFileSync(path);
  const at = bit < 0 ? bit + 8 * data.length : bit % (8 * data.length);
  data[at >> 3] ^= 1 << (at & 7);
  writeFileSync(path, data);
}
