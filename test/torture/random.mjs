import { createHash } from 'node:crypto';

/** The same numbers for the same seed. */
export function seeded(seed) {
  let drawn = 0;
  const below = (limit) => createHash('sha1').update(`${seed} ${drawn++}`).digest().readUIntBE(0, 6) % limit;
  return { below, oneOf: (items) => items[below(items.length)] };
}
