import { readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { dirname, extname, join } from 'node:path';
import { packageFile } from '../../core/package.js';

// Every file that the dashboard reads from the disk is listed here.

/** In the package's folder `dashboard/`. */
const OWN = [
  'index.html',
  'style.css',
  'action-dialog.js',
  'actions.js',
  'api.js',
  'app.js',
  'chart.js',
  'commands.js',
  'format.js',
  'html.js',
  'operator.js',
  'polling.js',
  'router.js',
  'widgets.js',
  'views/archives.js',
  'views/counts.js',
  'views/holder.js',
  'views/holders.js',
  'views/message.js',
  'views/messages.js',
  'views/overview.js',
  'views/stores.js',
  'views/suspended.js',
  'views/trace.js',
];

/** By the name under which each is served: a module, and the file in the folder of that module. */
const LIBRARIES = new Map<string, [module: string, file: string]>([
  ['lib/preact.js', ['preact', 'preact.mjs']],
  ['lib/hooks.js', ['preact/hooks', 'hooks.mjs']],
  ['lib/htm.js', ['htm', 'htm.module.js']],
  ['lib/uplot.js', ['uplot', 'uPlot.iife.min.js']],
  ['lib/uplot.css', ['uplot', 'uPlot.min.css']],
]);

const TYPES: Record<string, string> = { '.html': 'text/html', '.css': 'text/css' };

async function serveFile(name: string) {
  const library = LIBRARIES.get(name);
  const text = await readFile(library ? libraryFile(...library) : packageFile(`dashboard/${name}`), 'utf8');
  return {
    status: 200,
    type: `${TYPES[extname(name)] ?? 'text/javascript'}; charset=utf-8`,
    // A browser finds a bare name only through an import map, which is an inline script and so forbidden here.
    body: library ? text.replace(/from\s*["']preact["']/, 'from"./preact.js"') : text,
  };
}

function libraryFile(module: string, file: string): string {
  return join(dirname(createRequire(packageFile('package.json')).resolve(module)), file);
}

/** The routes of the page's files, by path. */
export const DASHBOARD_FILES = [...OWN, ...LIBRARIES.keys()].map(
  (name) => [name === 'index.html' ? '/' : `/${name}`, { answer: () => serveFile(name) }] as const,
);
