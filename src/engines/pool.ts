import { hasCode } from '../core/errors.js';
import { SECOND } from '../core/time.js';
import { IDLE_TIMEOUT } from '../db/database.js';

// What the store's own pools have in common on MySQL and PostgreSQL. Times are in milliseconds.

export const DEFAULT_CONNECTIONS = 10;
export const CONNECT_TIMEOUT = 10 * SECOND;
/** A pool must close an idle connection before the server does. */
export const POOL_IDLE_TIMEOUT = (IDLE_TIMEOUT - 4) * SECOND;

export interface Connections<C> {
  readonly limit: number;
  take(): Promise<C>;
  /** Whether it has not been used yet, so that its failure says how the server is now. */
  isNew(connection: C): boolean;
}

/**
 * A pooled connection may have died, or lead to a demoted server. Then `attempt` runs again on another.
 * It must give its connection back. A transaction whose commit may have happened fails with COMMIT_UNKNOWN instead.
 */
export async function onLiveConnection<C, T>(
  connections: Connections<C>,
  attempt: (connection: C) => Promise<T>,
): Promise<T> {
  const start = performance.now();
  for (let tries = 0; ; tries++) {
    const connection = await connections.take();
    const isNew = connections.isNew(connection);
    try {
      return await attempt(connection);
    } catch (error) {
      const mayTryAgain = performance.now() - start < CONNECT_TIMEOUT && tries < connections.limit;
      if (isNew || !mayTryAgain || !hasCode(error, 'UNREACHABLE', 'READ_ONLY')) throw error;
    }
  }
}
