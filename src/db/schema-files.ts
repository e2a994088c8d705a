// The build replaces this module with the values that it exports.
import { readdirSync, readFileSync } from 'node:fs';
import { packageFile } from '../core/package-file.js';

function migrationsIn(folder: string): { version: number; text: string }[] {
  return readdirSync(folder)
    .filter((file) => file.endsWith('.sql'))
    .sort()
    .map((file) => ({ version: parseInt(file, 10), text: readFileSync(`${folder}/${file}`, 'utf8') }));
}

/** The files of `schema/`, by engine. */
export const MIGRATIONS = Object.fromEntries(
  readdirSync(packageFile('schema'), { withFileTypes: true })
    .filter((entry) => entry.isDirectory())
    .map(({ name }) => [name, migrationsIn(packageFile(`schema/${name}`))]),
);
