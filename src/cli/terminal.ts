import { causeOf, CliError } from './errors.js';
import { chopped, fitted, widthOf } from './wrap.js';

const CONTROLS = /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;

const BAR_WIDTH = 24;

let showsProgress = false;

function escaped(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
}

/** Text that cannot move the cursor, change colours or reorder a line. */
export function printable(text: string): string {
  return text.replace(CONTROLS, escaped);
}

/** Resolves once stdout has taken the data. */
export function write(data: string | Uint8Array): Promise<void> {
  clearProgress();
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

/** Sentences and tables within the terminal's width. Ids, paths and JSON are printed as they are. */
export function laidOut(lines: readonly string[], width = widthOf()): string[] {
  return lines.flatMap((line) => fitted(printable(line), width));
}

/** One line on stderr, however long. */
export function logLine(line: string): void {
  clearProgress();
  process.stderr.write(`${printable(line)}\n`);
}

/** Words for the person watching, which are no part of the result. */
export function note(line: string): void {
  laidOut([line], widthOf(process.stderr)).forEach(logLine);
}

/** One line on stderr that is redrawn, and only on a terminal. Any other output clears it. */
export function showProgress(done: number, total: number, text: string): void {
  if (!process.stderr.isTTY) return;
  const filled = Math.round(BAR_WIDTH * Math.min(1, done / Math.max(1, total)));
  const line = `[${'#'.repeat(filled).padEnd(BAR_WIDTH, '-')}] ${printable(text)}`;
  process.stderr.write(`\r${line.slice(0, (process.stderr.columns || 80) - 1)}\x1b[K`);
  showsProgress = true;
}

function clearProgress(): void {
  if (showsProgress) process.stderr.write('\r\x1b[K');
  showsProgress = false;
}

/** Replaces what the terminal shows, as far as it fits. */
export function redraw(lines: readonly string[]): Promise<void> {
  const fitting = lines
    .slice(0, (process.stdout.rows || Infinity) - 1)
    .map((line) => chopped(printable(line), process.stdout.columns || Infinity)[0] ?? '');
  return write(`\x1b[H${fitting.map((line) => `\x1b[2K${line}\n`).join('')}\x1b[J`);
}
