import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { postgres } from '../../support/engines.js';
import { billingStore, startWorker } from '../../support/workers.js';

async function listeners(db) {
  const rows = await db.query(
    "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle' AND query LIKE '%LISTEN spoolgc%'",
  );
  return rows.map(({ pid }) => pid);
}

test('a publish wakes a worker in another process, also after its listener was killed', async () => {
  const { store, db } = await billingStore(postgres, ['first']);
  // So rare that no poll can find a message before the test gives up.
  const worker = startWorker(db.address, 'bill', { pollInterval: '1h' });
  await expect.poll(() => worker.bodies('finished')).toEqual(['first']);
  const sent = ['first'];
  let killed;

  for (const body of ['second', 'third']) {
    await expect.poll(async () => (await listeners(db)).filter((pid) => pid !== killed)).toHaveLength(1);
    for (const junk of ['', '{', 'null', '[1, {"toString": 1}]'])
      await db.query('SELECT pg_notify(?, ?)', [`spoolgc_${store.context.id}`, junk]);
    await store.publish('orders', { body });
    sent.push(body);
    await expect.poll(() => worker.bodies('finished')).toEqual(sent);
    [killed] = await listeners(db);
    await db.query('SELECT pg_terminate_backend(?)', [killed]);
  }

  expect(await worker.end('SIGTERM')).toMatchObject({ code: 0, stderr: '' });
});

test("what one process sends, another hears, with the longest names and without the sender's own", async () => {
  const { store, db } = await billingStore(postgres);
  const [sender, hearer] = [0, 1].map(() => store.context.db.openChannel(store.context.id));
  const [own, heard] = [[], []];
  sender.listen((names) => own.push(...names));
  hearer.listen((names) => heard.push(...names));
  await expect.poll(() => listeners(db)).toHaveLength(2);
  const names = Array.from({ length: 40 }, (_, index) => `${index}`.padEnd(255, '"'));

  sender.send(names);
  await expect.poll(() => heard).toEqual(names);
  hearer.send(['reply']);
  await expect.poll(() => own).toEqual(['reply']);

  await store.close();
  await expect.poll(() => listeners(db)).toEqual([]);
});

test('the listener ends with the last worker', async () => {
  const { store, db } = await billingStore(postgres);
  const worker = store.work('billing', () => {});
  await expect.poll(() => listeners(db)).toHaveLength(1);
  await worker.stop();
  await expect.poll(() => listeners(db)).toEqual([]);
});

test('the listener alone keeps no process alive', async () => {
  const { db } = await billingStore(postgres);
  const script = `
    const { openStore } = await import(${JSON.stringify(new URL('../../../dist/src/index.js', import.meta.url))});
    const { context } = await openStore(process.argv[1]);
    await new Promise((heard) => {
      context.db.openChannel(context.id).listen(() => heard(clearInterval(sending)));
      const sending = setInterval(() => context.wakeups.wake(['billing']), 20);
    });
    await context.db.pool.end();
    console.log('heard');`;
  const args = ['--input-type=module', '--eval', script, db.address];
  expect((await promisify(execFile)(process.execPath, args, { timeout: 30_000 })).stdout).toBe('heard\n');
});
