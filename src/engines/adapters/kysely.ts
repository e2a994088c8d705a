import { messageOf } from '../../core/errors.js';
import type { ConnectionAdapter } from '../../db/connection.js';
import type { Outcome } from '../../db/database.js';
import { adapter, adapterOf, has, notOpen, type Run } from './adapter.js';

interface KyselyTransaction {
  readonly isTransaction: boolean;
  withoutPlugins(): {
    executeQuery(query: object): Promise<{ rows: unknown[]; numAffectedRows?: bigint | undefined }>;
  };
}

/** A Kysely transaction, as a call's `connection`. */
export const fromKysely = adapterOf('fromKysely', (trx: KyselyTransaction): ConnectionAdapter => {
  const refusal = () => notOpen('Kysely', 'db.transaction().execute(...)');
  const { getExecutor } = Object(trx) as { getExecutor?: () => { adapter?: object } };
  const run: Run = async (text, values) => {
    if (!has(trx, 'withoutPlugins') || !trx.isTransaction) throw refusal();
    try {
      // What Kysely's own CompiledQuery.raw builds.
      const { rows, numAffectedRows } = await trx.withoutPlugins().executeQuery({
        sql: text,
        parameters: values,
        query: { kind: 'RawNode', sqlFragments: [text], parameters: [] },
        queryId: { queryId: 'spoolgc' },
      });
      return { rows: rows as Outcome['rows'], affected: Number(numAffectedRows ?? 0) };
    } catch (error) {
      // Kysely gives these no code.
      throw /^Transaction is already /.test(messageOf(error)) ? refusal() : error;
    }
  };
  return adapter(trx, run, getExecutor?.call(trx).adapter?.constructor.name);
});
