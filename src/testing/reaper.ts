// A process that outlives the tests, and removes the stores that they left. Each line of its input lists all that
// exist. The input ends when the tests' process does, however that ends.

import { text } from 'node:stream/consumers';
import type { Throwaway } from '../engines/throwaway.js';

async function reap(): Promise<void> {
  // What follows the last line break is empty, or was cut short.
  const left = JSON.parse((await text(process.stdin)).split('\n').at(-2) ?? '[]') as Throwaway[];
  if (left.length === 0) return;
  const { placeOf } = await import('../engines/throwaway.js');
  for (const throwaway of left)
    await placeOf(throwaway)
      .remove()
      .catch(() => undefined);
}

void reap();
