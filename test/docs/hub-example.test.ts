import { execFile } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { mysql, postgres } from '../support/engines.js';
import { tempDir } from '../support/temp-dir.js';

const path = (name) => fileURLToPath(new URL(`../../examples/hub/${name}`, import.meta.url));

async function expectOutputOfReadme(args, temp = tempDir()) {
  const options = { env: { ...process.env, TMPDIR: temp }, timeout: 50_000 };
  const output = await promisify(execFile)(process.execPath, [path('main.mjs'), ...args], options);
  const stdout = /```text\n(.*?)```/s.exec(readFileSync(path('README.md'), 'utf8'))[1];
  expect(output).toEqual({ stdout, stderr: '' });
}

test('the hub example runs on a temporary SQLite file, and removes it', async () => {
  const temp = tempDir();
  await expectOutputOfReadme([], temp);
  expect(readdirSync(temp)).toEqual([]);
});

test.each([mysql, postgres])('the hub example runs on $name, and leaves no bytes in it', async (engine) => {
  const db = await engine.create();
  await expectOutputOfReadme([db.address, tempDir()]);
  expect(await db.count('parts')).toBe(0);
});
