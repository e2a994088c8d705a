import { execFile } from 'node:child_process';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { CLI } from '../support/cli.js';
import { tempDir } from '../support/temp-dir.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** The first block of code after a heading. */
function exampleUnder(heading: string): string {
  const readme = readFileSync(join(ROOT, 'README.md'), 'utf8');
  return /```\w+\n([^]*?)```/.exec(readme.slice(readme.indexOf(`## ${heading}\n`)))[1];
}

test("the README's library example prints what it says", async () => {
  const cwd = tempDir();
  mkdirSync(join(cwd, 'node_modules'));
  symlinkSync(ROOT, join(cwd, 'node_modules', 'spoolgc'));
  const example = exampleUnder('The library');
  writeFileSync(join(cwd, 'example.mjs'), example);
  const { stdout } = await promisify(execFile)(process.execPath, ['example.mjs'], {
    cwd,
    env: { NO_COLOR: '1' },
  });
  expect(stdout).toBe(
    `billing got order 1042\nshipping got order 1042\n${/purge\(\)\); \/\/ (.*)/.exec(example)[1]}\n`,
  );
});

test("the README's commands take a message from publish to purge", async () => {
  const script = `set -e -o pipefail; spoolgc() { "$NODE" "$CLI" "$@"; }\n${exampleUnder('The command line')}`;
  const env = { PATH: process.env.PATH, NODE: process.execPath, CLI };
  const { stdout } = await promisify(execFile)('bash', ['-c', script], { cwd: tempDir(), env });
  expect(stdout).toMatch(/order 1042\n[^]*Deleted 1 message/);
});
