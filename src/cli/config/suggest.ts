/** The number of characters that must be added, removed or replaced to make one word of the other. */
function distance(a: string, b: string): number {
  let above = Array.from({ length: b.length + 1 }, (_, column) => column);
  for (let row = 0; row < a.length; row++) {
    const costs = [row + 1];
    for (let column = 0; column < b.length; column++) {
      const replacing = (above[column] ?? 0) + Number(a[row] !== b[column]);
      costs.push(Math.min(replacing, (above[column + 1] ?? 0) + 1, (costs[column] ?? 0) + 1));
    }
    above = costs;
  }
  return above[b.length] ?? 0;
}

const bare = (word: string) => word.toLowerCase().replace(/[-_ ]/g, '');

/** The known word that `word` may be a misspelling of. */
export function nearest(word: string, known: readonly string[]): string | undefined {
  return known
    .map((candidate) => ({ candidate, edits: distance(bare(word), bare(candidate)) }))
    .filter(({ candidate, edits }) => edits <= (candidate.length > 4 ? 2 : 1))
    .sort((a, b) => a.edits - b.edits)[0]?.candidate;
}
