// An actor's own transactions, on a connection that the store did not open.
import { setTimeout as sleep } from 'node:timers/promises';
import Sqlite from 'better-sqlite3';
import { createConnection } from 'mysql2/promise';

const LEVELS = ['READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE'];

async function connectToMysql(address) {
  const connection = await createConnection(address);
  connection.on('error', () => {});
  const run = async (text) => (await connection.query(text))[0];
  return {
    connection,
    begin: () => run('BEGIN'),
    select: run,
    change: async (text) => (await run(text)).affectedRows,
    close: () => connection.destroy(),
  };
}

async function connectToPostgres(address) {
  const { default: pg } = await import('pg');
  const connection = new pg.Client({ connectionString: address }).on('error', () => {});
  await connection.connect();
  return {
    connection,
    begin: (random) => connection.query(`BEGIN ISOLATION LEVEL ${random.oneOf(LEVELS)}`),
    select: async (text, values) => (await connection.query(text, values)).rows,
    change: async (text, values) => (await connection.query(text, values)).rowCount,
    close: () => connection.connection.stream.destroy(),
  };
}

async function connectToFile(address) {
  // A long busy wait would block the event loop, and with it this process's own store.
  const connection = new Sqlite(address, { timeout: 10 });
  const change = async (text, values = []) => connection.prepare(text).run(values).changes;
  const begin = () =>
    change('BEGIN IMMEDIATE').catch((error) =>
      error.code.startsWith('SQLITE_BUSY') ? sleep(5).then(begin) : Promise.reject(error),
    );
  const select = async (text, values) => connection.prepare(text).all(values);
  return { connection, begin, select, change, close: () => connection.close() };
}

const CONNECT = { mysql: connectToMysql, postgres: connectToPostgres };

/** A failure of the actor's own statement is none of the product's. */
const asOwn = (cause) => Promise.reject(Object.assign(new Error(cause.message), { code: 'OWN_STATEMENT' }));

/**
 * Returns a function that makes a call in a transaction, and ends that with `end`: now and then between two of the
 * call's statements. It resolves to whether it did so, and to the call's result unless that made the call fail.
 * The call's second argument runs a statement of the actor's own.
 */
export function ownTransactions(address, random) {
  let open;
  async function transact(driver, end, call) {
    await driver.begin(random).catch(asOwn);
    const cutAfter = random.below(3) === 0 ? 1 + random.below(4) : undefined;
    let [statements, isCut, endFailure] = [0, false, undefined];
    const mayCut = (run) => async (text, values) => {
      if (statements++ === cutAfter) {
        isCut = true;
        await driver.change(end).catch((error) => (endFailure = error));
        // Time for another process to find what was committed.
        await sleep(random.below(60));
      }
      if (endFailure) throw endFailure;
      return run(text, values);
    };
    const adapter = {
      transaction: driver.connection,
      select: mayCut(driver.select),
      change: mayCut(driver.change),
    };
    const connection = cutAfter || random.below(2) === 0 ? adapter : driver.connection;
    try {
      const result = await call({ connection }, (text) => driver.change(text).catch(asOwn));
      if (endFailure) throw endFailure;
      if (!isCut) await driver.change(end).catch(asOwn);
      return { result, isCut };
    } catch (error) {
      if (endFailure) return asOwn(endFailure);
      if (isCut && error.code === 'INVALID_CONNECTION') return { isCut };
      throw error;
    }
  }
  return async (end, call) => {
    open ??= await (CONNECT[address.split(':')[0]] ?? connectToFile)(address).catch(asOwn);
    return transact(open, end, call).catch((error) => {
      open.close();
      open = undefined;
      throw error;
    });
  };
}
