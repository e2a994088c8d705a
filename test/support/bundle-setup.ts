// Most of a short process's time goes into finding and reading some 400 modules, and the tests start many.
// So they start bundles of the built code. The tests of the README, the getting-started walk, torture and bench
// run dist/ as it ships.
import { existsSync, mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { build, type Plugin } from 'esbuild';
import type { TestProject } from 'vitest/node';
import { scratchFolder } from './scratch.js';

declare module 'vitest' {
  interface ProvidedContext {
    bundleFolder: string;
  }
}

const pathOf = (file: string) => fileURLToPath(new URL(file, import.meta.url));

const PROGRAMS = {
  spoolgc: pathOf('../../dist/src/cli/main.js'),
  'worker-process': pathOf('worker-process.mjs'),
};

export type Program = keyof typeof PROGRAMS;

/** Code that looks for files beside itself goes on looking there. */
const stayInPlace: Plugin = {
  name: 'stay-in-place',
  setup({ onLoad, onResolve }) {
    onLoad({ filter: /\.m?js$/ }, async ({ path }) => {
      const code = await readFile(path, 'utf8');
      return { contents: code.replaceAll('import.meta.url', JSON.stringify(pathToFileURL(path))) };
    });
    // It would lose its named exports.
    onResolve({ filter: /^prom-client$/ }, ({ path }) => ({
      path: pathToFileURL(createRequire(import.meta.url).resolve(path)).href,
      external: true,
    }));
  },
};

export default async function setup(project: TestProject) {
  const folder = mkdtempSync(join(scratchFolder(), 'spoolgc-bundles-'));
  process.once('exit', () => rmSync(folder, { recursive: true, force: true }));
  project.provide('bundleFolder', folder);
  // Most tests need no build.
  if (!existsSync(PROGRAMS.spoolgc)) return;
  // SQLite's binding is looked for beside the bundle.
  symlinkSync(pathOf('../../node_modules'), join(folder, 'node_modules'));
  await build({
    entryPoints: PROGRAMS,
    outdir: folder,
    outExtension: { '.js': '.mjs' },
    bundle: true,
    // What is imported on demand stays so.
    splitting: true,
    format: 'esm',
    platform: 'node',
    keepNames: true,
    // CommonJS dependencies require Node's own modules.
    banner: { js: "const require = process.getBuiltinModule('module').createRequire(import.meta.url);" },
    plugins: [stayInPlace],
  });
}
