import { invalid } from '../../core/arguments.js';
import type { LagWatch } from '../../db/maintenance.js';
import type { PostgresStore } from './server.js';

export function watchReplicas(db: PostgresStore, replicas: readonly string[], maxLag: number): LagWatch {
  if (replicas.length > 0) throw invalid('replicas', [db.name, maxLag], 'left out on PostgreSQL');
  return { look: () => [], close: () => Promise.resolve() };
}
