import { createReadStream } from 'node:fs';
import { access, constants, stat } from 'node:fs/promises';
import { messageOf, quoted } from '../core/errors.js';
import { MiB } from '../core/limits.js';
import { SAVE_AS_UTF8 } from '../core/secret-file.js';
import { formatCount } from '../core/units.js';
import { causeOf, CliError } from './errors.js';

export const STDIN = '-';

/** In characters. A larger message is published as a file of its own. */
const LONGEST_LINE = 64 * MiB;
const LARGEST_JSON_FILE = 16 * MiB;

function nameOfInput(file: string): string {
  return file === STDIN ? 'The standard input' : quoted(file);
}

/** The size of a regular file, and undefined for a pipe. Fails if it cannot be read. */
export async function inspectInput(file: string): Promise<number | undefined> {
  if (file === STDIN) return undefined;
  const found = await access(file, constants.R_OK)
    .then(() => stat(file))
    .catch((error: unknown) => {
      throw new CliError(`${quoted(file)} cannot be read: ${causeOf(error)}.`, 'Check the path.');
    });
  if (found.isDirectory()) throw new CliError(`${quoted(file)} is a folder.`, 'Name the files in it.');
  return found.isFile() ? found.size : undefined;
}

/** Opens the file only once it is read, so that any number can wait their turn. */
export async function* readInput(file: string): AsyncGenerator<Buffer> {
  yield* (
    file === STDIN ? process.stdin : createReadStream(file, { highWaterMark: MiB / 4 })
  ) as AsyncIterable<Buffer>;
}

/** Turns the chunks of one input into text, and is called without a chunk at the end. */
function utf8Decoder(file: string): (chunk?: Buffer) => string {
  const decoder = new TextDecoder('utf-8', { fatal: true });
  return (chunk) => {
    try {
      const text = decoder.decode(chunk, { stream: chunk !== undefined });
      // UTF-16 that PowerShell's >> appends to a UTF-8 file is often valid UTF-8, but for its NULs.
      if (!text.includes('\0')) return text;
    } catch {
      // Refused below.
    }
    throw new CliError(`${nameOfInput(file)} is not UTF-8 text.`, SAVE_AS_UTF8);
  };
}

/** Files that were joined, as by `cat`, have a byte-order mark at the start of each. */
function nonBlank(lines: string[]): string[] {
  return lines.filter((line) => line.trim() !== '').map((line) => line.replace(/^\ufeff/, ''));
}

/** The lines of UTF-8 text that are not blank, in batches as they arrive. */
export async function* readLines(file: string): AsyncGenerator<string[]> {
  const decode = utf8Decoder(file);
  let unfinished = '';
  for await (const chunk of readInput(file)) {
    const [first = '', ...others] = decode(chunk).split(/[\r\n]/);
    const lines = [unfinished + first, ...others];
    unfinished = lines.pop() ?? '';
    if (unfinished.length > LONGEST_LINE) {
      const message = `${nameOfInput(file)} has a line of more than ${formatCount(LONGEST_LINE)} characters.`;
      throw new CliError(message, 'Publish it whole, without --lines.');
    }
    yield nonBlank(lines);
  }
  yield nonBlank([unfinished + decode()]);
}

export async function readWhole(file: string, mostBytes: number): Promise<Buffer> {
  await inspectInput(file);
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of readInput(file)) {
    chunks.push(chunk);
    if ((bytes += chunk.length) > mostBytes)
      throw new CliError(
        `${nameOfInput(file)} has more than ${formatCount(mostBytes)} bytes.`,
        'Use a smaller one.',
      );
  }
  return Buffer.concat(chunks);
}

export async function readText(file: string, mostBytes: number): Promise<string> {
  const decode = utf8Decoder(file);
  return decode(await readWhole(file, mostBytes)) + decode();
}

export async function readJsonFile(file: string): Promise<unknown> {
  const text = await readText(file, LARGEST_JSON_FILE);
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new CliError(`${nameOfInput(file)} is not JSON: ${messageOf(error)}.`, 'Correct it.');
  }
}
