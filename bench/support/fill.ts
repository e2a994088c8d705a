import { randomBytes } from 'node:crypto';
import type { NewMessage, Store } from 'spoolgc';
import { createBed, using, withStore, type Bed, type Engine } from './beds.js';

export const KB = 1024;
const BATCH = 1_000;

export const bodyOf = (size: number) => randomBytes(size);

/** For peers whose bodies are JSON. */
export const textOf = (size: number) => randomBytes(size).toString('base64').slice(0, size);

export const namesOf = (prefix: string, count: number) =>
  Array.from({ length: count }, (_, n) => `${prefix}-${n + 1}`);

/** Two batches are in flight, so that the client and the server work at once. */
export async function publishAll(
  store: Store,
  topic: string,
  count: number,
  messageOf: (n: number) => NewMessage,
) {
  let next = 0;
  const publisher = async () => {
    while (next < count) {
      const first = next;
      next = Math.min(count, first + BATCH);
      await store.publishMany(
        topic,
        Array.from({ length: next - first }, (_, n) => messageOf(first + n)),
      );
    }
  };
  await Promise.all([publisher(), publisher()]);
}

export async function acknowledgeAll(store: Store, subscriptions: string[]) {
  const consumer = async (name: string) => {
    while ((await store.ack(await store.receive(name, { max: BATCH }))).acknowledged > 0);
  };
  await Promise.all(subscriptions.map(consumer));
}

export interface Filled {
  bed: Bed;
  live: number;
  /** The ids of the garbage, in order, as hex. */
  garbage: string[];
}

export const UNREFERENCED = 'NOT EXISTS (SELECT 1 FROM spoolgc_refs r WHERE r.message_id = s.id)';

export async function saved(bed: Bed, live: number): Promise<Filled> {
  const rows = await using(bed.connect(), (client) =>
    client.query(
      `SELECT ${bed.engine === 'PostgreSQL' ? "encode(id, 'hex')" : 'HEX(id)'} AS id FROM spoolgc_spool s WHERE ${UNREFERENCED} ORDER BY s.id`,
    ),
  );
  return { bed, live, garbage: rows.map(({ id }) => id) };
}

/** Messages that every subscriber has acknowledged, with no collector running meanwhile. */
export async function allGarbage(engine: Engine | Bed, count: number, fanOut: number): Promise<Filled> {
  const bed = typeof engine === 'string' ? await createBed(engine) : engine;
  const body = bodyOf(KB);
  await withStore(bed, async (store) => {
    const names = namesOf('reader', fanOut);
    for (const name of names) await store.subscribe(name, { topic: 'bench' });
    await publishAll(store, 'bench', count, () => ({ body }));
    await acknowledgeAll(store, names);
  });
  await bed.save();
  return saved(bed, 0);
}

/**
 * Garbage spread evenly among live messages. Every message has two subscribers, and the collector has run
 * since it was published, so each has a total. Then the garbage is acknowledged.
 */
export async function scatteredGarbage(engine: Engine | Bed, garbage: number, live: number): Promise<Filled> {
  const bed = typeof engine === 'string' ? await createBed(engine) : engine;
  const body = bodyOf(KB);
  const every = (garbage + live) / garbage;
  await withStore(bed, async (store) => {
    for (const name of namesOf('idle', 2))
      await store.subscribe(name, { topic: 'bench', filter: { read: false } });
    for (const name of namesOf('reader', 2))
      await store.subscribe(name, { topic: 'bench', filter: { read: true } });
    await publishAll(store, 'bench', garbage + live, (n) => ({
      body,
      properties: { read: n % every === 0 },
    }));
    await store.purge();
    await acknowledgeAll(store, namesOf('reader', 2));
  });
  await bed.save();
  return saved(bed, live);
}

const shared = new Map<string, Promise<Filled>>();

/** Filled once, for all the scenarios that need such a store. */
export function sharedScattered(engine: Engine, garbage: number, live: number): Promise<Filled> {
  const key = [engine, garbage, live].join();
  if (!shared.has(key)) shared.set(key, scatteredGarbage(engine, garbage, live));
  return shared.get(key);
}

/** Fails unless exactly the garbage is gone. */
export async function verifyCollected({ bed, live }: Filled): Promise<void> {
  const [found] = await using(bed.connect(), (client) =>
    client.query(`SELECT COUNT(*) AS spool, COUNT(CASE WHEN ${UNREFERENCED} THEN 1 END) AS garbage,
                    (SELECT COUNT(*) FROM spoolgc_parts) AS parts
                  FROM spoolgc_spool s`),
  );
  if (Number(found.spool) !== live || Number(found.parts) !== live || Number(found.garbage) !== 0) {
    throw new Error(`Expected ${live} live messages and no garbage, but found ${JSON.stringify(found)}.`);
  }
}
