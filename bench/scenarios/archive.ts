import { execFile } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { rmSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { openArchive, type Store } from 'spoolgc';
import { ptArchiverToFile } from '../peers/cleaners.js';
import { createBed, newFolder, withStore, type Engine } from '../support/beds.js';
import { bodyOf, KB, publishAll, textOf, verifyCollected } from '../support/fill.js';
import { heading, inTurns, median, number, printTimes, ratio, timed } from '../support/measure.js';
import { openedBy } from '../support/opened-files.js';
import type { Scenario } from '../support/scenario.js';
import { expectCount } from '../support/shop.js';

const ARCHIVE_ALONE = fileURLToPath(new URL('../support/archive-alone.mjs', import.meta.url));
const MEMORY = { atMost: 200 };

/** A store in which only an archive keeps what `fill` has published. */
async function waitingStore(engine: Engine, fill: (store: Store) => Promise<unknown>) {
  const [bed, folder] = [await createBed(engine), newFolder()];
  await withStore(bed, async (store) => {
    await store.archive.create('audit', { topic: 'bench', to: folder });
    await fill(store);
  });
  await bed.settle();
  const remove = () => bed.drop().then(() => rmSync(folder, { recursive: true }));
  return { bed, folder, remove };
}

async function archiveAlone({ bed }: Awaited<ReturnType<typeof waitingStore>>, count: number) {
  const { stdout } = await promisify(execFile)(process.execPath, [ARCHIVE_ALONE, bed.address]);
  const { ms, megabytes, archived, purged } = JSON.parse(stdout);
  expectCount('archived messages', archived, count);
  expectCount('purged messages', purged, count);
  return { ms, megabytes };
}

async function verifyFolder(folder: string, count: number) {
  const { messages, problemCount } = await (await openArchive(folder)).verify();
  expectCount('problems in the folder', problemCount, 0);
  expectCount('messages in the folder', messages, count);
}

export const archive =
  (engine: Engine): Scenario =>
  async ({ runs, scaled, outsiders }) => {
    const count = scaled(200_000);
    heading(`${engine}: ${number(count)} messages of 1 KB written to files and deleted`);
    // Random text, since bodies that repeat would make compression cheap.
    const fill = (store: Store) =>
      publishAll(store, 'bench', count, (orderId) => ({ body: textOf(KB), properties: { orderId } }));
    const peaks: number[] = [];
    const names = ['spoolgc', ...(outsiders && engine === 'MariaDB' ? ['pt-archiver --file'] : [])];
    const times = await inTurns(runs, names, async (name) => {
      const waiting = await waitingStore(engine, fill);
      const { bed, folder } = waiting;
      let ms: number;
      if (name === 'spoolgc') {
        const alone = await archiveAlone(waiting, count);
        await verifyFolder(folder, count);
        peaks.push(alone.megabytes);
        ms = alone.ms;
      } else ms = await ptArchiverToFile(bed, folder);
      await verifyCollected({ bed, live: 0, garbage: [] });
      await waiting.remove();
      return ms;
    });
    const [own, peer] = Object.entries(times).map(([name, all]) => printTimes(name, all));
    if (peer) ratio('times as fast as pt-archiver', peer / own, { atLeast: 1 });
    ratio('peak memory, MB', Math.max(...peaks), MEMORY);
  };

export const archiveLarge =
  (engine: Engine): Scenario =>
  async ({ scaled }) => {
    const megabytes = Math.max(3, scaled(500));
    heading(`${engine}: a message of ${megabytes} MB archived and purged`);
    async function* body() {
      for (let n = 0; n < megabytes; n++) yield bodyOf(1e6);
    }
    const waiting = await waitingStore(engine, (store) => store.publish('bench', { body: body() }));
    const alone = await archiveAlone(waiting, 1);
    await verifyFolder(waiting.folder, 1);
    ratio('ms', alone.ms);
    ratio('peak memory, MB', alone.megabytes, MEMORY);
    await waiting.remove();
  };

export const archiveFind: Scenario = async ({ scaled }) => {
  const [count, tries] = [scaled(1_000_000), Math.max(3, scaled(20))];
  heading(
    `SQLite: a backlog of ${number(count)} archived, and one id found in the folder, of ${tries} tries`,
  );
  const ids: string[] = [];
  const waiting = await waitingStore('SQLite', async (store) => {
    for (let sent = 0; sent < count; sent += 1_000) {
      const batch = Array.from({ length: Math.min(1_000, count - sent) }, () => ({ body: textOf(100) }));
      const results = await store.publishMany('bench', batch);
      ids.push(results[randomInt(results.length)].id);
    }
  });
  ratio('peak memory while archiving, MB', (await archiveAlone(waiting, count)).megabytes, MEMORY);
  const [{ archived }] = await withStore(waiting.bed, (store) => store.archive.list());
  ratio('segments', archived.segments);

  const [times, opened]: number[][] = [[], []];
  async function find(id: string) {
    const found = await (await openArchive(waiting.folder)).get(id);
    if (found?.message.id !== id) throw new Error(`${id} was not found.`);
  }
  while (times.length < tries) {
    const paths = await openedBy(async () => times.push(await timed(() => find(ids[randomInt(ids.length)]))));
    opened.push(paths.filter((path) => path.endsWith('.jsonl.gz')).length);
  }
  if (opened.includes(0)) throw new Error('A message was found without a segment being seen to open.');
  ratio('ms to find one, median', median(times));
  ratio('ms to find one, longest', Math.max(...times));
  ratio('most segments opened', Math.max(...opened), { atMost: 1 });
  await waiting.remove();
};
