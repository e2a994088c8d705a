import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { waitFor } from '../../test/support/wait.js';
import { createBed, newFolder, withStore } from '../support/beds.js';
import { bodyOf, KB, publishAll } from '../support/fill.js';
import { heading, ratio } from '../support/measure.js';
import { peakMegabytes } from '../support/peak-memory.mjs';
import type { Scenario } from '../support/scenario.js';
import { CLI } from '../support/served.js';

/** Starts a daemon for each list of arguments, lets them collect, scrapes each, and adds up their peaks. */
async function memoryOf(daemons: string[][], ms: number): Promise<number> {
  const children = daemons.map((args) => spawn(process.execPath, [CLI, 'daemon', '--listen', '0', ...args]));
  const exits = children.map((child) => once(child, 'close'));
  try {
    const peaks = children.map(async (child) => {
      let log = '';
      child.stderr.on('data', (chunk) => (log += chunk));
      const [, url] = await waitFor(() => /"url":"(.*?)"/.exec(log));
      await sleep(ms);
      const metrics = await (await fetch(`${url}metrics`)).text();
      if (!metrics.includes('spoolgc_database_up')) throw new Error(metrics);
      return peakMegabytes(child.pid);
    });
    return (await Promise.all(peaks)).reduce((sum, peak) => sum + peak);
  } finally {
    for (const child of children) child.kill();
    await Promise.all(exits);
  }
}

export const manyStores: Scenario = async ({ scaled }) => {
  const [count, messages, ms] = [12, 1_000, 12_000].map(scaled);
  heading(`SQLite: ${count} stores of ${messages} messages, and the peak memory of their daemons`);
  const beds = await Promise.all(Array.from({ length: count }, () => createBed('SQLite')));
  for (const bed of beds) {
    await withStore(bed, async (store) => {
      await store.subscribe('reader', { topic: 'bench' });
      await publishAll(store, 'bench', messages, () => ({ body: bodyOf(KB) }));
    });
  }
  const config = join(newFolder(), 'stores.json');
  const stores = Object.fromEntries(beds.map(({ address }, index) => [`store-${index}`, address]));
  writeFileSync(config, JSON.stringify({ stores }));
  ratio('one daemon, MB', await memoryOf([['--config', config]], ms));
  ratio(
    'a daemon for each, MB',
    await memoryOf(
      beds.map(({ address }) => ['--store', address]),
      ms,
    ),
  );
  for (const bed of beds) await bed.drop();
};
