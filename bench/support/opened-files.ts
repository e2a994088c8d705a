import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';

const OPENERS: [object, string[]][] = [
  [fs, ['open', 'openSync', 'readFile', 'readFileSync', 'createReadStream']],
  [fs.promises, ['open', 'readFile']],
];

/** The paths that this process opens while `action` runs. */
export async function openedBy(action: () => Promise<unknown>): Promise<string[]> {
  const paths = new Set<string>();
  const undo = OPENERS.flatMap(([owner, names]) =>
    names.map((name) => {
      const original = owner[name];
      owner[name] = (path, ...rest) => (paths.add(String(path)), original(path, ...rest));
      return () => (owner[name] = original);
    }),
  );
  syncBuiltinESMExports();
  try {
    await action();
  } finally {
    for (const step of undo) step();
    syncBuiltinESMExports();
  }
  return [...paths];
}
