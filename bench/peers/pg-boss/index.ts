import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort } from '../../../test/support/free-port.js';
import { waitFor } from '../../../test/support/wait.js';
import type { Queue } from '../queues.js';

const DEBIAN_POSTGRES = '/usr/lib/postgresql';
const NOBODY = 65534;

/** A private PostgreSQL with as much memory as MariaDB has. Its commits are durable by default. */
export async function startPostgres() {
  const bin = join(DEBIAN_POSTGRES, readdirSync(DEBIAN_POSTGRES).sort().at(-1), 'bin');
  const dir = mkdtempSync(join(tmpdir(), 'spoolgc-postgres-'));
  // It refuses to run as root.
  const user = process.getuid() === 0 ? { uid: NOBODY, gid: NOBODY } : {};
  if (user.uid) chownSync(dir, NOBODY, NOBODY);
  const options = { ...user, cwd: dir, stdio: 'ignore' } as const;
  execFileSync(join(bin, 'initdb'), ['-D', dir, '-U', 'bench', '-A', 'trust', '-E', 'UTF8'], options);

  const port = await freePort();
  const settings = ['listen_addresses=127.0.0.1', 'shared_buffers=6GB', 'max_wal_size=4GB'].flatMap((one) => [
    '-c',
    one,
  ]);
  const server = spawn(
    join(bin, 'postgres'),
    ['-D', dir, '-k', dir, '-p', String(port), ...settings],
    options,
  );
  const isReady = () => once(spawn(join(bin, 'pg_isready'), ['-h', dir, '-p', String(port)]), 'exit');
  await waitFor(async () => (await isReady())[0] === 0);
  return {
    address: `postgres://bench@127.0.0.1:${port}/postgres`,
    async close() {
      server.kill('SIGQUIT');
      await once(server, 'exit');
      rmSync(dir, { recursive: true, force: true });
    },
  };
}

let schemas = 0;

/** A queue for each subscriber. Jobs are deleted rather than completed and archived, which is its quickest way. */
export async function pgBossQueue(address: string, subscribers: string[]): Promise<Queue> {
  const { default: PgBoss } = await import('pg-boss');
  const schema = `bench_${++schemas}`;
  const boss = new PgBoss({ connectionString: address, schema, supervise: false, schedule: false });
  await boss.start();
  for (const name of subscribers) await boss.createQueue(name);
  const query = (text: string) => boss.getDb().executeSql(text, []);
  let isAnalyzed = false;
  return {
    publish(bodies) {
      // Its bodies are JSON, so they are text of the same length.
      const texts = bodies.map((body) => body.toString('base64').slice(0, body.length));
      return boss.insert(subscribers.flatMap((name) => texts.map((text) => ({ name, data: { text } }))));
    },
    async consume(subscriber, max) {
      // As autovacuum would have done on a queue that has been running.
      if (!isAnalyzed && (isAnalyzed = true)) await query(`ANALYZE ${schema}.job`);
      const jobs = await boss.fetch(subscriber, { batchSize: max, priority: false });
      if (jobs.length > 0)
        await boss.deleteJob(
          subscriber,
          jobs.map(({ id }) => id),
        );
      return jobs.reduce((sum, { data }) => sum + data.text.length, 0);
    },
    collect: async () => {},
    remaining: async () => Number((await query(`SELECT COUNT(*) AS n FROM ${schema}.job`)).rows[0].n),
    close: () => query(`DROP SCHEMA ${schema} CASCADE`).then(() => boss.stop({ graceful: false })),
  };
}
