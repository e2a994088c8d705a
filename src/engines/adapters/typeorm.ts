import type { ConnectionAdapter } from '../../db/connection.js';
import { adapterOf, has, notOpen } from './adapter.js';
import { onDriver } from './on-driver.js';

interface TypeOrmQueryRunner {
  readonly isTransactionActive: boolean;
  readonly isReleased: boolean;
  connect(): Promise<unknown>;
}

interface TypeOrmEntityManager {
  readonly queryRunner?: TypeOrmQueryRunner | undefined;
}

/** The entity manager or the query runner of a TypeORM transaction, as a call's `connection`. */
export const fromTypeOrm = adapterOf(
  'fromTypeOrm',
  (source: TypeOrmEntityManager | TypeOrmQueryRunner): ConnectionAdapter => {
    const runner = has(source, 'queryRunner')
      ? (source as TypeOrmEntityManager).queryRunner
      : (source as TypeOrmQueryRunner | undefined);
    return onDriver(runner, async () => {
      if (!runner?.isTransactionActive || runner.isReleased) {
        throw notOpen('TypeORM', 'dataSource.transaction(...)');
      }
      return runner.connect();
    });
  },
);
