import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';

/**
 * The path of a file of the package. A bundle has no such files, so this is only for `spoolgc/testing`, and for the
 * modules that scripts/bundle.js lists as embedded.
 */
export function packageFile(path: string): string {
  return join(dirname(createRequire(import.meta.url).resolve('#package.json')), path);
}
