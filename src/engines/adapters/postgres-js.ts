import { messageOf, type SpoolgcError } from '../../core/errors.js';
import type { ConnectionAdapter } from '../../db/connection.js';
import type { Value } from '../../db/sql.js';
import { parserOf } from '../postgres/values.js';
import { adapter, has, type Run } from './adapter.js';

type RawResult = (Buffer | null)[][] & {
  readonly count: number | null;
  readonly columns: readonly { name: string; type: number }[] | null;
};

interface Query extends PromiseLike<RawResult> {
  raw(): Query;
  /** From version 4. */
  transform?(isWanted: false): Query;
}

/** The `sql` of a postgres.js transaction. */
export interface PostgresJs {
  unsafe(text: string, values: unknown[]): Query;
  typed(value: Value, type: number): unknown;
}

const [BOOLEAN, BYTEA, BIGINT, TEXT] = [16, 17, 20, 25];
const [TYPE_AT, ITEMS_AT] = [8, 20];
const HAS_ENDED: readonly unknown[] = ['UNSAFE_TRANSACTION', 'TRANSACTION_ROLLED_BACK'];
const CONNECTION_FAILURE = '08006';

/** The store binds an array in its binary form, which postgres.js would send as a bytea. */
function arrayLiteral(array: Buffer): string {
  const [type, items] = [array.readInt32BE(TYPE_AT), [] as string[]];
  for (let at = ITEMS_AT; at < array.length;) {
    const length = array.readInt32BE(at);
    const item = array.subarray(at + 4, (at += 4 + Math.max(length, 0)));
    if (length < 0) items.push('NULL');
    else if (type === BIGINT) items.push(String(item.readBigInt64BE()));
    else if (type === BYTEA) items.push(`"\\\\x${item.toString('hex')}"`);
    else items.push(`"${item.toString().replace(/["\\]/g, '\\$&')}"`);
  }
  return `{${items.join(',')}}`;
}

/** As text, which the statement casts, so that the application's serializers for bytes and numbers do not apply. */
function parametersOf(sql: PostgresJs, text: string, values: Value[]): unknown[] {
  const arrays = new Set([...text.matchAll(/\$(\d+)::\w+\[\]/g)].map(([, place]) => Number(place) - 1));
  return values.map((value, index) => {
    if (!Buffer.isBuffer(value)) return arrays.has(index) ? value : sql.typed(value, TEXT);
    return arrays.has(index) ? arrayLiteral(value) : sql.typed(`\\x${value.toString('hex')}`, TEXT);
  });
}

/** Version 3 cannot leave out its camel, pascal or kebab case. The store's own names are in snake case. */
function snakeCase(name: string): string {
  return name.replace(/(?<=.)(?=[A-Z])|-/g, '_').toLowerCase();
}

function rowsOf(result: RawResult) {
  const columns = (result.columns ?? []).map(({ name, type }) => ({
    name: snakeCase(name),
    parse: type === BOOLEAN || type === BYTEA ? parserOf(type) : String,
  }));
  return Array.from(result, (row) =>
    Object.fromEntries(
      columns.map(({ name, parse }, index) => [name, row[index] && parse(row[index].toString())]),
    ),
  );
}

/** Reads results raw, past the application's parsers and transforms. */
export function onPostgresJs(
  transaction: object,
  sql: PostgresJs,
  ended: () => SpoolgcError,
): ConnectionAdapter {
  const run: Run = async (text, values) => {
    try {
      const query = sql.unsafe(text, parametersOf(sql, text, values)).raw();
      const result = await (query.transform?.(false) ?? query);
      return { rows: rowsOf(result), affected: result.count ?? 0 };
    } catch (thrown) {
      const { code } = Object(thrown) as { code?: string };
      if (HAS_ENDED.includes(code)) throw ended();
      // The driver's own error carries the statement's values.
      throw Object.assign(new Error(messageOf(thrown)), {
        code: code?.startsWith('CONNECTION_') ? CONNECTION_FAILURE : code,
      });
    }
  };
  // Version 3, which has no `rollback`, goes on running statements after the end.
  return { ...adapter(transaction, run, 'postgres'), refusesOnceEnded: has(sql, 'rollback') };
}
