import { createRequire } from 'node:module';
import type BetterSqlite from 'better-sqlite3';
import { SpoolgcError } from '../../core/errors.js';

function installedMajor(): number | undefined {
  try {
    const { version } = createRequire(import.meta.url)('better-sqlite3/package.json') as { version: string };
    return parseInt(version, 10);
  } catch {
    // A bundler may have left it out.
    return undefined;
  }
}

/** Loaded on demand, so that a program on MySQL never loads the native module. */
export async function loadSqliteDriver(): Promise<typeof BetterSqlite> {
  // npm picks the version that fits, but not every package manager does, and a lockfile may come from a newer Node.
  if (parseInt(process.versions.node, 10) < 22 && installedMajor() === 13) {
    throw new SpoolgcError(
      'UNSUPPORTED_SERVER',
      `better-sqlite3 13 needs Node 22, and would crash Node ${process.versions.node}.`,
      'Install better-sqlite3@12, or upgrade Node.',
    );
  }
  return (await import('better-sqlite3')).default;
}
