import { execFile } from 'node:child_process';
import {
  cpSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  symlinkSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';

export const MODULES = realpathSync('node_modules');
export const manifest = JSON.parse(readFileSync('package.json', 'utf8'));

/** Gives the output. A failure shows all of it. */
export function node(args: string[], cwd: string, env = {}) {
  return promisify(execFile)(process.execPath, args, { cwd, env: { ...process.env, ...env } }).catch(
    (error) => {
      throw new Error(`${error.stdout}${error.stderr.replace(/^.{2000,}$/gm, '')}`);
    },
  );
}

export function linkPackages(folder: string, names: string[]) {
  for (const name of names) {
    const link = join(folder, 'node_modules', name);
    mkdirSync(dirname(link), { recursive: true });
    symlinkSync(join(MODULES, name), link);
  }
}

/** The application in app/, with the files that the package ships and its dependencies, but no optional one. */
export async function installApplication() {
  const root = realpathSync(mkdtempSync(join(tmpdir(), 'spoolgc-packaging-')));
  const [app, built] = [join(root, 'app'), join(root, 'built')];
  await node(['scripts/bundle.js', join(built, 'dist')], '.');
  const installed = join(app, 'node_modules/spoolgc');
  for (const part of manifest.files.filter((part) => part.startsWith('dist/')))
    cpSync(join(built, part), join(installed, part), { recursive: true });
  cpSync('package.json', join(installed, 'package.json'));
  for (const file of readdirSync('test/packaging/app'))
    cpSync(join('test/packaging/app', file), join(app, file));
  linkPackages(app, [...Object.keys(manifest.dependencies), '@types/node']);
  return { app, remove: () => rmSync(root, { recursive: true, force: true }) };
}
