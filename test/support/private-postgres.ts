import { execFileSync } from 'node:child_process';
import { onTestFinished } from 'vitest';
import { findPostgresProgram, POSTGRES_NOT_DURABLE, startPostgres } from './postgres.js';

/** A primary and its streaming replica, of the current test's own. */
export async function privatePair() {
  const primary = await startPostgres({ ...POSTGRES_NOT_DURABLE, wal_retrieve_retry_interval: '100ms' });
  onTestFinished(() => primary.stop());
  const replica = await primary.startReplica();
  onTestFinished(() => replica.stop());
  return { primary, replica };
}

/** Runs a script as an operator would, and returns what it printed. */
export function psql(address: string, script: string | Buffer): string {
  return execFileSync(findPostgresProgram('psql'), ['-XqAt', '-v', 'ON_ERROR_STOP=1', '-d', address], {
    input: script,
    encoding: 'utf8',
    stdio: 'pipe',
  });
}
