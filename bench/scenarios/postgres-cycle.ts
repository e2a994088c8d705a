import { waitFor } from '../../test/support/wait.js';
import { peersOnPostgres, type OpenQueue, type Workload } from '../peers/postgres/queues.js';
import { using } from '../support/beds.js';
import { KB, namesOf, textOf } from '../support/fill.js';
import { compare, heading, number, ratio, timed, type Contender } from '../support/measure.js';
import { bytesIn, connectPostgres } from '../support/postgres-bed.js';
import type { Scenario } from '../support/scenario.js';

interface Cycle extends Workload {
  count: number;
  size: number;
  /** With these, each message is published in a transaction of the application's. */
  connections?: number;
}

/** Everything is published; then all subscribers consume at once; then the garbage is collected. */
function cycle(work: Cycle, open: OpenQueue, onFull: (bytes: number) => void): Contender {
  const { count, size, subscribers, isBatched, connections = 0 } = work;
  const texts = Array.from({ length: isBatched ? 100 : 1 }, () => textOf(size));
  return async () => {
    const queue = await open(work);
    const clients = await Promise.all(
      Array.from({ length: connections }, () => connectPostgres(queue.bed.address)),
    );
    await queue.bed.settle();
    let sent = 0;
    async function publish(client?) {
      while (sent < count) {
        const batch = texts.slice(0, count - sent);
        sent += batch.length;
        await client?.query('BEGIN');
        await queue.publish(batch, client);
        await client?.query('COMMIT');
      }
    }
    const contender = {
      overhead: 0,
      async run() {
        await (connections > 0 ? Promise.all(clients.map(publish)) : publish());
        contender.overhead = await timed(async () => {
          onFull(await bytesIn(queue.bed));
          // As autovacuum would have done on a queue that has been running. The peers' plans depend on it.
          await using(queue.bed.connect(), (client) => client.query(`ANALYZE ${queue.table}`));
        });
        let left = count * size * subscribers.length;
        const stop = await queue.consume((text) => (left -= text.length));
        await waitFor(() => left === 0, { timeout: 600_000, interval: 2 });
        await stop();
        await queue.collect();
      },
      async after() {
        const rows = await using(queue.bed.connect(), (client) =>
          client.query(`SELECT 1 FROM ${queue.table} LIMIT 1`),
        );
        if (rows.length > 0) throw new Error('Messages are left.');
        await Promise.all(clients.map((client) => client.end()));
        await queue.close();
      },
    };
    return contender;
  };
}

function scenario(
  how: string,
  full: Cycle,
  atLeast: { boss: number; graphile: number; disk?: number },
): Scenario {
  return async ({ runs, scaled, outsiders }) => {
    const work = { ...full, count: scaled(full.count) };
    heading(
      `PostgreSQL: the whole cycle of ${number(work.count)} messages of ${work.size / KB} KB, fan-out ${work.subscribers.length}, ${how}`,
    );
    const { all, ...peers } = peersOnPostgres(outsiders);
    const disk: Record<string, number> = {};
    const contenders = Object.entries(all).map(([name, open]) => [
      name,
      cycle(work, open, (bytes) => (disk[name] = bytes)),
    ]);
    const ms = await compare(runs, Object.fromEntries(contenders));
    for (const [peer, name] of Object.entries(peers)) {
      ratio(`times as fast as ${name}`, ms[name] / ms.spoolgc, { atLeast: atLeast[peer] });
      const sizes = `${number(disk.spoolgc / 1e6)} MB, ${number(disk[name] / 1e6)} MB`;
      if (atLeast.disk)
        ratio(`times less disk (${sizes})`, disk[name] / disk.spoolgc, { atLeast: atLeast.disk });
    }
  };
}

const SMALL = { size: KB, subscribers: namesOf('reader', 4) };
const NO_SLOWER = { boss: 1, graphile: 1 };

export const postgresCycles = {
  'batched-postgres': scenario(
    'published by 100 and consumed by 500',
    { ...SMALL, count: 20_000, isBatched: true },
    { boss: 2.5, graphile: 1.5 },
  ),
  'outbox-postgres': scenario(
    "one at a time in 8 connections' transactions",
    { ...SMALL, count: 4_000, isBatched: false, connections: 8 },
    NO_SLOWER,
  ),
  'single-postgres': scenario(
    'one at a time from one publisher',
    { ...SMALL, count: 2_000, isBatched: false },
    NO_SLOWER,
  ),
  'wide-postgres': scenario(
    'published by 100 and consumed by 500',
    { count: 2_000, size: 32 * KB, subscribers: namesOf('reader', 8), isBatched: true },
    { boss: 3, graphile: 3, disk: 5 },
  ),
};
