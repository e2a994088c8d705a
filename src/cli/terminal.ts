import { getSystemErrorMap } from 'node:util';
import { messageOf } from '../core/errors.js';

/** A failure of the program itself rather than of the store. */
export class CliError extends Error {
  constructor(
    message: string,
    readonly hint: string,
    readonly exitCode = 1,
  ) {
    super(message);
  }
}

/** "no such file or directory", without the code, the call and the path that Node adds. */
export function causeOf(error: unknown): string {
  const { errno = 0 } = error as NodeJS.ErrnoException;
  return getSystemErrorMap().get(errno)?.[1] ?? messageOf(error);
}

const CONTROLS = /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;

function escaped(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
}

/** Text that cannot move the cursor, change colours or reorder a line. */
export function printable(text: string): string {
  return text.replace(CONTROLS, escaped);
}

export function toJson(value: unknown): string {
  return JSON.stringify(value ?? null, null, 2)
    .split('\n')
    .map(printable)
    .join('\n');
}

/** Resolves once stdout has taken the data. */
export function write(data: string | Uint8Array): Promise<void> {
  return new Promise((resolve, reject) => {
    process.stdout.write(data, (error) => {
      if (!error) resolve();
      else
        reject(new CliError(`The output could not be written: ${causeOf(error)}.`, 'Check what reads it.'));
    });
  });
}

export function printLines(lines: readonly string[]): Promise<void> {
  return write(lines.map((line) => `${printable(line)}\n`).join(''));
}

/** A line for the person watching, which is no part of the result. */
export function note(line: string): void {
  process.stderr.write(`${printable(line)}\n`);
}

/** Indented rows with aligned columns. `alignment` has an l or an r for each column. */
export function table(rows: readonly (readonly string[])[], alignment: string): string[] {
  const cells = rows.map((row) => row.map(printable));
  const widths = Array.from(alignment, (_, index) =>
    cells.reduce((most, row) => Math.max(most, row[index]?.length ?? 0), 0),
  );
  const pad = (cell: string, index: number) =>
    cell[alignment[index] === 'r' ? 'padStart' : 'padEnd'](widths[index] ?? 0);
  return cells.map((row) => `  ${row.map(pad).join('   ')}`.trimEnd());
}

/** One line on stderr that is redrawn, and only on a terminal. */
export const progressLine = {
  show(fraction: number, text: string): void {
    if (!process.stderr.isTTY) return;
    const filled = Math.round(24 * Math.min(1, fraction || 0));
    const line = `[${'#'.repeat(filled)}${'-'.repeat(24 - filled)}] ${printable(text)}`;
    process.stderr.write(`\r${line.slice(0, (process.stderr.columns || 80) - 1)}\x1b[K`);
  },
  clear(): void {
    if (process.stderr.isTTY) process.stderr.write('\r\x1b[K');
  },
};

/** A name as it must be typed in a shell. */
export function shellWord(text: string): string {
  return /^[\w./:@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** A JSON array on stdout that is written as its items come, so that it is never all in memory. */
export class JsonArray {
  private opening = '[\n';

  async add(items: readonly unknown[]): Promise<void> {
    if (items.length === 0) return;
    await write(this.opening + items.map((item) => `  ${printable(JSON.stringify(item))}`).join(',\n'));
    this.opening = ',\n';
  }

  end(): Promise<void> {
    return write(this.opening === '[\n' ? '[]\n' : '\n]\n');
  }
}

/** Replaces what the terminal shows, as far as it fits. */
export function redraw(lines: readonly string[]): Promise<void> {
  const fitting = lines
    .slice(0, (process.stdout.rows || Infinity) - 1)
    .map((line) => printable(line).slice(0, process.stdout.columns || undefined));
  return write(`\x1b[H${fitting.map((line) => `\x1b[2K${line}\n`).join('')}\x1b[J`);
}
