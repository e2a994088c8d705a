import { onTestFinished } from 'vitest';
import { NOT_DURABLE, startMariaDb } from './mariadb.js';

/** A MariaDB of the current test's own, for settings that the shared server must not get. */
export async function privateServer(...args: string[]) {
  const server = await startMariaDb({ args: [...NOT_DURABLE, ...args] });
  onTestFinished(() => server.stop());
  return server;
}
