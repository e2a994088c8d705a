import { randomUUID } from 'node:crypto';
import { access, constants, mkdir, open, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { quoted, SpoolgcError } from '../core/errors.js';
import type { Message } from '../index.js';
import { causeOf, CliError } from './errors.js';

/** The publisher chose the name, so only its harmless characters reach a path. */
function asFileSuffix(name: unknown): string {
  return typeof name === 'string'
    ? `-${Array.from(name.replace(/[^\p{L}\p{M}\p{N}._-]/gu, '_'))
        .slice(-48)
        .join('')}`
    : '';
}

function cannotSave(folder: string) {
  return (error: unknown): never => {
    if (error instanceof SpoolgcError) throw error;
    const message = `Messages cannot be saved in ${quoted(folder)}: ${causeOf(error)}.`;
    throw new CliError(message, 'Name a folder that this user may write, with room for them.');
  };
}

/** Called before receiving, so that a bad folder costs no message an attempt. */
export async function prepareFolder(folder: string): Promise<void> {
  await mkdir(folder, { recursive: true })
    .then(() => access(folder, constants.W_OK))
    .catch(cannotSave(folder));
}

/** Saves each part as a file, durably, and returns the paths. */
export async function saveMessage(message: Message, folder: string): Promise<string[]> {
  const paths: string[] = [];
  for (const [index, part] of message.parts.entries()) {
    const suffix =
      index === 0 ? asFileSuffix(message.properties.filename) : `.${index}${asFileSuffix(part.name)}`;
    const path = join(folder, message.id + suffix);
    await writeWhole(part.stream(), path).catch(cannotSave(folder));
    paths.push(path);
  }
  await syncToDisk(folder).catch(cannotSave(folder));
  return paths;
}

/** A file gets its name only once it is complete: an earlier delivery may have left a good one there. */
async function writeWhole(bytes: AsyncIterable<Uint8Array>, path: string): Promise<void> {
  const partial = join(dirname(path), `.${randomUUID()}.partial`);
  try {
    await writeFile(partial, bytes, { flush: true });
    await rename(partial, path);
  } finally {
    await rm(partial, { force: true });
  }
}

async function syncToDisk(path: string): Promise<void> {
  const handle = await open(path, 'r');
  await handle.sync().finally(() => handle.close());
}
