import { isUtf8 } from 'node:buffer';
import { createReadStream } from 'node:fs';
import { access, constants, stat } from 'node:fs/promises';
import { quoted } from '../core/errors.js';
import { MiB } from '../core/limits.js';
import { formatCount } from '../core/units.js';
import { causeOf, CliError } from './terminal.js';

export const STDIN = '-';

/** In characters. A larger message is published as a file of its own. */
const LONGEST_LINE = 64 * MiB;

export function nameOfInput(file: string): string {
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

function notUtf8(file: string, chunk: Buffer = Buffer.alloc(0)): CliError {
  let cause = chunk.includes(0) ? 'has NUL bytes, as UTF-16 and binary files do' : 'is not valid UTF-8';
  if (['fffe', 'feff'].includes(chunk.toString('hex', 0, 2))) cause = 'is UTF-16';
  const hint = 'Save it as UTF-8, or publish it whole, without --lines.';
  return new CliError(`${nameOfInput(file)} ${cause}, so it cannot be split into lines.`, hint);
}

/** The lines of UTF-8 text that are not blank, in batches as they arrive. */
export async function* readLines(file: string): AsyncGenerator<string[]> {
  const decoder = new TextDecoder('utf-8', { fatal: true });
  const decode = (chunk?: Buffer) => {
    try {
      const text = decoder.decode(chunk, { stream: chunk !== undefined });
      if (!text.includes('\0')) return text;
    } catch {
      // Reported below, like the NULs of UTF-16.
    }
    throw notUtf8(file, chunk);
  };
  const isText = (line: string) => line.trim() !== '';
  let unfinished = '';
  for await (const chunk of readInput(file)) {
    const [first = '', ...others] = decode(chunk).split(/[\r\n]/);
    const lines = [unfinished + first, ...others];
    unfinished = lines.pop() ?? '';
    if (unfinished.length > LONGEST_LINE) {
      const message = `${nameOfInput(file)} has a line of more than ${formatCount(LONGEST_LINE)} characters.`;
      throw new CliError(message, 'Publish it whole, without --lines.');
    }
    yield lines.filter(isText);
  }
  yield [unfinished + decode()].filter(isText);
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

export async function readJsonFile(file: string): Promise<unknown> {
  const bytes = await readWhole(file, 16 * MiB);
  if (!isUtf8(bytes) || bytes.includes(0))
    throw new CliError(`${nameOfInput(file)} is not UTF-8 text.`, 'Save it as UTF-8.');
  try {
    return JSON.parse(new TextDecoder().decode(bytes));
  } catch (error) {
    throw new CliError(`${nameOfInput(file)} is not JSON: ${(error as Error).message}.`, 'Correct it.');
  }
}
