import type { Client } from 'pg';
import { checkName, invalid, optional } from '../../core/arguments.js';
import { PermanentFailure } from '../../core/permanent-failure.js';
import { IDLE_TIMEOUT } from '../../db/database.js';
import type { DriverError } from '../../db/failures.js';
import type { Call, CallTarget, PreparedTarget, Procedures } from '../../db/procedures.js';
import { raw } from '../../db/sql.js';
import { argumentList } from './arguments.js';
import { quoteName } from './executor.js';
import { MARK } from './handler-transactions.js';
import { readTarget } from './routines.js';
import { installSenders } from './sending.js';
import type { ServerDatabase } from './server.js';
import { PostgresSession } from './session.js';

const INVALID_TRANSACTION_TERMINATION = '2D000';

/** Frees the slot of a frozen daemon. */
const END_WHEN_IDLE = `SET LOCAL idle_in_transaction_session_timeout = '${IDLE_TIMEOUT}s'`;

/**
 * What a call has left in the session goes before the commit, since a pooler then gives the connection to someone
 * else. Deferred triggers run first, while they still have the call's role and settings.
 */
const CLEAN_UP = [
  'SET CONSTRAINTS ALL IMMEDIATE',
  'RESET ROLE',
  'RESET ALL',
  'CLOSE ALL',
  'UNLISTEN *',
  'DISCARD TEMP',
  'DISCARD SEQUENCES',
  'SELECT pg_advisory_unlock_all()',
  END_WHEN_IDLE,
];

/** A rollback undoes all of that but the locks. As one query, both statements reach the same session. */
const CLEAN_UP_FAILED = 'ROLLBACK AND CHAIN; SELECT pg_advisory_unlock_all()';

async function callRoutine(client: Client, target: CallTarget, call: Call): Promise<void> {
  const { routine, parameters = [], runAs } = target;
  if (!routine)
    throw new Error('It was registered on another engine. Activate it again with a function or a procedure.');
  if (runAs !== undefined) await client.query(`SET LOCAL ROLE ${quoteName(runAs)}`);
  const { text, values } = await argumentList(client, parameters, call);
  // Counting keeps a function's result, which may be large, on the server.
  const statement = routine.isFunction
    ? `SELECT pg_catalog.count(result) FROM (SELECT ${routine.name}(${text}) AS result) called`
    : `CALL ${routine.name}(${text})`;
  await client.query(statement, values).catch((cause: unknown) => {
    if ((cause as DriverError).code !== INVALID_TRANSACTION_TERMINATION) throw cause;
    throw new PermanentFailure(
      'The procedure tried to end the transaction itself, by COMMIT or ROLLBACK. Nothing that it did has taken effect, and it is not retried.',
      { cause },
    );
  });
}

const nothing = () => Promise.resolve();

/** An activation needs no object of its own in the database. */
export class PostgresProcedures implements Procedures {
  readonly drop = nothing;

  constructor(private readonly db: ServerDatabase) {}

  async prepare(name: string, given: CallTarget, earlier: CallTarget | undefined): Promise<PreparedTarget> {
    if (given.statement !== undefined)
      throw invalid('On PostgreSQL, the target', given.statement, 'a function or a procedure');
    const procedure = checkName(given.procedure ?? earlier?.procedure ?? name, 'procedure');
    // What is left out stays, or a procedure would silently pass from its role's rights to the daemon's.
    const runAs = optional(given.runAs, 'runAs', checkName) ?? earlier?.runAs;
    const target = await this.db.read((tx) => readTarget(tx, this.db, procedure, runAs));
    return { target, dropEarlier: nothing, undo: nothing };
  }

  install(): Promise<void> {
    return this.db.transaction((tx) => installSenders(tx, this.db.renderer.schema));
  }

  async call(...[connection, { target }, call, lockSlot]: Parameters<Procedures['call']>): Promise<void> {
    const client = connection as Client;
    const session = new PostgresSession(client, { store: this.db.name, renderer: this.db.renderer });
    await session.queue(raw(END_WHEN_IDLE));
    const newest = await lockSlot(async (statement) => (await session.run(statement)).rows);
    try {
      await callRoutine(client, newest ?? target, call);
      // The reset takes the transaction's mark too.
      await client.query([...CLEAN_UP, this.db.renderer.render(MARK).text].join('; '));
    } catch (error) {
      await client.query(CLEAN_UP_FAILED).catch(() => undefined);
      throw error;
    }
  }
}
