import { cpSync, mkdirSync, symlinkSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { tempDir } from './temp-dir.js';

const require = createRequire(import.meta.url);

/** The folder of another better-sqlite3, with a SQLite of its own, as npm nests one when two versions are wanted. */
export function secondCopyOfSqlite(): string {
  const [ours, copy] = [dirname(require.resolve('better-sqlite3/package.json')), tempDir()];
  for (const part of ['package.json', 'lib', 'build/Release/better_sqlite3.node']) {
    mkdirSync(dirname(join(copy, part)), { recursive: true });
    cpSync(join(ours, part), join(copy, part), { recursive: true });
  }
  symlinkSync(dirname(ours), join(copy, 'node_modules'));
  return copy;
}
