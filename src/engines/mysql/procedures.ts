import type { Connection as MysqlConnection } from 'mysql2/promise';
import { checkName, invalid, optional } from '../../core/arguments.js';
import { PermanentFailure } from '../../core/permanent-failure.js';
import type { Call, CallTarget, PreparedTarget, Procedures, Query } from '../../db/procedures.js';
import { raw } from '../../db/sql.js';
import { bindable, valuesFor } from '../call-arguments.js';
import { mysqlDriver } from './driver.js';
import { cannotPrepare, mysqlText } from './executor.js';
import { installMissing, installWrapper, nameWrapper, readParameters, wrapperOf } from './routines.js';
import { END_WHEN_IDLE, type ServerDatabase } from './server.js';

/** ER_SP_DOES_NOT_EXIST, which is also the error for a savepoint. */
const NO_SUCH_SAVEPOINT = 1305;
const DEADLOCK = 1213;

/** Runs `start` and then `places` with the values bound, or escaped if the server prepares no more statements. */
async function runBound(
  connection: MysqlConnection,
  start: string,
  places: string,
  values: (string | Buffer | null)[],
) {
  try {
    await connection.execute(start + places, values);
  } catch (error) {
    if (!cannotPrepare(error)) throw error;
    // The error may have come from inside the procedure.
    await connection.query('ROLLBACK TO SAVEPOINT spoolgc_call');
    await connection.query(start + connection.format(places, values));
  }
}

async function callProcedure(
  connection: MysqlConnection,
  name: string,
  activation: CallTarget,
  call: Call,
): Promise<void> {
  const { procedure = '', parameters = [], runAs } = activation;
  const values = valuesFor(parameters, call).map((value) => bindable(value, (digits) => digits));
  const routine = runAs === undefined ? mysqlDriver().escapeId(procedure) : wrapperOf(name, activation);
  await connection.query('SAVEPOINT spoolgc_call');
  const places: string[] = [];
  const bound: (string | Buffer | null)[] = [];
  for (const [index, { isOutput, isBothWays, type }] of parameters.entries()) {
    const place = /^bit/i.test(type) ? 'CAST(? AS UNSIGNED)' : '?';
    const variable = `@spoolgc_p${index}`;
    const value = values[index] as string | Buffer | null;
    if (isBothWays) await runBound(connection, `SET ${variable} = `, place, [value]);
    else if (!isOutput) bound.push(value);
    places.push(isOutput || isBothWays ? variable : place);
  }

  const failure = await runBound(connection, `CALL ${routine}`, `(${places.join(', ')})`, bound).then(
    () => undefined,
    (error: unknown) => error as Error & { errno?: number },
  );
  if (failure?.errno === DEADLOCK) throw failure;
  await connection.query('RELEASE SAVEPOINT spoolgc_call').catch((error: unknown) => {
    if ((error as { errno?: number }).errno !== NO_SUCH_SAVEPOINT) throw failure ?? error;
    // Trying again would repeat whatever it has committed.
    const message =
      'The procedure ended the transaction itself, by COMMIT, ROLLBACK or DDL. What it committed has taken effect, and it is not retried.';
    throw new PermanentFailure(failure ? `${message} It failed with: ${failure.message}` : message, {
      cause: failure,
    });
  });
  if (failure) throw failure;
}

export class MysqlProcedures implements Procedures {
  constructor(private readonly db: ServerDatabase) {}

  async prepare(name: string, given: CallTarget, earlier: CallTarget | undefined): Promise<PreparedTarget> {
    const { db } = this;
    if (given.statement !== undefined)
      throw invalid('On MySQL, the target', given.statement, 'a stored procedure');
    const procedure = checkName(given.procedure ?? earlier?.procedure ?? name, 'procedure');
    const checked = {
      procedure,
      parameters: await db.read((tx) => readParameters(tx, procedure)),
      // What is left out stays, or a procedure would silently pass from its user's rights to the daemon's.
      runAs: optional(given.runAs, 'runAs', checkName) ?? earlier?.runAs,
    };
    const wrapper = checked.runAs === undefined ? undefined : nameWrapper(name, checked);
    const isNew = wrapper !== undefined && wrapper !== (earlier && nameWrapper(name, earlier));
    const target = { ...checked, wrapper: isNew ? wrapper : earlier?.wrapper };
    // Nothing calls it yet, so one that is left does no harm.
    const undo = async () => (isNew ? this.drop(name, target).catch(() => undefined) : undefined);
    try {
      if (isNew) await db.autocommit((tx) => installWrapper(tx, name, target, db.server.isMariaDb));
    } catch (error) {
      await undo();
      throw error;
    }
    return {
      target,
      undo,
      dropEarlier: async () => (isNew && earlier ? this.drop(name, earlier) : undefined),
    };
  }

  async drop(name: string, target: CallTarget): Promise<void> {
    if (target.runAs === undefined) return;
    await this.db.autocommit((tx) => tx.defer(raw(`DROP PROCEDURE IF EXISTS ${wrapperOf(name, target)}`)));
  }

  install(activations: ReadonlyMap<string, CallTarget>): Promise<void> {
    return this.db.autocommit((tx) => installMissing(tx, activations, this.db.server.isMariaDb));
  }

  async call(...[given, { name, target }, call, lockSlot]: Parameters<Procedures['call']>): Promise<void> {
    if (target.procedure === undefined || target.routine)
      throw new Error('It was registered on another engine. Activate it again with a procedure.');
    const connection = given as MysqlConnection;
    // The timeout frees the slot of a frozen daemon, and ends the connection of a reader that is idle.
    await connection.query(
      `SET SESSION ${END_WHEN_IDLE}, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'`,
    );
    const query: Query = async (statement) => (await connection.query(mysqlText(statement)))[0] as [];
    await callProcedure(connection, name, (await lockSlot(query)) ?? target, call);
  }
}
