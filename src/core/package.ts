import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';

const require = createRequire(import.meta.url);

export const VERSION = (require('#package.json') as { version: string }).version;

/** The path of a file that ships in the package, the same from the sources and from the build. */
export function packageFile(path: string): string {
  return join(dirname(require.resolve('#package.json')), path);
}
