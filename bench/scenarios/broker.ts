import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { createBed, using, withStore, type Client } from '../support/beds.js';
import {
  compare,
  heading,
  line,
  median,
  number,
  percentile,
  ratio,
  timed,
  type Contender,
} from '../support/measure.js';
import type { Scenario } from '../support/scenario.js';

const CLI = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url));

const TRIGGERS = {
  'no trigger': undefined,
  'a trigger that inserts into a plain table':
    "INSERT INTO plain (name, body) VALUES ('note', JSON_ARRAY(NEW.id))",
  'a trigger that calls spoolgc_call': "CALL spoolgc_call('note', JSON_ARRAY(NEW.id))",
};

async function triggerCost(client: Client, runs: number, count: number) {
  heading(`MariaDB: ${number(count)} single INSERTs, each committed`);
  await client.query('CREATE TABLE plain (id BIGINT AUTO_INCREMENT PRIMARY KEY, name TEXT, body TEXT)');
  const contenders: Record<string, Contender> = {};
  for (const [index, [name, action]] of Object.entries(TRIGGERS).entries()) {
    await client.query(`CREATE TABLE orders_${index} (id BIGINT AUTO_INCREMENT PRIMARY KEY, total INT)`);
    if (action)
      await client.query(
        `CREATE TRIGGER placed_${index} AFTER INSERT ON orders_${index} FOR EACH ROW ${action}`,
      );
    const run = async () => {
      for (let n = 0; n < count; n++) await client.query(`INSERT INTO orders_${index} (total) VALUES (${n})`);
    };
    contenders[name] = async () => ({ run });
  }
  const [, plain, ours] = Object.values(await compare(runs, contenders));
  ratio('times the plain trigger', ours / plain, { atMost: 1.5 });
  await client.query('TRUNCATE spoolgc_inbox');
}

export const broker: Scenario = async ({ runs, scaled }) => {
  const bed = await createBed('MariaDB');
  await using(bed.connect(), (client) =>
    withStore(bed, async (store) => {
      await store.broker.enable();
      await triggerCost(client, runs, scaled(3_000));
      await client.query(`CREATE TABLE calls (id BIGINT AUTO_INCREMENT PRIMARY KEY, n BIGINT, at DATETIME(6));
                          CREATE PROCEDURE note(n BIGINT) INSERT INTO calls (n, at) VALUES (n, NOW(6))`);
      for (const maxReaders of [1, 8])
        await store.broker.activate(`by_${maxReaders}`, { procedure: 'note', maxReaders });
      const daemon = spawn(process.execPath, [CLI, 'daemon', '--store', bed.address], { stdio: 'ignore' });
      const done = async () => Number((await client.query('SELECT COUNT(*) AS n FROM calls'))[0].n);
      async function call(name: string, count: number) {
        const goal = (await done()) + count;
        await client.query(
          `INSERT INTO spoolgc_inbox (topic, body) VALUES ${Array(count).fill(`('call:${name}', '[0]')`)}`,
        );
        while ((await done()) < goal) await sleep(20);
      }
      await call('by_1', 1);

      heading('MariaDB: a procedure that inserts one row, called by the daemon');
      const count = scaled(1_000);
      for (const maxReaders of [1, 8]) {
        const times = [];
        for (let round = 0; round < runs; round++)
          times.push(await timed(() => call(`by_${maxReaders}`, count)));
        line(`calls a second, maxReaders ${maxReaders}`, number((1000 * count) / median(times)).padStart(8));
      }

      await client.query('TRUNCATE calls');
      const sent = Math.max(3, scaled(100));
      for (let n = 0; n < sent; n++) {
        // The time is taken before the commit, so the delay includes that.
        await client.query("CALL spoolgc_call('by_1', JSON_ARRAY(ROUND(UNIX_TIMESTAMP(NOW(6)) * 1000000)))");
        await sleep(50 + Math.random() * 50);
      }
      while ((await done()) < sent) await sleep(20);
      const delays = (
        await client.query('SELECT (UNIX_TIMESTAMP(at) * 1000000 - n) / 1000 AS ms FROM calls')
      ).map(({ ms }) => Number(ms));
      ratio('from commit to call, median, ms', median(delays), { atMost: 100 });
      ratio('from commit to call, p99, ms', percentile(delays, 0.99));
      daemon.kill();
      await once(daemon, 'exit');
    }),
  );
  await bed.drop();
};
