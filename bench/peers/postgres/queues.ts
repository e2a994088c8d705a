// spoolgc and its peers on PostgreSQL. The peers have no shared messages, so they get a job for each subscriber.
import { readFileSync } from 'node:fs';
import type pg from 'pg';
// This folder is a package of its own, where the name spoolgc means nothing.
import { openStore } from '../../../dist/src/index.js';
import { createBed, type Bed } from '../../support/beds.js';

/** How many deliveries each contender takes at once. */
const BATCH = 500;

export interface Workload {
  subscribers: string[];
  /** Whether the application takes and acknowledges its messages in batches, where the queue offers that. */
  isBatched: boolean;
}

export interface PostgresQueue {
  bed: Bed;
  /** In the transaction of `client`, if there is one. */
  publish(texts: string[], client?: pg.Client): Promise<unknown>;
  /** Has `handle` called with each delivery's text, until the function that it returns is called. */
  consume(handle: (text: string) => void): Promise<() => Promise<unknown>>;
  /** Removes what has been consumed, once. */
  collect(): Promise<unknown>;
  /** The same on a schedule, as in production. */
  keepCollecting(): void;
  /** The table that has a row for whatever is still stored. */
  table: string;
  close(): Promise<unknown>;
}

export type OpenQueue = (workload: Workload) => Promise<PostgresQueue>;

const versionOf = (name: string) =>
  JSON.parse(readFileSync(new URL(`node_modules/${name}/package.json`, import.meta.url), 'utf8')).version;

/** Runs `step` for each subscriber, over and over. A step says whether it found anything. */
function loop(subscribers: string[], step: (name: string) => Promise<boolean>) {
  let isOver = false;
  const loops = subscribers.map(async (name) => {
    while (!isOver) if (!(await step(name))) await new Promise((resolve) => setTimeout(resolve, 20));
  });
  return () => ((isOver = true), Promise.all(loops));
}

export const spoolgc: OpenQueue = async ({ subscribers, isBatched }) => {
  const bed = await createBed('PostgreSQL');
  const store = await openStore(bed.address, { migrate: true });
  for (const name of subscribers) await store.subscribe(name, { topic: 'bench' });
  return {
    bed,
    table: 'spoolgc_spool',
    publish: (texts, connection) =>
      store.publishMany(
        'bench',
        texts.map((body) => ({ body })),
        connection && { connection },
      ),
    async consume(handle) {
      if (isBatched) {
        return loop(subscribers, async (name) => {
          const deliveries = await store.receive(name, { max: BATCH });
          for (const delivery of deliveries) handle(await delivery.text());
          return (await store.ack(deliveries)).acknowledged > 0;
        });
      }
      const workers = subscribers.map((name) =>
        store.work(name, async (delivery) => handle(await delivery.text())),
      );
      return () => Promise.all(workers.map((worker) => worker.stop()));
    },
    collect: () => store.purge(),
    keepCollecting: () => void store.startCollector(),
    close: () => store.close().then(() => bed.drop()),
  };
};

/** Its quickest way for any workload is to fetch batches, and to delete jobs rather than complete them. */
const pgBoss: OpenQueue = async ({ subscribers }) => {
  const { PgBoss } = await import('pg-boss');
  const bed = await createBed('PostgreSQL');
  const boss = new PgBoss({ connectionString: bed.address, schedule: false });
  await boss.on('error', () => {}).start();
  for (const name of subscribers) await boss.createQueue(name, { partition: true });
  return {
    bed,
    table: 'pgboss.job',
    async publish(texts, client) {
      const jobs = texts.map((text) => ({ data: { text } }));
      const db = client && { executeSql: (text, values) => client.query(text, values) };
      if (!db) await Promise.all(subscribers.map((name) => boss.insert(name, jobs)));
      else for (const name of subscribers) await boss.insert(name, jobs, { db });
    },
    async consume(handle) {
      return loop(subscribers, async (name) => {
        const jobs = await boss.fetch(name, { batchSize: BATCH });
        for (const { data } of jobs) handle(data.text);
        if (jobs.length > 0)
          await boss.deleteJob(
            name,
            jobs.map(({ id }) => id),
          );
        return jobs.length > 0;
      });
    },
    collect: async () => {},
    keepCollecting() {},
    close: () => boss.stop({ graceful: false }).then(() => bed.drop()),
  };
};

/** Its quickest way for any workload is a local queue, with completions sent in batches. */
const graphileWorker: OpenQueue = async ({ subscribers }) => {
  const { Logger, makeWorkerUtils, run } = await import('graphile-worker');
  const bed = await createBed('PostgreSQL');
  const options = {
    connectionString: bed.address,
    logger: new Logger(() => () => {}),
    noHandleSignals: true,
  };
  const utils = await makeWorkerUtils(options);
  await utils.migrate();
  return {
    bed,
    table: 'graphile_worker._private_jobs',
    publish: (texts, client) =>
      client
        ? client.query(
            'SELECT 1 FROM unnest($1::text[]) name, unnest($2::json[]) job, graphile_worker.add_job(name, job)',
            [subscribers, texts.map((text) => JSON.stringify({ text }))],
          )
        : utils.addJobs(
            texts.flatMap((text) => subscribers.map((identifier) => ({ identifier, payload: { text } }))),
          ),
    async consume(handle) {
      const runner = await run({
        ...options,
        concurrency: 24,
        maxPoolSize: 25,
        taskList: Object.fromEntries(subscribers.map((name) => [name, ({ text }) => handle(text)])),
        preset: { worker: { localQueue: { size: BATCH }, completeJobBatchDelay: 0, failJobBatchDelay: 0 } },
      });
      return () => runner.stop();
    },
    collect: async () => {},
    keepCollecting() {},
    close: () => utils.release().then(() => bed.drop()),
  };
};

/** By name and version. */
export function peersOnPostgres(outsiders: boolean): {
  boss?: string;
  graphile?: string;
  all: Record<string, OpenQueue>;
} {
  if (!outsiders) return { all: { spoolgc } };
  const [boss, graphile] = [
    `pg-boss ${versionOf('pg-boss')}`,
    `Graphile Worker ${versionOf('graphile-worker')}`,
  ];
  return { boss, graphile, all: { spoolgc, [boss]: pgBoss, [graphile]: graphileWorker } };
}
