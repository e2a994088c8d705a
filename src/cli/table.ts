import { printable } from './terminal.js';
import { columnsOf, fill, widthOf, wrap } from './wrap.js';

type Rows = readonly (readonly string[])[];

const LONGEST_EXCERPT = 60;
const INDENT = '  ';
/** Text is not wrapped into a column narrower than this. */
const NARROWEST = 20;
/** Ids and times are copied, so they stay in one piece. */
const UNBROKEN = /^([\da-f-]{36}|\d{4}-[\d:.T-]+Z)$/;

/** Where the terminal is too narrow, the gaps shrink first, and then the widest columns of text. */
function layoutOf(cells: Rows, alignment: string) {
  const widths = (cells[0] ?? []).map((_, index) =>
    cells.reduce((most, row) => Math.max(most, columnsOf(row[index] ?? '')), 0),
  );
  const excess = (gap: number) =>
    widths.reduce((sum, width) => sum + width + gap, INDENT.length - gap) - widthOf();
  if (excess(3) <= 0) return { widths, gap: '   ', fits: true };
  const isText = widths.map(
    (_, index) => alignment[index] !== 'r' && !cells.some((row) => UNBROKEN.test(row[index] ?? '')),
  );
  while (excess(2) > 0) {
    const widest = Math.max(...widths.filter((_, index) => isText[index]));
    if (widest <= NARROWEST) break;
    widths[widths.findIndex((width, index) => isText[index] && width === widest)] = widest - 1;
  }
  return { widths, gap: '  ', fits: excess(2) <= 0 };
}

function aligned(cells: Rows, alignment: string, { widths, gap }: ReturnType<typeof layoutOf>): string[] {
  const pad = (cell: string, index: number) => {
    const spaces = ' '.repeat(Math.max(0, (widths[index] ?? 0) - columnsOf(cell)));
    return alignment[index] === 'r' ? spaces + cell : cell + spaces;
  };
  return cells.flatMap((row) => {
    const wrapped = row.map((cell, index) => wrap(cell, widths[index] ?? Infinity));
    return Array.from({ length: Math.max(...wrapped.map(({ length }) => length)) }, (_, line) =>
      (INDENT + wrapped.map((lines, index) => pad(lines[line] ?? '', index)).join(gap)).trimEnd(),
    );
  });
}

/** Indented rows with aligned columns. `alignment` has an l or an r for each column, if any is an r. */
export function table(rows: Rows, alignment = ''): string[] {
  const cells = rows.map((row) => row.map(printable));
  return aligned(cells, alignment, layoutOf(cells, alignment));
}

/** A table whose first row names the columns. If they cannot fit, each row becomes a labelled paragraph. */
export function headedTable(rows: Rows, alignment = ''): string[] {
  const cells = rows.map((row) => row.map(printable));
  const layout = layoutOf(cells, alignment);
  if (layout.fits) return aligned(cells, alignment, layout);
  const [header = [], ...body] = cells;
  const width = widthOf() - 2 * INDENT.length;
  return body.flatMap((row) => {
    const [first = '', ...others] = row.map((cell, index) => cell && `${header[index] ?? ''}: ${cell}`);
    const pieces = others.filter(Boolean).flatMap((field) => wrap(field, width));
    return [
      ...wrap(first, width).map((line) => INDENT + line),
      ...fill(pieces, width, '   ').map((line) => INDENT + INDENT + line),
    ];
  });
}

/** The start of a text of any length, such as an error, for a cell. */
export function excerpt(text: string, longest = LONGEST_EXCERPT): string {
  const line = text.replace(/\r?\n/g, ' ');
  return line.length > longest ? `${line.slice(0, longest).toWellFormed()}…` : line;
}
