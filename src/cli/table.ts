import { printable } from './terminal.js';

const LONGEST_EXCERPT = 60;

/** Indented rows with aligned columns. `alignment` has an l or an r for each column, if any is an r. */
export function table(rows: readonly (readonly string[])[], alignment = ''): string[] {
  const cells = rows.map((row) => row.map(printable));
  const widths = (cells[0] ?? []).map((_, index) =>
    cells.reduce((most, row) => Math.max(most, row[index]?.length ?? 0), 0),
  );
  const pad = (cell: string, index: number) =>
    cell[alignment[index] === 'r' ? 'padStart' : 'padEnd'](widths[index] ?? 0);
  return cells.map((row) => `  ${row.map(pad).join('   ')}`.trimEnd());
}

/** The start of a text of any length, such as an error, for a cell. */
export function excerpt(text: string): string {
  return text.slice(0, LONGEST_EXCERPT);
}
