import type BetterSqlite from 'better-sqlite3';
import { messageOf, SpoolgcError } from '../../core/errors.js';

// A compiled binding cannot go into a bundle. So the name is kept from bundlers, which then need no setting for it,
// and Node looks for the package at run time.

async function installedMajor(name: string): Promise<number | undefined> {
  try {
    const file = `${name}/package.json`;
    const manifest = (await import(/* webpackIgnore: true */ file, { with: { type: 'json' } })) as {
      default: { version: string };
    };
    return parseInt(manifest.default.version, 10);
  } catch {
    // Loading it says what is wrong.
    return undefined;
  }
}

async function load(name: string): Promise<typeof BetterSqlite> {
  // npm picks the version that fits, but not every package manager does, and a lockfile may come from a newer Node.
  if (parseInt(process.versions.node, 10) < 22 && (await installedMajor(name)) === 13) {
    throw new SpoolgcError(
      'UNSUPPORTED_SERVER',
      `better-sqlite3 13 needs Node 22, and would crash Node ${process.versions.node}.`,
      'Install better-sqlite3@12, or upgrade Node.',
    );
  }
  let cure =
    'Run `npm install better-sqlite3`. A bundle needs it in a node_modules folder beside or above it.';
  try {
    const driver = ((await import(/* webpackIgnore: true */ name)) as { default: typeof BetterSqlite })
      .default;
    cure =
      'Run `npm rebuild better-sqlite3` with the Node that runs the program, and allow its install script.';
    // The binding is loaded with the first database.
    new driver(':memory:').close();
    return driver;
  } catch (cause) {
    const [reason = ''] = messageOf(cause).split('\n');
    throw new SpoolgcError(
      'UNSUPPORTED_SERVER',
      `A store in a file needs better-sqlite3, which cannot be loaded: ${reason.replace(/\.?( Tried:)?$/, '')}.`,
      cure,
      { cause },
    );
  }
}

let loaded: typeof BetterSqlite | undefined;

/** Loaded on demand, so that a program on another engine does without the native module. */
export async function loadSqliteDriver(): Promise<typeof BetterSqlite> {
  return (loaded ??= await load('better-sqlite3'));
}
