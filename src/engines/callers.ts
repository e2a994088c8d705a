import type { SpoolgcError } from '../core/errors.js';
import { newId, type Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import type { Columns, Row } from '../db/columns.js';
import type { ConnectionAdapter } from '../db/connection.js';
import type { Engine, Executor } from '../db/database.js';
import { asElsewhere, refused } from '../db/joining.js';
import { sql, type Sql, type Value } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';

// What joining a caller's transaction is like on every engine.

/** The keys that this process has given out, by each stored id with each place or address that led to it. */
const keys = new Map<string, Id>();

export function keyFor(storedId: Id, places: string[]): Id {
  const names = places.map((place) => `${storedId} ${place}`);
  const key = names.map((name) => keys.get(name)).find(Boolean) ?? newId();
  for (const name of names) keys.set(name, key);
  return key;
}

/** A member that tells each query builder's objects apart, and the adapter for them. */
const ADAPTER_BY_MEMBER = {
  queryBuilder: 'fromKnex',
  withoutPlugins: 'fromKysely',
  '@instanceof': 'fromTypeOrm',
  isTransactionActive: 'fromTypeOrm',
  $queryRawUnsafe: 'fromPrisma',
  $with: 'fromDrizzle',
  afterCommit: 'fromSequelize',
  getQueryInterface: 'fromSequelize',
};

type Recognised =
  | { readonly kind: 'mysql' | 'postgres' | 'sqlite'; readonly given: object }
  | { readonly kind: 'adapter'; readonly given: ConnectionAdapter };

function recognise(given: object): Recognised {
  if ('getConnection' in given || 'totalCount' in given) {
    throw refused('is a pool', 'Take one connection from it, begin a transaction there, and pass that.');
  }
  if ('inTransaction' in given && 'prepare' in given) return { kind: 'sqlite', given };
  if ('beginTransaction' in given && 'unprepare' in given) return { kind: 'mysql', given };
  if ('escapeIdentifier' in given && 'query' in given) return { kind: 'postgres', given };
  if ('transaction' in given && 'select' in given && 'change' in given) {
    const adapter = given as ConnectionAdapter;
    return adapter.driverAtOnce ? recognise(adapter.driverAtOnce()) : { kind: 'adapter', given: adapter };
  }
  const adapter = Object.entries(ADAPTER_BY_MEMBER).find(([member]) => member in given)?.[1];
  if (adapter)
    throw refused("is a query builder's own object", `Wrap the transaction: ${adapter}(transaction).`);
  throw refused(
    'is of no known kind',
    'Pass a pg client, a mysql2 connection, a better-sqlite3 database or an adapter.',
  );
}

/** Refuses all but an adapter, or a connection of the engine's own driver. */
export function recogniseFor({ name }: Engine, connection: unknown): Recognised {
  const recognised = recognise(Object(connection) as object);
  const engine = recognised.kind === 'adapter' ? (recognised.given.engine ?? name) : recognised.kind;
  if (engine === name) return recognised;
  throw refused(`is to ${engine}, but the store is on ${name}`, "Use one to the store's own database.");
}

export function adapterExecutor(
  adapter: ConnectionAdapter,
  render: (statement: Sql) => { text: string; values: Value[] },
  failureOf: (error: unknown) => SpoolgcError,
): Executor {
  return {
    async run(statement, returnsRows) {
      const { text, values } = render(statement);
      try {
        if (returnsRows) return { rows: await adapter.select(text, values), affected: 0 };
        return { rows: [], affected: await adapter.change(text, values) };
      } catch (error) {
        throw failureOf(error);
      }
    },
  };
}

/** Reads `facts` beside the store's row on a caller's connection, and refuses one whose row is not `storedId`'s. */
export function* readOwnRow<C extends Columns>(
  tx: Transaction,
  storedId: Id,
  columns: C,
  facts: Sql,
): Steps<Row<C>> {
  let row;
  try {
    row = yield* tx.row({ ...columns, id: column.id }, sql`SELECT id, ${facts} FROM spoolgc_store LIMIT 1`);
  } catch (error) {
    throw asElsewhere(tx.db, error);
  }
  if (row?.id !== storedId) throw asElsewhere(tx.db);
  return row;
}
