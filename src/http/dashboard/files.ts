import { extname } from 'node:path';
import { LIBRARIES, OWN } from './names.js';

const TYPES: Record<string, string> = { '.html': 'text/html', '.css': 'text/css' };

async function serveFile(name: string) {
  const { TEXTS } = await import('./texts.js');
  return {
    status: 200,
    type: `${TYPES[extname(name)] ?? 'text/javascript'}; charset=utf-8`,
    body: TEXTS[name] as string,
  };
}

/** The routes of the page's files, by path. */
export const DASHBOARD_FILES = [...OWN, ...LIBRARIES.keys()].map(
  (name) => [name === 'index.html' ? '/' : `/${name}`, { answer: () => serveFile(name) }] as const,
);
