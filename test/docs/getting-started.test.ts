// Follows docs/getting-started.md as a reader would, running its own code blocks in order in an empty folder.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { CLI, runCli } from '../support/cli.js';
import { freePort } from '../support/free-port.js';
import { tempDir } from '../support/temp-dir.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const PAGE = readFileSync(join(ROOT, 'docs/getting-started.md'), 'utf8');

/** Stands in for `npm install`, which needs the network. Returns a PATH whose `npx` runs this build. */
function install(cwd: string): string {
  const bin = join(cwd, 'node_modules', '.bin');
  mkdirSync(bin, { recursive: true });
  symlinkSync(ROOT, join(cwd, 'node_modules', 'spoolgc'));
  const npx = '#!/bin/sh\n[ "$1" = spoolgc ] || exit 127\nshift\nexec node "$CLI" "$@"\n';
  writeFileSync(join(bin, 'npx'), npx, { mode: 0o755 });
  return [bin, dirname(process.execPath), process.env.PATH].join(delimiter);
}

function startShell(script: string, cwd: string, PATH: string) {
  const child = spawn('bash', ['-e', '-o', 'pipefail', '-c', script], { cwd, env: { PATH, CLI } });
  const output = { stdout: '', stderr: '' };
  child.stdout.setEncoding('utf8').on('data', (text) => (output.stdout += text));
  child.stderr.setEncoding('utf8').on('data', (text) => (output.stderr += text));
  const exited = once(child, 'close');
  onTestFinished(async () => {
    child.kill('SIGKILL');
    await exited;
  });
  const succeeded = async () => {
    expect(await exited, `${script}\n${output.stderr}`).toEqual([0, null]);
    return output.stdout;
  };
  const pressCtrlC = () => {
    child.kill('SIGINT');
    return succeeded();
  };
  return { output, succeeded, pressCtrlC };
}

test('the getting-started walk leads from an empty folder to a daemon that collects', async () => {
  const cwd = tempDir();
  const page = PAGE.replaceAll('9464', String(await freePort()));
  const blocks = [...page.matchAll(/```\w+\n([^]*?)```/g)].map(([, code]) => code);

  expect(blocks.shift()).toMatch(/^npm init .*\nnpm install .*\n$/);
  const PATH = install(cwd);
  const run = () => startShell(blocks.shift(), cwd, PATH).succeeded();
  // With `exec`, the signal reaches the program and not its shell.
  const start = () => startShell(`exec ${blocks.shift()}`, cwd, PATH);
  const save = () => {
    const program = blocks.shift();
    writeFileSync(join(cwd, /^\/\/ (\S+)\n/.exec(program)[1]), program);
  };
  const messages = async () => JSON.parse((await runCli(['report', '--json'], { cwd })).stdout).messages;

  await run();
  save();
  expect(await run()).toMatch(/^published [\da-f-]{36}\n$/);

  expect(await run()).toBe('{"order":1042}');
  expect(await run()).toContain('shipping');
  expect(await messages()).toEqual({ stored: 1, held: 1, collectable: 0 });

  save();
  const worker = start();
  await expect.poll(() => worker.output.stdout).toBe(`${/The worker prints `(.*?)`/.exec(page)[1]}\n`);
  await worker.pressCtrlC();

  await run();
  expect(await messages()).toEqual({ stored: 1, held: 0, collectable: 1 });

  const daemon = start();
  await expect.poll(() => daemon.output.stderr).toContain('listening');
  const dashboard = await fetch(/<(http:.*?)>/.exec(page)[1]);
  expect(await dashboard.text()).toContain('<html');
  await expect.poll(messages).toEqual({ stored: 0, held: 0, collectable: 0 });
  await run();
  await daemon.pressCtrlC();

  expect(blocks, 'code blocks that were not run').toEqual([]);
}, 120_000);
