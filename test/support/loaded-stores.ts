import { setImmediate } from 'node:timers/promises';
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { storeWithCli } from '../cli/support.js';
import { mysql } from './engines.js';
import { NOT_DURABLE, startMariaDb } from './mariadb.js';

/** With SPOOLGC_TEST_FULL_SIZE=1, sizes and durations are those at which other queues have failed. */
const isFullSize = process.env.SPOOLGC_TEST_FULL_SIZE === '1';

export const sized = <T>(usual: T, full: T): T => (isFullSize ? full : usual);

/** The options of a test that takes long at full size. */
export const LONG = sized({}, { timeout: 3_600_000 });
/** The options of a wait that only the timeout of its test should end. */
export const PATIENT = { timeout: 3_600_000 };

export const MB = 1_000_000;
const BATCH = 5_000;

export async function publishSmall(store, topic: string, count: number) {
  for (let left = count; left > 0; left -= BATCH)
    await store.publishMany(topic, Array(Math.min(BATCH, left)).fill({ body: 'x'.repeat(100) }));
}

/** Acknowledges all that is due, without reading it. */
export async function ackAll(store, ...subscriptions: string[]) {
  for (const name of subscriptions)
    while ((await store.ack(await store.receive(name, { max: BATCH, lease: '1h' }))).acknowledged > 0);
}

/** Runs each action over and over until `stop`, and keeps whatever they throw. */
export function startLoops(actions: (() => Promise<unknown>)[]) {
  const errors: string[] = [];
  let isOver = false;
  const loops = actions.map(async (action) => {
    while (!isOver) {
      await action().catch((error) => errors.push(`${error.code}: ${error.message}`));
      await setImmediate();
    }
  });
  async function stop() {
    isOver = true;
    await Promise.all(loops);
  }
  onTestFinished(stop);
  return { errors, stop };
}

/** A MariaDB for the tests of one file. Returns a `storeWithCli` for it. */
export function storesOnPrivateServer(...args: string[]) {
  let server;
  beforeAll(async () => void (server = await startMariaDb({ args: [...NOT_DURABLE, ...args] })));
  afterAll(() => server?.stop());
  return (subscribers: string[]) =>
    storeWithCli(subscribers, { name: 'mysql', create: () => mysql.create(server.address) });
}

/** New connections to a private server get these settings until the test ends. */
export async function setGlobals(db, settings: Record<string, string | number>) {
  for (const [name, value] of Object.entries(settings)) {
    await db.query(`SET GLOBAL ${name} = ?`, [value]);
    onTestFinished(async () => void (await db.query(`SET GLOBAL ${name} = DEFAULT`)));
  }
}

/** The environment in which a process loads one of this folder's files first. */
export const preloading = (file: string) => ({ NODE_OPTIONS: `--import=${new URL(file, import.meta.url)}` });

/** The complete lines that a daemon has logged. */
export const logOf = (daemon: { stderr: string }) =>
  daemon.stderr
    .split('\n')
    .slice(0, -1)
    .map((line) => JSON.parse(line));
