import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';

// Only that it works: each scenario checks its own results, and figures at this scale mean nothing.
test(
  'every scenario of the benchmark runs on one engine, at a tiny scale',
  { timeout: 300_000 },
  async () => {
    const args = ['--import', 'tsx', 'bench/main.ts', '--rehearse'];
    const { stdout } = await promisify(execFile)(process.execPath, args);
    expect(stdout).toMatch(/on the caller's connection +[1-9]/);
    expect(stdout).toMatch(/whole cycle, times a plain table +\d/);
    expect(stdout).toMatch(/99th percentile +\d/);
    expect(stdout).toMatch(/times the floor +\d/);
    expect(stdout).toMatch(/MariaDB: a part of 3 MB.*\n +peak memory, MB +\d/);
    expect(stdout).toMatch(/stored bytes that each forward added +1,024 /);
    expect(stdout).toMatch(/most segments opened +1 /);
    expect(stdout).toMatch(/rate over HTTP, times the library's +\d/);
    expect(stdout).toMatch(/the daemon's peak memory, MB +\d/);
    expect(stdout).toMatch(/with 5 waiting +\d/);
    expect(stdout).toMatch(/a daemon for each, MB +\d/);
    expect(stdout).toMatch(/\(growth took /);
    expect(stdout).not.toMatch(/NaN|undefined/);
  },
);
