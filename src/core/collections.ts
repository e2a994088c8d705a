export function chunked<T>(items: readonly T[], size: number): T[][] {
  const chunks: T[][] = [];
  for (let start = 0; start < items.length; start += size) chunks.push(items.slice(start, start + size));
  return chunks;
}

export function groupBy<T, K>(items: Iterable<T>, keyOf: (item: T) => K): Map<K, T[]> {
  const groups = new Map<K, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

export function sumOf<T>(items: Iterable<T>, valueOf: (item: T) => number): number {
  let sum = 0;
  for (const item of items) sum += valueOf(item);
  return sum;
}

/** The longest start of `items` whose weights fit `budget`, but at least one item, so that work goes on. */
export function takeWithin<T>(items: readonly T[], budget: number, weightOf: (item: T) => number): T[] {
  let weight = 0;
  const end = items.findIndex((item, index) => (weight += weightOf(item)) > budget && index > 0);
  return end < 0 ? [...items] : items.slice(0, end);
}
