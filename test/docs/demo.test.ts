import { execFile } from 'node:child_process';
import { mkdirSync, readdirSync, symlinkSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { tempDir } from '../support/temp-dir.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

function demo(folder, { cwd = ROOT, temp = tempDir() } = {}) {
  const args = ['--prefix', ROOT, '--silent', 'run', 'demo', '--', folder];
  const env = { ...process.env, TMPDIR: temp, NODE_DISABLE_COMPILE_CACHE: '1' };
  return promisify(execFile)('npm', args, { cwd, env });
}

test('the demo takes a folder through every stage, says what it left out, and cleans up', async () => {
  const [cwd, temp] = [tempDir(), tempDir()];
  const path = (name) => join(cwd, 'my files', name);
  mkdirSync(path('deeper'), { recursive: true });
  writeFileSync(path('deeper/données.bin'), Buffer.from([0, 255, 1]));
  for (const name of ['empty', 'huge']) writeFileSync(path(name), '');
  truncateSync(path('huge'), 60_000_000);
  symlinkSync('.', path('loop'));
  symlinkSync('nowhere', path('broken'));

  const { stdout } = await demo('my files', { cwd, temp });
  const [start, , , kept, , collected] = stdout.split('\n\n');
  expect(start).toContain('Took 2 files (3 B)');
  expect(start).toContain('links and special files: 2');
  expect(start).toContain('50 MB: 1');
  expect(kept).toMatch(/nothing to delete.*stored +2 messages.*held by +backup\n.*totals 2/s);
  expect(collected).toMatch(
    /folded 2 .*moved 2 .*deleted 2 messages.*stored +0 .*logs 0 > totals 0 > zero-sum 0/s,
  );
  expect(readdirSync(temp)).toEqual([]);
});

test('the demo refuses a folder that is not there, in one line', async () => {
  await expect(demo(join(tempDir(), 'missing'))).rejects.toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^demo: .*missing" cannot be read.* Check the path\.\n$/),
  });
});
