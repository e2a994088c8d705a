// The build replaces this module with the values that it exports.
import { readFileSync } from 'node:fs';
import { packageFile } from './package-file.js';

export const VERSION = (JSON.parse(readFileSync(packageFile('package.json'), 'utf8')) as { version: string })
  .version;
