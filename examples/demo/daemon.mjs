import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

const CLI = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url));

/** Runs `spoolgc daemon` and yields the record of each job that it logs. Leaving the loop stops it. */
export async function* daemonRuns(address) {
  const args = [CLI, 'daemon', '--store', address, '--log-level', 'debug'];
  const daemon = spawn(process.execPath, args, { stdio: ['ignore', 'inherit', 'pipe'] });
  const exited = once(daemon, 'exit');
  const stop = () => daemon.kill('SIGTERM');
  process.once('exit', stop);
  try {
    for await (const line of createInterface({ input: daemon.stderr })) {
      const record = line.startsWith('{') ? JSON.parse(line) : undefined;
      if (!record || record.level === 'error') throw new Error(`The daemon failed: ${line}`);
      if (record.job) yield record;
    }
    throw new Error('The daemon ended early.');
  } finally {
    stop();
    await exited;
  }
}
