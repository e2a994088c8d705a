import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { onTestFinished } from 'vitest';
import { bundled } from './bundled.js';
import { freshStore } from './engines.js';

export const numbered = (count: number) => Array.from({ length: count }, (_, index) => `order ${index}`);

/** A store whose subscription `billing` has these bodies waiting, and a table for handlers to write to. */
export async function billingStore(engine, bodies: string[] = [], settings = {}) {
  const { store, db } = await freshStore(engine);
  await db.query('CREATE TABLE effects (body VARCHAR(50))');
  await store.subscribe('billing', { topic: 'orders', ...settings });
  const published = await store.publishMany(
    'orders',
    bodies.map((body) => ({ body })),
  );
  const effects = async () => (await db.query('SELECT body FROM effects')).map(({ body }) => body).sort();
  return { store, db, effects, ids: published.map(({ id }) => id) };
}

/** Starts worker-process.mjs, and kills it when the test ends. */
export function startWorker(address: string, handler: 'hang' | 'bill' | 'crash' | 'block', options = {}) {
  const child = spawn(process.execPath, [
    bundled('worker-process'),
    address,
    handler,
    JSON.stringify(options),
  ]);
  const output = { stdout: '', stderr: '' };
  child.stdout.setEncoding('utf8').on('data', (text) => (output.stdout += text));
  child.stderr.setEncoding('utf8').on('data', (text) => (output.stderr += text));
  const exited = once(child, 'close').then(([code, signal]) => ({ code, signal, ...output }));
  const end = (signal: NodeJS.Signals) => {
    child.kill(signal);
    return exited;
  };
  onTestFinished(async () => void (await end('SIGKILL')));
  return {
    exited,
    end,
    hasEnded: () => child.exitCode !== null || child.signalCode !== null,
    bodies: (stage: 'began' | 'finished') =>
      [...output.stdout.matchAll(new RegExp(`^${stage} (.*)\n`, 'gm'))].map(([, body]) => body),
  };
}
