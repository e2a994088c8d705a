// The build replaces this module with the values that it exports.
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { packageFile } from '../../core/package-file.js';
import { LIBRARIES, OWN } from './names.js';

function libraryText(module: string, file: string): string {
  const folder = dirname(createRequire(packageFile('package.json')).resolve(module));
  // A browser finds a bare name only through an import map, which is an inline script and so forbidden here.
  return readFileSync(join(folder, file), 'utf8').replace(/from\s*["']preact["']/, 'from"./preact.js"');
}

/** The dashboard's files, by the name under which each is served. */
export const TEXTS = Object.fromEntries([
  ...OWN.map((name) => [name, readFileSync(packageFile(`dashboard/${name}`), 'utf8')] as const),
  ...[...LIBRARIES].map(([name, library]) => [name, libraryText(...library)] as const),
]);
