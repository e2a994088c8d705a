import { readdirSync, readFileSync, writeFileSync, chmodSync } from 'node:fs';
import { join } from 'node:path';
import { openArchive } from '../../src/index.js';
import { freshStore } from '../support/engines.js';
import { tempDir } from '../support/temp-dir.js';

/** A store whose archive `audit` takes every topic. */
export async function archivedStore(engine, options = {}) {
  const { store, db } = await freshStore(engine);
  const folder = join(tempDir(), 'audit');
  await store.archive.create('audit', { topic: '*', to: folder, ...options });
  return { store, db, folder };
}

export async function archivedIds(folder: string): Promise<string[]> {
  const ids = [];
  for await (const { message } of (await openArchive(folder)).find()) ids.push(message.id);
  return ids.sort();
}

export const idsOf = (results) => results.map(({ id }) => id).sort();

export const bodies = (count: number) =>
  Array.from({ length: count }, (_, n) => ({ body: `m${n}`, properties: { n } }));

export async function archiveAndPurge(store) {
  const { figures } = await store.runJob('archive');
  await store.purge();
  return figures;
}

export const alarmsOf = async (store) =>
  (await store.report()).alarms.filter(({ kind }) => kind !== 'stalled');

export async function segmentPath(folder: string, number: number): Promise<string> {
  for await (const segment of (await openArchive(folder)).list())
    if (segment.number === number) return join(folder, segment.path);
  throw new Error(`There is no segment ${number}.`);
}

/** Flips one bit of a segment's messages. Doing it again mends them. */
export function flipBit(segment: string): void {
  const file = join(
    segment,
    readdirSync(segment).find((name) => name.endsWith('.gz')),
  );
  const bytes = readFileSync(file);
  bytes[bytes.length >> 1] ^= 1;
  chmodSync(file, 0o600);
  writeFileSync(file, bytes);
}
