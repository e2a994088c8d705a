import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { runCli, type CliOptions, type CliResult } from '../support/cli.js';
import { freshStore, sqlite, type Engine } from '../support/engines.js';
import { tempDir } from '../support/temp-dir.js';

/** Makes the program take its pipes for a terminal. */
export const AS_TERMINAL = {
  NODE_OPTIONS: '--import=data:text/javascript,process.stdout.isTTY=process.stderr.isTTY=true',
};

/** A store in which `subscribers` get the topic "t", and the program aimed at it. */
export async function storeWithCli(subscribers = ['a'], engine: Engine = sqlite) {
  const { store, db } = await freshStore(engine);
  for (const name of subscribers) await store.subscribe(name, { topic: 't' });
  const cli = (args: string[], options?: CliOptions) => runCli(args, { store: db.address, ...options });
  return { store, db, cli };
}

export function fileWith(content: string | Uint8Array, name = 'input.txt') {
  const path = join(tempDir(), name);
  writeFileSync(path, content);
  return path;
}

export async function bodiesFor(store, name) {
  return Promise.all((await store.receive(name, { max: 100 })).map((delivery) => delivery.text()));
}

export function succeeded(result: CliResult) {
  expect(result.code, result.stderr).toBe(0);
  return result;
}

export const jsonOf = (result: CliResult) => JSON.parse(succeeded(result).stdout);
export const linesOf = (result: CliResult) => succeeded(result).stdout.split('\n').slice(0, -1);

/** One line on stderr and nothing else. `words` matches the cause, and then the next step. */
export function expectRefusal(result: CliResult, code: number, words: RegExp) {
  expect.soft(result.stderr).toMatch(words);
  expect.soft(result.stderr).toMatch(/^spoolgc: .*\n$/);
  expect.soft(result, result.stderr).toMatchObject({ code, stdout: '' });
}
