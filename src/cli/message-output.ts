import { isUtf8 } from 'node:buffer';
import { createWriteStream } from 'node:fs';
import { access, constants, mkdir, open } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { quoted, SpoolgcError } from '../core/errors.js';
import { MiB } from '../core/limits.js';
import { formatSize } from '../core/units.js';
import type { Message, Part } from '../index.js';
import { causeOf, CliError, printable, write } from './terminal.js';

/** JSON is built in memory, as one string. */
const LARGEST_AS_JSON = 64 * MiB;

/** Writes the exact bytes to stdout, or on a terminal text that cannot control it. Whether it ended a line. */
export async function printPart(part: Part): Promise<boolean> {
  const decoder = new TextDecoder();
  let endsLine = false;
  for await (const chunk of part.stream() as AsyncIterable<Buffer>) {
    const forTerminal = () =>
      decoder
        .decode(chunk, { stream: true })
        .replaceAll('\r\n', '\n')
        .replace(/[^\n\t]+/g, printable);
    await write(process.stdout.isTTY ? forTerminal() : chunk);
    endsLine = chunk.at(-1) === 0x0a;
  }
  return endsLine;
}

async function dataOf(part: Part, field: string): Promise<Record<string, string>> {
  const bytes = await part.bytes();
  return isUtf8(bytes) ? { [field]: bytes.toString() } : { [`${field}Base64`]: bytes.toString('base64') };
}

/** The message with its bytes: `body` and each part's `data`, or `bodyBase64` and `dataBase64` if not UTF-8. */
export async function messageAsJson(message: Message): Promise<object> {
  if (message.size > LARGEST_AS_JSON) {
    const problem = `Message ${message.id} has ${formatSize(message.size)}, too much for JSON.`;
    throw new CliError(problem, 'Use `receive --out FOLDER`, or `get` without --json.');
  }
  const parts: object[] = [];
  for (const [index, part] of message.parts.entries()) {
    parts.push(Object.assign({}, part, index > 0 && (await dataOf(part, 'data'))));
  }
  return Object.assign({}, message, { parts }, await dataOf(message.part('body'), 'body'));
}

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
    await pipeline(part.stream(), createWriteStream(path)).catch(cannotSave(folder));
    await syncToDisk(path);
    paths.push(path);
  }
  await syncToDisk(folder);
  return paths;
}

async function syncToDisk(path: string): Promise<void> {
  const handle = await open(path, 'r');
  await handle.sync().finally(() => handle.close());
}
