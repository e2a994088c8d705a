import { fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import * as crowds from '../../test/support/crowds.js';
import { createBed, using, withStore, type Bed, type Client, type Engine } from '../support/beds.js';
import { heading, line, median, number } from '../support/measure.js';
import type { Scenario, Settings } from '../support/scenario.js';

const GROWTH_ALONE = fileURLToPath(new URL('../support/growth-alone.mjs', import.meta.url));
const HEAP_MEGABYTES = 256;
/** A quick operation is repeated for this many milliseconds, and a slow one no longer than the other figure. */
const [SHORTEST_TRIAL, LONGEST_TRIAL] = [100, 2_000];
/** Enough that a plain report scans neither store. */
const BACKLOG = 400;

const OPERATIONS = [
  ...['tidy', 'expire', 'retention', 'size-mark', 'conversations', 'rollup', 'purge', 'history', 'sample'],
  ...['check', 'report', 'report --exact', '/metrics', 'list', 'topics', 'suspended'],
];
/** They read every message, or give a line to every holder. */
const SURVEYS = ['sample', 'check', 'report', 'report --exact', '/metrics'];

type Query = Client['query'];

interface Crowd {
  /** The larger of the two sizes. */
  most: number;
  fill(query: Query, count: number, settings: Settings): Promise<void>;
  /** The operations that have ten times the work in the larger store. The others have none in either. */
  growing: string[];
  /** Jobs that are then run once, each after a change that gives it work, with the figure that they must return. */
  chores?: {
    job: string;
    label: string;
    figure?: string;
    prepare?(query: Query, count: number): Promise<unknown>;
  }[];
}

const COLLECTING = [
  { job: 'rollup', label: 'of those' },
  { job: 'rollup', label: 'once more' },
  { job: 'purge', label: 'of those' },
];

const CROWDS: Record<string, Crowd> = {
  'topics with retention': {
    most: 10_000,
    // Enough that a plain report scans neither store.
    fill: (query, count) => crowds.manyTopics(query, count, 11),
    growing: [...SURVEYS, 'retention', 'topics'],
    chores: [
      {
        job: 'retention',
        label: 'a message due in each',
        figure: 'released',
        prepare: (query) => crowds.setEveryRetention(query, { bytes: 10 * crowds.BODY_BYTES }),
      },
      {
        job: 'size-mark',
        label: 'a message due in each',
        figure: 'released',
        prepare: (query, count) =>
          query(`UPDATE spoolgc_store SET settings = '{"sizeMark":${9 * count * crowds.BODY_BYTES}}'`),
      },
    ],
  },
  subscriptions: {
    most: 1_000,
    fill: (query, count, { scaled }) => crowds.manySubscriptions(query, count, scaled(BACKLOG)),
    growing: [...SURVEYS, 'list', 'topics', 'suspended'],
  },
  'hold names': {
    most: 100_000,
    fill: (query, count) => crowds.manyHolds(query, count),
    growing: SURVEYS,
    chores: [
      { job: 'expire', label: 'every hold ended', figure: 'expired', prepare: crowds.expireEveryReference },
      ...COLLECTING,
    ],
  },
  'removed subscriptions and released holds': {
    most: 10_000,
    fill: (query, count) => crowds.manyPastHolders(query, count),
    growing: [],
  },
};

interface Measured {
  ms: number;
  /** The longest that the event loop had to wait. */
  stall: number;
  megabytes: number;
  figures?: Record<string, number>;
}

async function startMeasuring(beds: Bed[]) {
  const addresses = beds.map(({ address }) => address);
  const child = fork(GROWTH_ALONE, addresses, { execArgv: [`--max-old-space-size=${HEAP_MEGABYTES}`] });
  const exited = once(child, 'exit');
  const answer = async () => {
    const [message] = await Promise.race([once(child, 'message'), exited.then(() => [])]);
    if (!message) throw new Error('The measuring process has died.');
    return message as Measured;
  };
  await answer();
  return {
    measure: (name: string, store: number) => (child.send({ name, store }), answer()),
    close: () => (child.connected && child.disconnect(), exited),
  };
}

function show(label: string, [small, large]: Measured[][], grows: boolean): void {
  const [before, after] = [small, large].map((all) => median(all.map(({ ms }) => ms)));
  const [ratio, limit] = [after / before, grows ? 12 : 2];
  const columns = [
    ...[before, after].map((ms) => `${ms.toFixed(1)} ms`.padStart(11)),
    `${ratio.toFixed(1)} times`.padStart(12),
    `${grows ? '10 times the work' : 'no work'}, at most ${limit}: ${ratio <= limit ? 'met' : 'MISSED'}`.padEnd(
      37,
    ),
    `longest stall ${number(Math.max(...large.map(({ stall }) => stall)))} ms`,
  ];
  line(label, columns.join('  '));
}

async function grow(engine: Engine, name: string, crowd: Crowd, settings: Settings): Promise<void> {
  const least = settings.scaled(crowd.most / 10);
  const counts = [least, 10 * least];
  heading(`${engine}: ${counts.map(number).join(' and ')} ${name}, under a heap of ${HEAP_MEGABYTES} MB`);
  const beds = [await createBed(engine), await createBed(engine)];
  const change = (store: number, act: (query: Query, count: number) => Promise<unknown>) =>
    using(beds[store].connect(), ({ query }) => act(query, counts[store]));
  for (const [store, bed] of beds.entries()) {
    await withStore(bed, async () => {});
    await change(store, (query, count) => crowd.fill(query, count, settings));
  }

  await using(startMeasuring(beds), async ({ measure }) => {
    let megabytes = 0;
    for (const operation of OPERATIONS) {
      const all: Measured[][] = [[], []];
      const start = performance.now();
      const trial = () => (all[0].length <= settings.runs ? LONGEST_TRIAL : settings.scaled(SHORTEST_TRIAL));
      while (performance.now() - start < trial())
        for (const store of [0, 1]) all[store].push(await measure(operation, store));
      // The first round also compiles the code and the statements.
      if (all[0].length > 1) for (const times of all) times.shift();
      show(operation, all, crowd.growing.includes(operation));
      megabytes = all[1].at(-1).megabytes;
    }
    for (const { job, label, figure, prepare } of crowd.chores ?? []) {
      const all: Measured[][] = [];
      for (const store of [0, 1]) {
        if (prepare) await change(store, prepare);
        const measured = await measure(job, store);
        if (figure && measured.figures[figure] !== counts[store])
          throw new Error(
            `Expected ${counts[store]} ${figure}, but ${job} gave ${JSON.stringify(measured.figures)}.`,
          );
        all.push([measured]);
        megabytes = measured.megabytes;
      }
      show(`${job}, ${label}`, all, true);
    }
    line('peak memory of the process, MB', number(megabytes).padStart(8));
  });
  for (const bed of beds) await bed.drop();
}

export const growth: Scenario = async (settings) => {
  for (const engine of ['SQLite', 'MariaDB'] as const)
    for (const [name, crowd] of Object.entries(CROWDS)) await grow(engine, name, crowd, settings);
};
