// Leaves a daemon on a busy store, and shows whether its memory, its connections or the bookkeeping grow.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { freePort } from '../test/support/free-port.js';
import { createBed, stopMariaDb, using, withStore, type Bed, type Engine } from './support/beds.js';
import { bodyOf, KB } from './support/fill.js';

const CLI = fileURLToPath(new URL('../dist/src/cli/main.js', import.meta.url));
const MINUTES = Number(process.argv[2] ?? 30);
const STRETCHES = 6;
const TABLES = [
  'refcount_log_1',
  'refcount_log_2',
  'refcount_totals',
  'zero_sum',
  'usage_log',
  'usage_totals',
  'deadlines',
  'order_lines',
  'order_wakes',
  'idempotency_keys',
];

async function measure(bed: Bed, pid: number) {
  const counts = TABLES.map((table) => `(SELECT COUNT(*) FROM spoolgc_${table})`).join(' + ');
  const sessions =
    bed.engine === 'MariaDB'
      ? "(SELECT COUNT(*) FROM information_schema.processlist WHERE user = 'daemon')"
      : '0';
  const [row] = await using(bed.connect(), (client) =>
    client.query(`SELECT ${counts} AS bookkeeping, (SELECT COUNT(*) FROM spoolgc_job_runs) AS runs,
                    (SELECT COUNT(*) FROM spoolgc_spool) AS messages, ${sessions} AS connections`),
  );
  const kilobytes = Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]);
  return {
    megabytes: Math.round(kilobytes / 1000),
    descriptors: readdirSync(`/proc/${pid}/fd`).length,
    ...row,
  };
}

/** 50 messages a second, of every kind that leaves bookkeeping, with a pass and a scrape each second. */
async function soak(engine: Engine) {
  const bed = await createBed(engine);
  const peaks = Array.from({ length: STRETCHES }, () => ({}));
  await withStore(bed, async (store) => {
    if (engine === 'MariaDB')
      await using(bed.connect(), (client) =>
        client.query("GRANT SELECT, INSERT, UPDATE, DELETE ON *.* TO daemon@localhost IDENTIFIED BY 'soak'"),
      );
    await store.topic('soak', { retention: { age: '20s' }, idempotencyWindow: '20s', ttl: '1h' });
    for (const name of ['a', 'b']) {
      await store.subscribe(name, { topic: 'soak' });
      store.work(name, () => {}, { concurrency: 32 });
    }
    const port = await freePort();
    const args = ['daemon', '--schedule', '* * * * * *', '--listen', String(port), '--log-level', 'warn'];
    const env = { ...process.env, SPOOLGC_STORE: bed.address.replace('//root@', '//daemon:soak@') };
    const daemon = spawn(process.execPath, [CLI, ...args], { env, stdio: 'inherit' });
    const body = bodyOf(KB);
    const start = performance.now();
    for (let second = 1; second <= MINUTES * 60; second++) {
      await sleep(Math.max(0, start + second * 1000 - performance.now()));
      const messages = Array.from({ length: 50 }, (_, n) => ({
        body,
        orderingKey: n < 5 ? `key ${n}` : undefined,
        idempotencyKey: `${second}/${n}`,
      }));
      await store.publishMany('soak', messages);
      await fetch(`http://127.0.0.1:${port}/metrics`).then(
        (response) => response.text(),
        () => {},
      );
      const peak = peaks[Math.ceil((second / (MINUTES * 60)) * STRETCHES) - 1];
      for (const [name, value] of Object.entries(await measure(bed, daemon.pid)))
        peak[name] = Math.max(peak[name] ?? 0, Number(value));
    }
    daemon.kill();
    await once(daemon, 'exit');
  });
  console.log(`${engine}: the most in each sixth of ${MINUTES} minutes`);
  console.table(peaks);
}

await Promise.all([soak('MariaDB'), soak('SQLite')]);
await stopMariaDb();
