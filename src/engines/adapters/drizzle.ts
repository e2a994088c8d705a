import type { ConnectionAdapter } from '../../db/connection.js';
import { adapterOf, has, notOpen, refusing, unsupportedDriver } from './adapter.js';
import { onDriver } from './on-driver.js';
import { onPostgresJs, type PostgresJs } from './postgres-js.js';

interface DrizzleTransaction {
  rollback(): never;
  readonly $with: unknown;
}

/** Drizzle's wrapper of one connection. */
interface Session {
  readonly client: unknown;
  prepareQuery(query: { sql: string }, ...rest: unknown[]): unknown;
  transaction(...args: unknown[]): unknown;
}

/** What Drizzle leaves out of its types. */
interface Internals {
  readonly session?: Session;
  /** 0 for the outermost transaction. The database object has none. */
  readonly nestedIndex?: number;
}

const KIND = Symbol.for('drizzle:entityKind');
const ENDING = /^(?:commit|rollback|(?:release|rollback to) savepoint sp(\d+))$/;

// Drizzle keeps no record that a transaction has ended, though its connection may by then be serving another.
const ended = new WeakSet<Internals>();
const watched = new WeakMap<Session, Set<Internals>>();

/** Notes the end of `tx`, by what its session is asked to do. */
function watch(tx: Internals, session: Session, sqlite?: { inTransaction: boolean }): void {
  const open = watched.get(session) ?? new Set();
  if (!ended.has(tx)) open.add(tx);
  if (watched.has(session)) return;
  watched.set(session, open);
  function endFrom(depth: number): void {
    for (const each of open) {
      if ((each.nestedIndex ?? 0) < depth) continue;
      ended.add(each);
      open.delete(each);
    }
  }
  const [prepareQuery, transaction] = [session.prepareQuery.bind(session), session.transaction.bind(session)];
  session.prepareQuery = (query, ...rest) => {
    const [ending, savepoint] = ENDING.exec(query.sql) ?? [];
    // On SQLite, savepoints are numbered from 0.
    if (ending) endFrom(savepoint ? Number(savepoint) + (sqlite ? 1 : 0) : 0);
    return prepareQuery(query, ...rest);
  };
  if (!sqlite) return;
  // better-sqlite3 commits without the session, so the start of the next transaction has to tell.
  session.transaction = (...args) => {
    if (!sqlite.inTransaction) endFrom(0);
    return transaction(...args);
  };
}

const refusal = () => notOpen('Drizzle', 'db.transaction(...)');

/** A call on it is synchronous, even one that fails, since the transaction commits as its callback returns. */
function onBetterSqlite(tx: Internals, session: Session): ConnectionAdapter {
  const handle = session.client as { inTransaction: boolean };
  watch(tx, session, handle);
  const driverAtOnce = () => {
    if (tx.nestedIndex === undefined || ended.has(tx) || !handle.inTransaction) throw refusal();
    return handle;
  };
  // publishSync knows a synchronous connection by `inTransaction`.
  return Object.assign(refusing(tx, refusal), { driverAtOnce, inTransaction: handle.inTransaction });
}

/** A Drizzle transaction, nested or not, as a call's `connection`. */
export const fromDrizzle = adapterOf('fromDrizzle', (given: DrizzleTransaction): ConnectionAdapter => {
  const tx = Object(given) as Internals;
  const { session } = tx;
  const kind = (session?.constructor as { [KIND]?: string } | undefined)?.[KIND];
  if (session && kind === 'BetterSQLiteSession') return onBetterSqlite(tx, session);
  if (!session || tx.nestedIndex === undefined) return refusing(given, refusal);
  const { client } = session;
  if (kind === 'PostgresJsSession') return onPostgresJs(session, client as PostgresJs, refusal);
  if (kind !== 'NodePgSession' && kind !== 'MySql2Session')
    return refusing(given, () => unsupportedDriver('node-postgres, postgres.js, mysql2 or better-sqlite3'));
  watch(tx, session);
  return onDriver(session, () => {
    if (ended.has(tx)) throw refusal();
    // mysql2's promise wrapper has the connection inside.
    return has(client, 'unprepare') ? ((client as { connection?: object }).connection ?? client) : client;
  });
});
