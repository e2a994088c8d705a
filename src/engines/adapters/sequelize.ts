import type { ConnectionAdapter } from '../../db/connection.js';
import { refused } from '../../db/joining.js';
import { adapter, adapterOf, notOpen, refusing, unsupportedDriver } from './adapter.js';
import { type MariaDbConnection, sendOnMariaDb } from './mariadb.js';
import { onDriver } from './on-driver.js';

interface SequelizeTransaction {
  afterCommit(hook: () => void): unknown;
}

/** What Sequelize leaves out of its types. */
interface Internals {
  readonly sequelize?: { getDialect(): string };
  /** Of a savepoint. */
  readonly parent?: Internals;
  /** Set as the COMMIT or ROLLBACK is issued. */
  readonly finished?: string;
  readonly connection?: object;
}

function secondCopyOfSqlite() {
  return refused(
    "is Sequelize's on SQLite. Its driver is a second copy of SQLite, and two copies on one file lose commits",
    'Give the store a file of its own and publish after the commit, or use PostgreSQL or MySQL.',
  );
}

/** A transaction, and those that it is nested in. */
function lineOf(transaction: Internals): Internals[] {
  return transaction.parent ? [transaction, ...lineOf(transaction.parent)] : [transaction];
}

/** A Sequelize transaction, managed or not, as a call's `connection`. */
export const fromSequelize = adapterOf('fromSequelize', (given: SequelizeTransaction): ConnectionAdapter => {
  const transaction = Object(given) as Internals;
  const refusal = () => notOpen('Sequelize', 'sequelize.transaction(...)');
  if (!('afterCommit' in transaction) || !transaction.sequelize) return refusing(given, refusal);
  const [line, dialect] = [lineOf(transaction), transaction.sequelize.getDialect()];
  function reach() {
    // Once the transaction has ended, its connection may be serving another.
    if (!transaction.connection || line.some(({ finished }) => finished)) throw refusal();
    return transaction.connection;
  }
  if (dialect === 'postgres' || dialect === 'mysql') return onDriver(line.at(-1), reach);
  if (dialect === 'mariadb')
    return adapter(line.at(-1), async (text) => sendOnMariaDb(reach() as MariaDbConnection, text), dialect);
  if (dialect === 'sqlite') return refusing(given, secondCopyOfSqlite);
  return refusing(given, () => unsupportedDriver('the dialect postgres, mysql or mariadb'));
});
