import type { Database as Handle } from 'better-sqlite3';
import { isInteger } from 'lossless-json';
import { invalid } from '../../core/arguments.js';
import { messageOf, quoted, SpoolgcError } from '../../core/errors.js';
import { PermanentFailure } from '../../core/permanent-failure.js';
import { isError } from '../../core/realms.js';
import type { Connection } from '../../db/connection.js';
import type { Database } from '../../db/database.js';
import type { Call, CallTarget, PreparedTarget, Procedures } from '../../db/procedures.js';
import { raw } from '../../db/sql.js';
import { argumentsIn, bindable, isNoticeFor } from '../call-arguments.js';

async function checkStatement(db: Database, statement: unknown): Promise<string> {
  if (
    typeof statement !== 'string' ||
    !/^(\s|--.*\n|\/\*[^]*?\*\/)*(INSERT|REPLACE|UPDATE|DELETE|WITH)\b/i.test(statement)
  ) {
    throw invalid('On SQLite, statement', statement, 'one INSERT, UPDATE or DELETE');
  }
  await db
    .read((tx) => tx.rows({}, raw(`EXPLAIN ${statement}`)))
    .catch((error: unknown) => {
      // It compiled, and only lacks its values.
      if (/Missing named parameter|Too few parameter/.test(messageOf(error))) return;
      throw new SpoolgcError(
        'INVALID_ARGUMENT',
        `The statement does not compile: ${messageOf((error as Error).cause ?? error)}.`,
        'Correct it.',
      );
    });
  return statement;
}

const SQLITE_INTEGER_BITS = 64;

function sqliteNumber(digits: string): bigint | number | string {
  if (!isInteger(digits)) return Number(digits);
  return BigInt.asIntN(SQLITE_INTEGER_BITS, BigInt(digits)) === BigInt(digits) ? BigInt(digits) : digits;
}

function runStatement(handle: Handle, statement: string, call: Call): void {
  const { body } = call;
  const facts = Object.entries(call.facts).filter(([, value]) => value !== undefined);
  /** Also returns the names of the arguments that the statement does not take. */
  const bind = (given: unknown[] | Record<string, unknown>) => {
    const byName = Array.isArray(given) ? [] : Object.entries(given);
    const positional = Array.isArray(given) ? given.map((value) => bindable(value, sqliteNumber)) : [];
    // The driver lists no parameters, but it reads exactly those that the statement has.
    const unused = new Set(byName.map(([name]) => name));
    const named = {};
    for (const [name, value] of byName) {
      const get = () => (unused.delete(name), bindable(value, sqliteNumber));
      Object.defineProperty(named, name, { get, configurable: true });
    }
    for (const [name, value] of facts)
      Object.defineProperty(named, name, { value: bindable(value, sqliteNumber) });
    try {
      return { bound: handle.prepare(statement).bind(positional, named), unused };
    } catch (error) {
      // The driver's complaint that a parameter has no value.
      throw isError(error) && error.name === 'RangeError'
        ? new PermanentFailure(`The arguments do not fit the statement: ${error.message}.`)
        : error;
    }
  };
  const run = (given: unknown[] | Record<string, unknown>) => bind(given).bound.run();
  if (call.isExplicit) {
    const { bound, unused } = bind(argumentsIn(body));
    const [stray] = unused;
    if (stray !== undefined)
      throw new PermanentFailure(`The statement takes no argument ${quoted(stray)}, which the message has.`);
    bound.run();
    return;
  }
  const names = statement.match(/(?<=[:@$])\w+/g) ?? [];
  if (isNoticeFor(names, call)) {
    run(Object.fromEntries(names.map((name) => [name, null])));
    return;
  }
  // A statement that asks only for facts takes any body.
  try {
    run([]);
  } catch (error) {
    if (!(error instanceof PermanentFailure)) throw error;
    run(argumentsIn(body));
  }
}

const nothing = () => Promise.resolve();

/** SQLite has no stored procedures, so an activation runs one statement. */
export class SqliteProcedures implements Procedures {
  readonly drop = nothing;
  readonly install = nothing;

  constructor(private readonly db: Database) {}

  async prepare(_: string, given: CallTarget, earlier: CallTarget | undefined): Promise<PreparedTarget> {
    const unsupported = given.procedure ?? given.runAs;
    if (unsupported !== undefined)
      throw invalid('On SQLite, the target', unsupported, 'a statement: it has no procedures and no users');
    const statement = await checkStatement(this.db, given.statement ?? earlier?.statement);
    return { target: { statement }, dropEarlier: nothing, undo: nothing };
  }

  call(connection: Connection, { target }: { target: CallTarget }, call: Call): Promise<void> {
    if (target.statement === undefined)
      throw new Error('It names a procedure, and SQLite has none. Activate it again with a statement.');
    runStatement(connection as Handle, target.statement, call);
    return nothing();
  }
}
