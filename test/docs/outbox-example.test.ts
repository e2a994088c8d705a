import { execFile } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { connect } from '../../examples/outbox/database.mjs';
import { freshStore, mysql, postgres, sqlite } from '../support/engines.js';
import { tempDir } from '../support/temp-dir.js';

const path = (name) => fileURLToPath(new URL(`../../examples/outbox/${name}`, import.meta.url));

async function expectEndingOfReadme(args, temp = tempDir()) {
  const options = { env: { ...process.env, TMPDIR: temp }, timeout: 50_000 };
  const { stdout, stderr } = await promisify(execFile)(
    process.execPath,
    [path('main.mjs'), ...args],
    options,
  );
  const [events, ending] = stdout.split('\n\n');
  expect(ending).toBe(/```text\n(.*?)```/s.exec(readFileSync(path('README.md'), 'utf8'))[1]);
  expect(events).toContain('Order 13 was rolled back');
  expect(events.match(/^Attempt \d failed: the mail/gm)).toHaveLength(8);
  expect(stderr).toBe('');
}

test('the outbox example runs on a temporary SQLite file, and removes it', async () => {
  const temp = tempDir();
  await expectEndingOfReadme([], temp);
  expect(readdirSync(temp)).toEqual([]);
});

test("the outbox example's own SQLite connection syncs each commit", async () => {
  const { db } = await freshStore(sqlite);
  const own = await connect(db.address);
  await own.query('SELECT 1 FROM spoolgc_store');
  expect(await own.query('PRAGMA synchronous')).toEqual([{ synchronous: 2 }]);
  own.close();
});

test.each([mysql, postgres])('the outbox example runs on $name', async (engine) => {
  const db = await engine.create();
  await expectEndingOfReadme([db.address]);
  expect(await db.query('SELECT * FROM outbox_orders NATURAL JOIN outbox_invoices')).toHaveLength(19);
  expect(await db.count('spool')).toBe(0);
});
