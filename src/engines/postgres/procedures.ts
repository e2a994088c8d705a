import { SpoolgcError } from '../../core/errors.js';
import type { Procedures } from '../../db/procedures.js';
import type { PostgresStore } from './server.js';

function refuse(): Promise<never> {
  return Promise.reject(
    new SpoolgcError('UNSUPPORTED_SERVER', 'Activation does not run on PostgreSQL.', 'Use a worker.'),
  );
}

export class PostgresProcedures implements Procedures {
  readonly prepare = refuse;
  readonly drop = refuse;
  readonly call = refuse;

  constructor(readonly db: PostgresStore) {}

  install(): Promise<void> {
    return Promise.resolve();
  }
}
