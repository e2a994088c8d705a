import { execFileSync, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createReadStream, mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { fileWith } from '../cli/support.js';
import { freshStore, sqlite } from '../support/engines.js';
import { freePort } from '../support/free-port.js';
import { tempDir } from '../support/temp-dir.js';
import { waitFor } from '../support/wait.js';

const TOKEN = 'a-token-for-the-python-example';

function python(port: number, script: string, ...args: string[]) {
  const env = { ...process.env, SPOOLGC_URL: `http://127.0.0.1:${port}`, SPOOLGC_API_TOKEN: TOKEN };
  const child = spawn('python3', ['-B', `examples/python/${script}`, ...args], { env });
  const run = { child, stdout: '', stderr: '', exited: once(child, 'close').then(([code]) => code) };
  for (const name of ['stdout', 'stderr']) child[name].on('data', (chunk) => (run[name] += chunk));
  onTestFinished(async () => {
    child.kill('SIGKILL');
    await run.exited;
  });
  return run;
}

test('the Python example loses nothing to a daemon that is away, a failure or a kill in mid-message', async () => {
  const { store, db } = await freshStore(sqlite);
  await store.subscribe('é/saver', { topic: 'é/files', retry: { delay: '10ms' } });
  const [port, folder] = [await freePort(), tempDir()];
  const contents = [Buffer.from('fails once'), Buffer.alloc(0), randomBytes(2_000_000)];

  const publisher = python(port, 'publish.py', 'é/files', ...contents.map((one) => fileWith(one, 'é.txt')));
  await waitFor(() => publisher.stderr.includes('Trying again'));
  await store.startCollector().listen(`127.0.0.1:${port}`, { apiTokens: [{ token: TOKEN }] });
  expect(await publisher.exited, publisher.stderr).toBe(0);
  const ids = publisher.stdout.trim().split('\n');
  const [failing, empty, large] = ids;
  expect(await store.get(large)).toMatchObject({
    contentType: 'text/plain',
    properties: { filename: 'é.txt' },
  });

  // A folder in the place of its file fails a first attempt, and a pipe that is not emptied holds one up.
  mkdirSync(join(folder, `${failing}.1.partial`));
  const pipe = join(folder, `${large}.1.partial`);
  execFileSync('mkfifo', [pipe]);
  const first = python(port, 'consume.py', 'é/saver', folder, '--lease', '2');
  const written = createReadStream(pipe);
  await once(written, 'readable');

  const second = python(port, 'consume.py', 'é/saver', folder, '--lease', '2');
  await waitFor(() => (first.stdout + second.stdout).includes(`${failing} on attempt 2`));
  expect(await store.receive('é/saver', { wait: '3s' })).toEqual([]);
  expect(second.stdout).not.toContain(large);
  first.child.kill('SIGKILL');
  written.destroy();
  await waitFor(() => second.stdout.includes(`${large} on attempt 2`));
  second.child.kill('SIGTERM');

  const refused = python(port, 'publish.py', 'nobody', fileWith(contents[2]));
  expect(await refused.exited).toBe(1);
  expect(refused.stderr).toMatch(/^[^\n]*"nobody"[^\n]*\n$/);
  expect(await second.exited, second.stderr).toBe(0);
  expect(first.stdout).toContain(`${empty} on attempt 1`);
  expect(first.stderr).toContain('IsADirectoryError');
  expect(ids.map((id, n) => readFileSync(join(folder, id)).equals(contents[n]))).toEqual([true, true, true]);
  await store.purge();
  expect(await db.count('spool')).toBe(0);
});
