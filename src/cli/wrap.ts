import stringWidth from 'string-width';

const segmenter = new Intl.Segmenter();

/** What a command that is meant to be pasted begins with. */
const COMMAND = /^ *(Next: )?spoolgc (?!<)/;

/** A terminal gives a Chinese character or an emoji two columns. Latin text is not measured, since that is slow. */
export function columnsOf(text: string): number {
  return /^[ -~\u00c0-\u024f…]*$/.test(text) ? text.length : stringWidth(text);
}

/** The terminal's width, or else COLUMNS. A pipe has no limit, so that grep finds whole sentences. */
export function widthOf(stream: { columns?: number } = process.stdout): number {
  const columns = stream.columns || Number(process.env.COLUMNS);
  return columns >= 1 ? Math.max(20, Math.floor(columns)) : Infinity;
}

/** As many of the pieces on each line as fit. */
export function fill(pieces: readonly string[], width: number, gap = ' '): string[] {
  const lines: string[] = [];
  for (const piece of pieces) {
    const last = lines.at(-1);
    if (last !== undefined && columnsOf(last + gap + piece) <= width)
      lines[lines.length - 1] = last + gap + piece;
    else lines.push(piece);
  }
  return lines;
}

/** Cuts a text into pieces that fit, and never inside a character. */
export function chopped(text: string, width: number): string[] {
  if (columnsOf(text) <= width) return [text];
  const pieces: string[] = [];
  let [piece, used] = ['', 0];
  for (const { segment } of segmenter.segment(text)) {
    const needed = columnsOf(segment);
    if (used + needed > width) {
      pieces.push(piece);
      [piece, used] = ['', 0];
    }
    piece += segment;
    used += needed;
  }
  return [...pieces, piece];
}

/** Breaks at spaces, and inside a word only if that is longer than a line. */
export function wrap(text: string, width: number): string[] {
  if (width === Infinity || columnsOf(text) <= width) return [text];
  const pieces = (text.match(/\S+/g) ?? ['']).flatMap((word) => chopped(word, width));
  return fill(pieces, width);
}

/** Continued with backslashes, and never inside a word, so that a shell still takes it. */
function wrapCommand(command: string, width: number): string[] {
  const lines = fill(command.match(/(?:--[\w-]+ (?!-))?(?:'[^']*'|\\.|\S)+/g) ?? [], width - 4);
  return lines.map(
    (line, index) => `${index > 0 ? '  ' : ''}${line}${index < lines.length - 1 ? ' \\' : ''}`,
  );
}

/** A line of output within the width. Its indentation stays, and a suggested command gets a line of its own. */
export function fitted(line: string, width = widthOf()): string[] {
  if (width === Infinity || columnsOf(line) <= width) return [line];
  const next = line.lastIndexOf(' Next: spoolgc ');
  if (next > 0) return [line.slice(0, next), line.slice(next + 1)].flatMap((part) => fitted(part, width));
  const [start = ''] = /^ {0,8}(\d{1,4}\. )?/.exec(line) ?? [];
  const lines = (COMMAND.test(line) ? wrapCommand : wrap)(line.slice(start.length), width - start.length);
  return lines.map((part, index) => (index === 0 ? start : ' '.repeat(start.length)) + part);
}
