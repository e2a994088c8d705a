// A backslash makes the dot of a path, or the star of a pattern, an ordinary character. Backslashes are special only
// directly before that mark, where two stand for one, so a name without the mark is always written as it is.

type Mark = '.' | '*';

function trailingBackslashes(text: string): number {
  let count = 0;
  while (text[text.length - 1 - count] === '\\') count++;
  return count;
}

/** The plain texts between the marks that are not escaped. */
export function splitAt(text: string, mark: Mark): string[] {
  const chunks = text.split(mark);
  if (!text.includes('\\')) return chunks;
  const last = chunks.pop() as string;
  const pieces: string[] = [];
  let piece = '';
  for (const chunk of chunks) {
    const backslashes = trailingBackslashes(chunk);
    piece += chunk.slice(0, chunk.length - Math.ceil(backslashes / 2));
    if (backslashes % 2 === 1) piece += mark;
    else {
      pieces.push(piece);
      piece = '';
    }
  }
  return [...pieces, piece + last];
}

/** The spelling that `splitAt` reads as this one text. */
export function escaped(text: string, mark: Mark): string {
  const chunks = text.split(mark);
  const last = chunks.pop() as string;
  return (
    chunks.map((chunk) => `${chunk}${'\\'.repeat(trailingBackslashes(chunk) + 1)}${mark}`).join('') + last
  );
}
