import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { describe, expect, test } from 'vitest';
import { engines, freshStore } from '../support/engines.js';

const PROGRAM = fileURLToPath(new URL('../support/wide-batches.mjs', import.meta.url));

async function inSmallHeap(address, name, megabytes) {
  const args = [`--max-old-space-size=${megabytes}`, PROGRAM, address, name];
  return Number((await promisify(execFile)(process.execPath, args)).stdout);
}

describe.each(engines)('$name', (engine) => {
  test('concurrent publishes to many subscriptions are written within a small heap', async () => {
    const { store, db } = await freshStore(engine);
    for (let n = 0; n < 500; n++) await store.subscribe(`s${n}`, { topic: 'wide' });
    expect(await inSmallHeap(db.address, 'references', 64)).toBe(300);
    expect(await db.count('refs')).toBe(150_000);
  });

  test('a receive of messages with large properties stays within a small heap', async () => {
    const { store, db } = await freshStore(engine);
    await store.subscribe('heavy', { topic: 't' });
    const batch = Array(100).fill({ properties: { text: 'x'.repeat(100_000) } });
    for (let n = 0; n < 8; n++) await store.publishMany('t', batch);
    expect(await inSmallHeap(db.address, 'properties', 128)).toBe(800);
  });
});
