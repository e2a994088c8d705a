import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { inject } from 'vitest';
import type { Program } from './bundle-setup.js';

/** The path of a program in the form that starts fastest, made from dist/ when this run began. */
export function bundled(program: Program): string {
  const path = join(inject('bundleFolder'), `${program}.mjs`);
  if (!existsSync(path)) throw new Error('The package is not built. Run npm run build.');
  return path;
}
