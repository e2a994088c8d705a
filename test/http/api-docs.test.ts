import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { freshStore, sqlite } from '../support/engines.js';
import { startListeningDaemon } from '../support/http.js';
import { tempDir } from '../support/temp-dir.js';

test('the examples of docs/http.md run as they are written', async () => {
  const [start, ...examples] = Array.from(
    readFileSync('docs/http.md', 'utf8').matchAll(/```sh\n([^]*?)```/g),
    ([, code]) => code,
  );
  const cwd = tempDir();
  const run = (script) =>
    promisify(execFile)('bash', ['-e', '-o', 'pipefail', '-c', script], {
      cwd,
      env: { PATH: process.env.PATH },
    });
  const [makeToken, daemonOptions] = start.trim().split('\nspoolgc daemon --listen 9464 ');
  await run(makeToken);
  const { store, db } = await freshStore(sqlite);
  const { url } = await startListeningDaemon(db.address, daemonOptions.split(' '), { cwd });

  const { stdout } = await run(examples.join('').replace('http://127.0.0.1:9464/', url));
  expect(stdout).toMatch(/\{"order": 1042\}\n\{"acknowledged":1\}/);
  expect(stdout).toMatch(/"dryRun":true,"holder":"billing","dropped":false,"messages":4/);
  expect(readFileSync(join(cwd, 'copy.pdf'), 'utf8')).toBe('a scan\n');
  await expect.poll(async () => (await store.list()).messages).toEqual([]);
});
