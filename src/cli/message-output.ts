import { isUtf8 } from 'node:buffer';
import { MiB } from '../core/limits.js';
import { formatSize } from '../core/units.js';
import type { Message, Part } from '../index.js';
import { CliError, usageError } from './errors.js';
import type { Invocation } from './invocation.js';
import { printJson } from './json-output.js';
import { text } from './options.js';
import { excerpt } from './table.js';
import { printable, write } from './terminal.js';

/** JSON is built in memory, as one string. */
const LARGEST_AS_JSON = 64 * MiB;
const LONGEST_PROPERTIES = 200;

export const PART_OPTION = text("The part's name (default: body)");

export function propertiesInWords(properties: Record<string, unknown>): string {
  const json = JSON.stringify(properties);
  return json === '{}' ? '' : excerpt(json, LONGEST_PROPERTIES);
}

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

export function checkPartOption(part: string | undefined, { wantsJson }: Invocation): void {
  if (wantsJson && part !== undefined) throw usageError('--json gives all parts, so it takes no --part.');
}

/** One part's bytes, or the whole message as JSON. */
export async function printMessage(
  message: Message,
  part: string | undefined,
  { wantsJson }: Invocation,
): Promise<void> {
  if (wantsJson) return printJson(await messageAsJson(message));
  const endsLine = await printPart(message.part(part ?? 'body'));
  if (!endsLine && process.stdout.isTTY) await write('\n');
}
